//! The unit confines the agent, and hides nothing of the host from it.

use crate::{cluster, machine::Machine, support::*};

#[test]
fn the_units_are_valid_and_confined() {
    let machine = Machine::registered(cluster(), "confined", "");
    for unit in machine.run("cd /usr/lib/systemd/system; ls hostlet*.service").lines() {
        let verdict = machine.try_run(&format!("systemd-analyze verify --man=no {unit}"));
        assert_eq!(verdict.stderr, "");
        let report = machine.run(&format!("systemd-analyze security --threshold=15 {unit}"));
        println!("{}", report.lines().last().unwrap());
    }
    let threads = machine.run(&format!("cat /proc/{}/task/*/status", machine.property("MainPID")));
    let sets = threads
        .lines()
        .filter(|line| ["CapPrm", "CapEff", "CapAmb"].iter().any(|set| line.starts_with(set)));
    assert!(
        sets.clone().count() >= 3 && sets.clone().all(|line| line.ends_with("\t0000000000000000")),
        "{threads}"
    );
    assert_eq!(machine.run("ps -o user= $(systemctl show hostlet -P MainPID)"), "hostlet");
}

#[test]
fn facts_under_the_unit_equal_facts_outside_it() {
    let machine = Machine::registered(cluster(), "facts", "");
    let inside = cluster().admin.node("facts").unwrap();
    let mut outside: Node = serde_json::from_str(&machine.run("hostlet render")).unwrap();
    outside.status.node_info.kubelet_version.clone_from(&inside.status.node_info.kubelet_version);
    outside.status.daemon_endpoints.kubelet_endpoint.port = machine.port().into();
    assert_eq!(inside.status, outside.status);
    assert!(!inside.status.addresses.is_empty() && !inside.status.node_info.machine_id.is_empty());
    let mut labels = inside.metadata.labels;
    labels.remove("beta.kubernetes.io/arch");
    assert_eq!(labels, outside.metadata.labels);
}

#[test]
fn an_absent_server_does_not_hold_up_the_start() {
    let machine = Machine::registered(cluster(), "booting", "");
    machine.run(&format!("sed -i 's/:{}/:1/' /etc/hostlet/kubeconfig", cluster().port));
    machine.run("systemctl restart hostlet");
    machine.wait_for_status_line("is unavailable");
    assert_has(machine.run("ss -lntp"), "hostlet");
}
