//! The commands that need no server.

use std::process::Command;

use crate::support::*;

fn agent(config: &str) -> Agent {
    let agent = Agent::bare("db-01");
    agent.write("hostlet.d/00-name.toml", "node.name = 'db-01'");
    agent.configure(config);
    agent
}

#[test]
fn exit_codes_tell_bad_usage_from_bad_configuration() {
    assert_has(agent("labels.a = 1").run("check").ok(), "valid. Node db-01; labels 1");
    assert_eq!(agent("").run("frobnicate").code, Some(2));
    assert_eq!(agent("").run("status").code, Some(1));
    assert_eq!(agent("cluster.kubeconfig = 'absent'").run("check").code, Some(78));
    let missing = try_run(Command::new(binary()).args(["check", "--config", "/no/such.toml"]));
    assert_eq!(missing.code, Some(78));
    for command in ["check", "render", "run"] {
        let output = agent("\n[node]\nresnyc = '5s'").run(command);
        assert_eq!(output.code, Some(78));
        assert_has(
            output.stderr,
            "50-config.toml:3: node.resnyc: unknown key.\nDid you mean resync?",
        );
    }
}

#[test]
fn render_prints_one_node_in_three_forms() {
    let agent = agent("node.addresses = '203.0.113.9'\n[labels]\nversion = 1.10\nswitch = 'on'");
    let json: Value = serde_json::from_str(&agent.run("render").ok()).unwrap();
    assert_eq!(
        (&json["kind"], &json["metadata"]["labels"]["version"]),
        (&json!("Node"), &json!("1.10"))
    );

    let text = agent.run("render --format yaml").ok();
    assert_has(&text, "switch: \"on\"");
    let yaml: Value = serde_saphyr::from_str(&text).unwrap();
    assert_eq!(
        (&yaml["metadata"], &yaml["status"]["capacity"]),
        (&json["metadata"], &json["status"]["capacity"])
    );

    let minion: Value = serde_json::from_str(&agent.run("render --format minion").ok()).unwrap();
    assert_eq!(minion["kind"], "Minion");
    assert_eq!(
        [&minion["name"], &minion["metadata"]["name"], &minion["spec"]["externalID"]],
        ["db-01"; 3]
    );
    assert_eq!(minion["status"]["hostIP"], "203.0.113.9");
    let kib: u64 = minion["spec"]["capacity"]["mem"]
        .as_str()
        .unwrap()
        .strip_suffix(" K")
        .unwrap()
        .parse()
        .unwrap();
    let node: Node = serde_json::from_value(json).unwrap();
    assert_eq!(node.status.capacity["memory"].in_thousandths().unwrap() / 1000 / 1024, kib.into());
    assert!(minion["spec"]["capacity"]["cpu"].as_u64() >= Some(1));
}

#[test]
fn with_no_cluster_the_agent_waits_and_opens_no_port() {
    let mut agent = agent("");
    assert_has(agent.start().wait_for_problem("NotConfigured"), "cluster.kubeconfig");
    assert_eq!(agent.status()["port"], Value::Null);
    // The agent is found although the file no longer parses.
    agent.write("hostlet.toml", "state_dir = 'state'\n[labels");
    assert_has(agent.run("status").stdout, "No cluster is configured");
    agent.stop();
}

#[test]
fn completions_name_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert_has(try_run(Command::new(binary()).args(["completions", shell])).ok(), "render");
    }
}

#[test]
fn render_shows_the_labels_of_commands() {
    let agent = agent("[[label_commands]]\ncommand = ['echo', 'role=primary']");
    let node: Node = serde_json::from_str(&agent.run("render").ok()).unwrap();
    assert_eq!(node.metadata.labels["role"], "primary");
}

#[test]
fn a_mistake_in_another_services_tables_stops_only_check() {
    let mut agent = agent("[[hosts]]\nname = 'Not A Name'");
    assert_eq!(agent.run("check").code, Some(78));
    agent.start().wait_for_problem("NotConfigured");

    let host = Agent::bare("registry");
    host.configure("[[checks]]\ncondition = 'not a condition'");
    assert_eq!(host.run("check").code, Some(78));
    let registry = Registry::start_on(host, "127.0.0.1");
    assert_eq!(registry.admin.fetch("/readyz").code, 200);
}

#[test]
fn a_fifo_in_the_configuration_is_refused_and_forgotten_once_it_is_gone() {
    let mut agent = agent("");
    agent.start().wait_for_problem("NotConfigured");
    let fifo = agent.file("hostlet.d/fifo.toml");
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_has(agent.run("check").stderr, "fifo.toml");
    assert_has(agent.run("reload").stderr, "fifo.toml");
    std::fs::rename(fifo, agent.file("hostlet.toml")).unwrap();
    let state = hostlet::runtime::state::StateDir::at(agent.file("state"));
    for _ in 0..3 {
        assert_has(
            hostlet::agent::control::reload(&state).unwrap().unwrap_err().cause,
            "is a FIFO",
        );
    }
    agent.write("hostlet.toml", "state_dir = 'state'\nkernel.log = 'kmsg'");
    agent.run("reload").ok();
}
