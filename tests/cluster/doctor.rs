//! `hostlet doctor` on a cluster that hostlets would harm, and `join` on one that approves nothing.

use crate::support::*;

#[test]
fn harm_to_the_cluster_is_found_and_its_patch_works() {
    let flags = "--allocate-node-cidrs --cluster-cidr=10.244.0.0/23 \
                 --service-cluster-ip-range=198.19.0.0/24";
    let cluster = Kubernetes::start().with_controllers(flags).with_bootstrap();
    let hosts = ["one", "two"].map(|name| Agent::registered(&cluster, name, ""));
    cluster
        .admin
        .wait_for_node("two", "to have a pod range", |node| !node.spec.pod_cidr.is_empty());
    cluster.admin.create(
        "/api/v1/nodes",
        json!({"metadata": {"name": "worker"}, "spec": {"providerID": "hcloud://1"}}),
    );
    let sets = "/apis/apps/v1/namespaces/default/daemonsets";
    for (name, tolerations) in
        [("everywhere", json!([{"operator": "Exists"}])), ("polite", json!([]))]
    {
        let spec =
            json!({"containers": [{"name": "c", "image": "none"}], "tolerations": tolerations});
        let spec = json!({
            "selector": {"matchLabels": {"a": name}},
            "template": {"metadata": {"labels": {"a": name}}, "spec": spec},
        });
        cluster.admin.create(sets, json!({"metadata": {"name": name}, "spec": spec}));
    }
    let doctor = || {
        hosts[0]
            .run(&format!("doctor --admin-kubeconfig {}", cluster.admin_kubeconfig.display()))
            .ok()
    };
    let report = doctor();
    for finding in [
        "hostlets hold 2 that they will not use: they have run out",
        "provider hcloud",
        "default/everywhere",
        "clock agrees",
    ] {
        assert_has(&report, finding);
    }
    assert!(!report.contains("polite"));
    let counted = || {
        cluster.admin.get(&format!("{sets}/everywhere"))["status"]["desiredNumberScheduled"].clone()
    };
    wait_until("three Nodes to be counted", || counted() == 3);
    cluster.kubectl(report.lines().find_map(|line| line.split_once("Fix: kubectl ")).unwrap().1);
    wait_until("only the worker to be counted", || counted() == 1);
    assert_has(doctor(), "No DaemonSet counts");

    let misnamed = Agent::new(&cluster, "misnamed", "");
    misnamed.write("secret", &cluster.authority.issue_for_node("other"));
    let output = misnamed.run("doctor");
    assert_eq!(output.code, Some(1));
    assert_has(&output.stdout, "is for Node other, not misnamed");
    assert_has(&output.stdout, "update leases.coordination.k8s.io");

    cluster.kubectl("delete clusterrolebinding kubeadm:node-autoapprove-bootstrap");
    let unapproved = Agent::unjoined(&cluster, "unapproved", "");
    let join = cluster.join_command();
    let stuck = unapproved.run(&format!("{join} --timeout 6s"));
    assert_eq!(stuck.code, Some(1));
    cluster.kubectl(stuck.stderr.split("run: kubectl ").nth(1).unwrap());
    assert_has(unapproved.run(&join).ok(), "Joined as system:node:unapproved");
}
