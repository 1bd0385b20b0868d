//! The registry with clients that others wrote: Python's, Ansible's and k9s.

use std::process::Command;

use crate::support::*;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/clients");

/// A registry with one joined host, `db-01`.
fn fleet() -> (Registry, Agent) {
    let registry = Registry::start();
    let mut agent = Agent::unjoined(&registry, "db-01", "labels.rack = 12");
    agent.run(&registry.join_command()).ok();
    agent.start().wait_until_current();
    registry.admin.wait_for_event("db-01", "Registered");
    (registry, agent)
}

/// tests/bin/suite has installed the clients.
fn client(registry: &Registry, program: &str) -> Command {
    let folder = std::env::var("HOSTLET_TEST_CLIENTS").expect("run this by tests/bin/suite");
    let mut command = Command::new(program);
    command
        .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()))
        .env("KUBECONFIG", registry.issue("--role admin"))
        .env("HOME", registry.file(""))
        .env("LC_ALL", "C.UTF-8");
    command
}

#[test]
fn the_official_python_client_works() {
    let (registry, _agent) = fleet();
    registry.admin.create("/api/v1/nodes", json!({"metadata": {"name": "bare"}}));
    try_run(client(&registry, "python3").arg(format!("{SCRIPTS}/typed.py"))).ok();
    assert!(registry.admin.node("bare").is_none());
}

#[test]
fn ansible_labels_taints_and_drains() {
    let (registry, _agent) = fleet();
    try_run(client(&registry, "ansible-playbook").arg(format!("{SCRIPTS}/playbook.yaml"))).ok();
    registry.admin.wait_for_label("db-01", "example.com/set", Some("all"));
    let node = registry.admin.get("/api/v1/nodes/db-01");
    assert_eq!(node["metadata"]["labels"]["from"], "ansible");
    assert_eq!(node["spec"]["unschedulable"], true);
    assert_has(node["spec"]["taints"].to_string(), "ansible");
}

#[test]
fn k9s_shows_the_nodes_and_follows_them() {
    let (registry, _agent) = fleet();
    // `script` gives it a terminal. Its input is a pipe that stays open, and has no keys.
    let terminal = "sleep infinity | script -qfc 'stty cols 200 rows 40; k9s -c nodes' /dev/null";
    let mut k9s = client(&registry, "sh");
    k9s.args(["-c", terminal]).env("TERM", "xterm").env("USER", "root");
    let screen = Process::spawn(&mut k9s, &registry.file("screen"));
    screen.wait_for_log("db-01");
    registry.admin.create("/api/v1/nodes", json!({"metadata": {"name": "zzzzzz"}}));
    screen.wait_for_log("zzzzzz");
}
