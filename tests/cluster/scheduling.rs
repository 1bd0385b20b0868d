//! A default hostlet Node changes nothing for the cluster's workloads.

use crate::support::*;

fn add_worker(admin: &Api, name: &str) {
    let room = json!({"cpu": "8", "memory": "8Gi", "pods": "50"});
    let ready = json!({"type": "Ready", "status": "True"});
    admin.create(
        "/api/v1/nodes",
        json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
        }),
    );
}

/// A Deployment or a DaemonSet whose pods have the label `app=NAME`.
fn workload(name: &str, mut pod: Value) -> Value {
    let labels = json!({"app": name});
    pod["containers"] = json!([{"name": "main", "image": "none"}]);
    json!({
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

#[test]
fn pods_spread_and_daemonsets_count_as_if_the_host_were_not_there() {
    const APPS: &str = "/apis/apps/v1/namespaces/default";
    let cluster = Kubernetes::start().with_controllers("--node-monitor-grace-period=1h");
    let admin = &cluster.admin;
    let _agent = Agent::registered(&cluster, "db", "");
    add_worker(admin, "worker-1");
    add_worker(admin, "worker-2");
    assert_eq!(admin.node("db").unwrap().spec.provider_id, "hostlet://db");

    let spread = json!({
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    });
    let mut web = workload("web", json!({"topologySpreadConstraints": [spread]}));
    web["spec"]["replicas"] = 6.into();
    admin.create(&format!("{APPS}/deployments"), web);
    wait_until("all six pods to be placed", || {
        let placed = admin.get("/api/v1/pods?labelSelector=app=web&fieldSelector=spec.nodeName!=");
        placed["items"].as_array().unwrap().len() == 6
    });

    let tolerations = json!([{"operator": "Exists", "effect": "NoSchedule"}]);
    let shipper = workload("shipper", json!({"tolerations": tolerations}));
    admin.create(&format!("{APPS}/daemonsets"), shipper);
    let status = wait_for("the DaemonSet's status", SOON, || {
        let status = admin.get(&format!("{APPS}/daemonsets/shipper"))["status"].take();
        if status["observedGeneration"] == 1 { Some(status) } else { None }
    });
    assert_eq!(status["desiredNumberScheduled"], 2);
}
