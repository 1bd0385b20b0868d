//! Every credential ends, and a token does only what joining needs.

use hostlet::{cluster::paths, pki::issue::PrivateKey};
use hyper::Request;

use crate::{cluster, support::*};

#[test]
fn the_folders_kubeconfig_outlasts_a_restart_and_is_replaced_when_revoked() {
    let file = cluster().host().file("state/registry/admin.kubeconfig");
    let lost = Api::of(&file);
    cluster().restart();
    assert_eq!(Api::of(&file).client.credential().identity, lost.client.credential().identity);
    let watch = lost.open("/api/v1/nodes?watch=1");

    cluster().command("revoke --user hostlet:admin");
    assert_eq!(watch.rest(), "");
    wait_until("a new file", || Api::of(&file).fetch(paths::NODES).code == 200);
    assert_eq!(lost.fetch(paths::NODES).code, 401);
    cluster().restart();
    assert_eq!([&lost, &Api::of(&file)].map(|api| api.fetch(paths::NODES).code), [401, 200]);
}

#[test]
fn a_watch_ends_with_its_token_whether_that_is_revoked_or_expires() {
    let requests = format!("{}?watch=1", paths::SIGNING_REQUESTS);
    let secret = cluster().token();
    let revoked = cluster().with_token(&secret).open(&requests);
    let brief = cluster().command("token --ttl 8s");
    let expiring = cluster().with_token(brief.split(' ').nth(4).unwrap()).open(&requests);
    cluster().command(&format!("revoke --token {secret}"));
    for watch in [revoked, expiring] {
        assert_eq!(watch.answer.status(), 200);
        assert_eq!(watch.rest(), "");
    }
}

#[test]
fn a_token_and_a_node_read_only_their_own_requests_and_a_token_no_node() {
    let _agent = Agent::registered(cluster(), "b", "");
    let token = cluster().with_token(&cluster().token());
    let node = cluster().user("system:node:a", "system:nodes");
    let request = signing_request("a", &PrivateKey::generate().unwrap());
    let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    let names =
        [&token, &node].map(|api| name(&api.create(paths::SIGNING_REQUESTS, request.clone())));
    for (api, own, other) in [(&token, &names[0], &names[1]), (&node, &names[1], &names[0])] {
        let listed = api.get(paths::SIGNING_REQUESTS);
        assert_eq!(
            listed["items"].as_array().unwrap().iter().map(name).collect::<Vec<_>>(),
            [own.as_str()]
        );
        let get = |name| api.fetch(&format!("{}/{name}", paths::SIGNING_REQUESTS)).code;
        assert_eq!([get(own), get(other)], [200, 404]);
        let watched =
            api.fetch(&format!("{}?watch=1&timeoutSeconds=1", paths::SIGNING_REQUESTS)).body;
        assert!(watched.contains(own) && !watched.contains(other));
    }
    assert_eq!(["/api/v1/nodes/b", paths::NODES].map(|path| token.fetch(path).code), [404, 403]);

    let dry_run = token.create(&format!("{}?dryRun=All", paths::SIGNING_REQUESTS), request);
    assert_eq!(dry_run["status"], json!({}));
}

#[test]
fn a_join_can_be_resumed_with_another_token_but_only_with_the_same_key() {
    let key = PrivateKey::generate().unwrap();
    let ask = |key: &PrivateKey| {
        let mut request = signing_request("a", key);
        request["metadata"] = json!({"name": "same"});
        cluster()
            .with_token(&cluster().token())
            .call("POST", paths::SIGNING_REQUESTS, &request)
            .code
    };
    assert_eq!([ask(&key), ask(&key), ask(&PrivateKey::generate().unwrap())], [201, 201, 409]);
}

#[test]
fn impersonation_is_refused() {
    let admin = &cluster().admin;
    admin.create(paths::NODES, json!({"metadata": {"name": "a"}}));
    for header in
        ["Impersonate-User", "Impersonate-Group", "Impersonate-Uid", "Impersonate-Extra-A"]
    {
        let request = Request::delete("/api/v1/nodes/a").header(header, "bob");
        assert_eq!(admin.raw(None, request.body("".into()).unwrap()).code, 403, "{header}");
    }
    assert!(admin.node("a").is_some());
}
