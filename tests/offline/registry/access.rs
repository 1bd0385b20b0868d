//! Who may do what, and whom the proxy believes.

use hostlet::cluster::ApiError;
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
        let write = api.send(Method::PATCH, "/api/v1/nodes/a", &json!({})).map_or(403, |_| 200);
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
