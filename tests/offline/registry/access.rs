//! Who may do what, and whom the proxy believes.

use hostlet::cluster::ApiError;
use http_body_util::BodyExt;
use hyper::{Method, Request};

use crate::{cluster, support::*};

#[track_caller]
fn assert_forbidden(result: Result<Value, ApiError>) {
    assert!(matches!(result, Err(ApiError::Refused { code: 403, .. })), "{result:?}");
}

#[test]
fn a_node_writes_only_itself() {
    let _agents = ["a", "b"].map(|name| Agent::registered(cluster(), name, ""));
    let node = cluster().user("system:node:a", "system:nodes");
    let label = |key: &str| json!({"metadata": {"labels": {key: "x"}}});
    node.patch_node("a", label("rack"));
    for (method, path, body) in [
        (Method::PATCH, "/api/v1/nodes/b", label("rack")),
        (Method::PATCH, "/api/v1/nodes/a", label("node-role.kubernetes.io/x")),
        (Method::PATCH, "/api/v1/nodes/a/status", label("node-restriction.kubernetes.io/x")),
        (Method::PATCH, "/api/v1/nodes/a", json!({"spec": {"taints": null}})),
        (Method::POST, "/api/v1/nodes", json!({"metadata": {"name": "c"}})),
        (Method::DELETE, "/api/v1/nodes/a", json!({})),
        (Method::PATCH, &hostlet::cluster::paths::node_lease("b"), label("rack")),
    ] {
        assert_forbidden(node.send(method, path, &body));
    }
    ["", "/b", "/b/proxy/metrics"]
        .iter()
        .for_each(|path| assert_forbidden(node.try_get(&format!("/api/v1/nodes{path}"))));
}

#[test]
fn each_role_has_its_rights_and_no_more() {
    let _agent = Agent::registered(cluster(), "a", "");
    for (role, expected) in [
        ("admin", [200, 200, 200, 200]),
        ("read-only", [200, 403, 403, 403]),
        ("scraper", [200, 200, 403, 403]),
    ] {
        let api = Api::of(&cluster().issue(&format!("--role {role}")));
        let [list, metrics, pods] = ["", "/a/proxy/metrics", "/a/proxy/pods"]
            .map(|path| api.fetch(&format!("/api/v1/nodes{path}")).code);
        let patch = Request::patch("/api/v1/nodes/a")
            .header("content-type", "application/merge-patch+json")
            .body("{}".into());
        let write = api.raw(None, patch.unwrap()).code;
        assert_eq!([list, metrics, pods, write], expected, "{role}");
    }
}

#[test]
fn a_lost_host_a_user_and_a_token_can_be_revoked() {
    let mut agent = Agent::unjoined(cluster(), "lost", "");
    let join = cluster().join_command();
    agent.start().wait_for_problem("NotConfigured");
    agent.run(&join).ok();
    let user = Api::of(&cluster().issue("--user pat"));
    user.get("/api/v1/nodes");

    assert_eq!(cluster().host().run("registry revoke pat").code, Some(1));
    cluster().command("revoke lost");
    cluster().command("revoke --user pat");
    cluster().command(&format!("revoke --token {}", &join.split(' ').nth(3).unwrap()[..6]));
    agent.wait_for_problem("Unauthorized");
    cluster().restart();
    assert_eq!(user.fetch("/api/v1/nodes").code, 401);
    assert_has(Agent::unjoined(cluster(), "other", "").run(&join).stderr, "has expired");

    cluster().admin.delete("/api/v1/nodes/lost");
    agent.run(&cluster().join_command()).ok();
    agent.wait_until_current();
}

#[test]
fn a_host_refuses_a_revoked_certificate_and_serves_the_same_users_next_one() {
    let agent = Agent::registered(cluster(), "a", "");
    let revoked = Api::of(&cluster().issue("--role admin --user pat"));
    cluster().command("revoke --user pat");
    let renewed = Api::of(&cluster().issue("--role admin --user pat"));
    for path in ["/configz", "/stats/summary", "/logs/"] {
        let codes = [&renewed, &revoked].map(|api| api.fetch_from(agent.port(), path).code);
        assert_eq!(codes, [200, 403], "{path}");
    }

    // An older endpoint does not say when the certificate starts.
    for (user, allowed) in [("pat", false), ("sam", true)] {
        let spec = json!({"user": user, "groups": ["system:masters"], "resourceAttributes": {}});
        let review =
            cluster().admin.create(hostlet::cluster::paths::ACCESS_REVIEWS, json!({"spec": spec}));
        assert_eq!(review["status"]["allowed"], allowed, "{user}");
    }
}

/// Follows a log, calls `end_right` once lines arrive, and waits for the stream to break off.
fn assert_stream_ends(user: &Api, server: Option<&str>, path: &str, end_right: impl FnOnce()) {
    let connection = RUNTIME.block_on(user.connect(server)).unwrap();
    let request = Request::get(format!("{path}?query=hostlet&follow")).body(Default::default());
    let mut answer = RUNTIME.block_on(connection.send(request.unwrap())).unwrap();
    assert_eq!(answer.status(), 200);
    RUNTIME.block_on(answer.frame()).unwrap().unwrap();
    end_right();
    let rest = RUNTIME.block_on(async { tokio::time::timeout(SOON, answer.collect()).await });
    assert!(rest.expect("the stream goes on").is_err());
}

#[test]
fn a_followed_log_ends_with_its_readers_right() {
    let mut agent = Agent::new(cluster(), "a", "");
    agent.script("journalctl", "while echo line; do sleep 0.1; done");
    let path = format!("PATH={}:{}", agent.file("").display(), std::env::var("PATH").unwrap());
    agent.prefix = vec!["env".into(), path];
    agent.start().wait_until_current();

    let revoked = Api::of(&cluster().issue("--role admin --user pat"));
    assert_stream_ends(&revoked, None, "/api/v1/nodes/a/proxy/logs/", || {
        cluster().command("revoke --user pat");
    });
    // An expiry takes the same path in the endpoint as a revocation, with no cache to wait for.
    let endpoint = format!("127.0.0.1:{}", agent.port());
    let expiring = Api::of(&cluster().issue("--role admin --ttl 10s"));
    assert_stream_ends(&expiring, Some(&endpoint), "/logs/", || {});
}

#[test]
fn a_token_gets_no_certificate_for_a_live_node() {
    let _agent = Agent::registered(cluster(), "live", "");
    // A companion's join does not hold back of its own accord.
    let output = Agent::unjoined(cluster(), "live", "node.mode = 'companion'")
        .run(&cluster().join_command());
    assert_eq!(output.code, Some(1));
    assert_has(output.stderr, "that Node is live");
}

#[test]
fn the_proxy_reaches_only_the_node_that_was_named() {
    let admin = &cluster().admin;
    let _victim = Agent::registered(cluster(), "victim", "");
    let mut claims = admin.get("/api/v1/nodes/victim");
    let fetch = || admin.fetch("/api/v1/nodes/liar/proxy/healthz");
    claims["metadata"] = json!({"name": "liar", "annotations": claims["metadata"]["annotations"]});
    admin.create("/api/v1/nodes", claims);
    assert_eq!(fetch().code, 421);

    admin.patch_node(
        "liar",
        json!({
            "metadata": {
                "annotations": {"hostlet.dev/endpoint-key": format!("sha256:{}", "0".repeat(64))},
            },
        }),
    );
    assert_has(fetch().body, "does not hold the Node's key");
    let put = Request::put("/api/v1/nodes/victim/proxy/healthz").body(Default::default()).unwrap();
    assert_eq!(admin.raw(None, put).code, 405);
}
