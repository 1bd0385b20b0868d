//! The node controller's view of hosts and servers that go away.

use hostlet::model::taint::Taint;

use crate::support::*;

#[test]
fn ready_returns_after_the_host_or_the_server_was_away() {
    let cluster = Kubernetes::start()
        .with_controllers("--node-monitor-grace-period=15s --node-monitor-period=1s");
    let admin = &cluster.admin;
    let relay = Relay::to(cluster.port);
    let mut agent =
        Agent::new(&cluster, "away", "labels.a = 1\nnode.provider_id = 'hostlet://away'");
    agent.connect_through(&cluster, &relay.url());
    agent.start().wait_until_current();
    let recovered = || {
        let clean =
            ["NoSchedule", "NoExecute"].map(|effect| Taint::new("hostlet.dev/no-pods", "", effect));
        admin.wait_for_node("away", "to recover", |node| {
            node.is_true("Ready") == Some(true)
                && node.spec.taints.len() == clean.len()
                && clean.iter().all(|taint| node.spec.taints.contains(taint))
        })
    };

    relay.set_up(false);
    admin.wait_for_condition("away", "Ready", None);
    relay.set_up(true);
    assert_eq!(recovered().is_true("MemoryPressure"), Some(false));

    // A cloud controller deletes a Node that is not Ready.
    relay.set_up(false);
    admin.wait_for_condition("away", "Ready", None);
    admin.delete("/api/v1/nodes/away");
    relay.set_up(true);
    let node = recovered();
    assert_eq!((&*node.metadata.labels["a"], &*node.spec.provider_id), ("1", "hostlet://away"));

    cluster.kill_api_server();
    agent.wait_for_problem("ApiUnavailable");
    cluster.start_api_server();
    agent.wait_until_current();
    admin.patch_node("away", json!({"metadata": {"labels": {"a": null}}}));
    admin.wait_for_label("away", "a", Some("1"));
}

#[test]
fn dead_hosts_do_not_stop_evictions_from_real_nodes() {
    let cluster = Kubernetes::start().with_controllers(
        "--node-monitor-grace-period=15s --node-monitor-period=1s --node-eviction-rate=10",
    );
    let admin = &cluster.admin;
    let hosts: Vec<_> =
        (0..10).map(|n| Agent::registered(&cluster, &format!("host-{n}"), "")).collect();
    let heartbeat = || {
        let ready =
            json!({"type": "Ready", "status": "True", "lastHeartbeatTime": jiff::Timestamp::now()});
        json!({"status": {"conditions": [ready]}})
    };
    let keep_alive = |workers: &[&str]| {
        workers.iter().for_each(|name| {
            drop(admin.patch(&format!("/api/v1/nodes/{name}/status"), heartbeat()))
        });
    };
    let workers = ["worker-0", "worker-1", "worker-2"];
    workers
        .iter()
        .for_each(|name| drop(admin.create("/api/v1/nodes", json!({"metadata": {"name": name}}))));

    drop(hosts);
    wait_until("the hosts to be Unknown", || {
        keep_alive(&workers);
        (0..10).all(|n| admin.node(&format!("host-{n}")).unwrap().is_true("Ready").is_none())
    });
    wait_until("the dead worker's NoExecute taint", || {
        keep_alive(&workers[1..]);
        let evicting = Taint::new("node.kubernetes.io/unreachable", "", "NoExecute");
        admin.node("worker-0").unwrap().spec.taints.contains(&evicting)
    });
}
