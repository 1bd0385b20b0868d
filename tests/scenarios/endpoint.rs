//! The endpoint answers those who may ask, and nobody else.

use crate::{cluster, support::*};

#[test]
fn the_node_proxy_reaches_the_endpoint() {
    let _agent = Agent::registered(cluster(), "proxied", "");
    let fetch = |path: &str| cluster().admin.fetch(&format!("/api/v1/nodes/proxied/proxy{path}"));
    assert_eq!(fetch("/healthz").body, "ok");
    assert_has(
        fetch("/healthz?verbose").body,
        "[+]registered ok\n[+]heartbeat ok\nhealthz check passed\n",
    );
    assert_eq!(fetch("/pods").json()["kind"], "PodList");
    assert_eq!(fetch("/spec").code, 404);
}

#[test]
fn strangers_get_401_and_the_unauthorized_403() {
    let agent = Agent::registered(cluster(), "guarded", "");
    let port = agent.port();
    let forged = Api::of(&cluster().kubeconfig(&Authority::generate().issue(
        "admin",
        "system:masters",
        |_| {},
    )));
    for stranger in [cluster().anonymous(), cluster().with_token("guess"), forged] {
        for path in ["/healthz", "/no-such-path"] {
            let answer = stranger.fetch_from(port, path);
            assert_eq!((answer.code, answer.body.trim()), (401, "Unauthorized"));
        }
    }
    let answer = cluster().user("visitor", "visitors").fetch_from(port, "/healthz");
    assert_eq!(answer.code, 403);
    assert_has(
        answer.body,
        "user=visitor, verb=get, resource=nodes, subresource(s)=[healthz proxy]",
    );
}

#[test]
fn a_taken_port_is_reported_and_a_reload_moves_the_endpoint() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut agent = Agent::new(
        cluster(),
        "moved",
        &format!("endpoint.listen = '{}'", taken.local_addr().unwrap()),
    );
    assert_has(agent.start().wait_for_problem("NoEndpoint"), "endpoint.listen");
    assert_eq!(
        cluster().admin.wait_for_condition("moved", "HostletSynced", Some(false)).is_true("Ready"),
        Some(true)
    );
    agent.reconfigure("");
    agent.wait_until_current();
    assert_eq!(cluster().admin.fetch("/api/v1/nodes/moved/proxy/healthz").body, "ok");
}

#[test]
fn stats_meet_the_rules_of_metrics_server() {
    let _agent = Agent::registered(cluster(), "measured", "");
    let fetch = |path: &str| cluster().admin.fetch(&format!("/api/v1/nodes/measured/proxy{path}"));
    let cpu = || metrics::samples(&fetch("/metrics/resource").body)["node_cpu_usage_seconds_total"];
    let first = cpu();
    wait_until("the CPU counter to rise", || cpu() > first);
    assert!(
        first > 0.0
            && metrics::samples(&fetch("/metrics/resource").body)["node_memory_working_set_bytes"]
                > 0.0
    );

    let node = fetch("/stats/summary").json()["node"].clone();
    let capacity = cluster().admin.node("measured").unwrap().status.capacity["memory"]
        .in_thousandths()
        .unwrap();
    let parts =
        ["workingSetBytes", "availableBytes"].map(|part| node["memory"][part].as_u64().unwrap());
    assert_eq!(u128::from(parts[0] + parts[1]) * 1000, capacity);
    assert!(
        node["fs"]["capacityBytes"].as_u64() > Some(0) && node["cpu"]["usageNanoCores"].is_u64()
    );
    assert_eq!(fetch("/stats/summary?only_cpu_and_memory=true").json()["node"].get("fs"), None);

    assert_has(fetch("/metrics").body, "\nhostlet_registered 1\n");
    assert_eq!(
        ["cadvisor", "probes", "slis"].map(|path| fetch(&format!("/metrics/{path}")).code),
        [200; 3]
    );
    assert_has(fetch("/exec/default/pod/container").body, "this Node runs no pods");
    assert_eq!(["/logs/auth.log", "/logs/?query=sshd"].map(|path| fetch(path).code), [404, 403]);
}
