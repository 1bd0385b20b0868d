//! An agent takes over the Node and the state folder that hostlet 0.1.0 left.

use hostlet::model::taint::Taint;

use crate::{cluster, support::*};

const NODE: &str = include_str!("../fixtures/format-1/node-object.json");
const STATE: &str = include_str!("../fixtures/format-1/node.json");

fn upgrade(name: &str, config: &str) -> Node {
    let system = hostlet::host::facts::system(&Default::default());
    let on_this_host = |text: &str| {
        text.replace("MACHINE", &system.machine_id)
            .replace("BOOT", &system.boot_id)
            .replace("\"old\"", &format!("\"{name}\""))
    };
    let admin = &cluster().admin;
    let before = admin.create("/api/v1/nodes", on_this_host(NODE).parse().unwrap());
    let mut agent =
        Agent::new(cluster(), name, &format!("node.addresses = '203.0.113.9'\n{config}"));
    agent.write("state/node.json", &on_this_host(STATE));
    agent.start().wait_until_current();
    let node = admin.wait_for_label(name, "hostlet.dev/hostname", Some(name));
    assert_eq!(node.metadata.uid, before["metadata"]["uid"]);
    assert_eq!(node.is_true("HostletSynced"), Some(true));
    node
}

#[test]
fn the_old_host_name_label_goes_and_the_missing_taint_is_no_problem() {
    let node = upgrade("upgraded", "labels.rack = 12");
    assert_eq!(node.metadata.labels.get("kubernetes.io/hostname"), None);
    assert_eq!(node.metadata.labels["rack"], "12");
    assert_eq!(node.spec.provider_id, "hostlet://upgraded");
    assert!(!node.spec.taints.contains(&Taint::new("hostlet.dev/no-pods", "", "NoExecute")));
}

#[test]
fn the_file_can_keep_the_old_label_and_decline_a_provider_id() {
    let node = upgrade("kept", "labels.'kubernetes.io/hostname' = 'kept'\nnode.provider_id = ''");
    assert_eq!(node.metadata.labels["kubernetes.io/hostname"], "kept");
    assert_eq!(node.spec.provider_id, "");
}
