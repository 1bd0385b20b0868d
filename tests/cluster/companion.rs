//! Beside the real kubelet.

use crate::support::*;

const CONFIG: &str = "node.mode = 'companion'\nendpoint.enabled = false\nlabels.rack = \
                      12\nresources.'a.b/c' = 4\n[[checks]]\ncondition = 'Down'\ncommand = \
                      ['false']";

#[test]
fn neither_undoes_the_other_and_a_dead_kubelet_still_shows() {
    let cluster = Kubernetes::start()
        .with_controllers("--node-monitor-grace-period=25s --node-monitor-period=1s")
        .with_bootstrap();
    let admin = &cluster.admin;
    let mut agent = Agent::new(&cluster, "worker", CONFIG);
    let complete = || {
        admin.wait_for_node("worker", "to have both writers' entries", |node| {
            [node.is_true("Ready"), node.is_true("Down")] == [Some(true); 2]
                && node.metadata.labels.contains_key("rack")
                && node
                    .status
                    .allocatable
                    .get("a.b/c")
                    .is_some_and(|amount| amount.to_string() == "4")
        })
    };
    agent.start().wait_for_problem("NoNode");
    assert_eq!(admin.node("worker"), None);
    let kubelet = Kubelet::start(&cluster, "worker");
    let node = complete();
    assert!(
        !node
            .metadata
            .labels
            .keys()
            .any(|key| key.contains("exclude") || key == "hostlet.dev/host")
    );
    assert_eq!(node.status.daemon_endpoints.kubelet_endpoint.port, i32::from(kubelet.port));

    let watch = admin.watch_node("worker");
    assert_eq!(admin.wait_for_renewals("worker", 2)["spec"]["holderIdentity"], "worker");
    assert!(watch.so_far().len() <= 3);

    admin.patch(
        "/api/v1/nodes/worker/status",
        json!({"status": {"capacity": {"a.b/c": "0"}, "allocatable": {"a.b/c": "0"}}}),
    );
    complete();
    admin.delete("/api/v1/nodes/worker");
    agent.wait_for_problem("NoNode");
    drop(kubelet);
    let kubelet = Kubelet::start(&cluster, "worker");
    assert_ne!(complete().metadata.uid, node.metadata.uid);

    agent.run("leave").ok();
    let node = admin.wait_for_label("worker", "rack", None);
    assert!(
        !json!(node).to_string().to_lowercase().contains("hostlet")
            && node.condition("Down").is_none()
    );
    agent.write("hostlet.d/10-cluster.toml", "");
    agent.run(&cluster.join_command()).ok();
    complete();

    drop(kubelet);
    wait_for("NotReady", seconds(60), || {
        admin.node("worker").filter(|node| node.is_true("Ready").is_none())
    });
    agent.wait_until_current();
}
