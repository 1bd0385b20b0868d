//! What version 1 of each stored format holds, every later hostlet opens. Never edit the fixtures.

use std::{fs, io::Write};

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{FIXTURES}/{name}")).unwrap()
}

#[test]
fn a_registry_opens_with_the_records_of_its_node_and_its_set() {
    let host = Agent::bare("registry");
    fs::create_dir_all(host.file("state/registry")).unwrap();
    fs::copy(format!("{FIXTURES}/registry.db"), host.file("state/registry/registry.db")).unwrap();
    let site = Site::Registry(Registry::start_on(host, "127.0.0.1"));
    let recorded = || {
        let node = site.admin.node("old").unwrap();
        let labels = ["from-config", "a.b/from-file", "from-command", "from-set", "theirs"]
            .map(|key| node.metadata.labels.contains_key(key));
        (labels, node.condition("FromCheck").is_some())
    };
    assert_eq!(recorded(), ([true; 5], true));

    site.delete_set("old");
    // A machine that is not the fixture's takes the Node only if nobody holds it.
    site.admin.patch(
        "/api/v1/nodes/old/status",
        json!({
            "status": {"nodeInfo": {"kubeletVersion": null}},
            "metadata": {"annotations": {"hostlet.dev/holder": null}},
        }),
    );
    let _agent = Agent::registered(&site, "old", "");
    assert_eq!(recorded(), ([false, false, false, false, true], false));
}

#[test]
fn an_agents_state_folder_opens() {
    let system = hostlet::host::facts::system(&Default::default());
    let cluster = crate::cluster();
    let mut agent = Agent::new(cluster, "old", "");
    agent.write("hostlet.d/00-test.toml", "endpoint.enabled = false");
    for name in ["node.json", "kernel.json"] {
        agent.write(
            &format!("state/{name}"),
            &fixture(name).replace("MACHINE", &system.machine_id).replace("BOOT", &system.boot_id),
        );
    }
    let mut log = agent.kernel_log();
    log.write_all(b"6,7,0,-;XFS (sda1): Ending clean mount\n").unwrap();
    agent.start();
    cluster.admin.wait_for_condition("old", "XfsShutdown", Some(true));
}

#[test]
fn a_state_file_of_a_later_format_is_refused_and_kept() {
    let later = r#"{"version":2,"name":"in a new shape"}"#;
    for file in ["state/node.json", "state/successes.json"] {
        let agent = Agent::new(crate::cluster(), "later", "");
        agent.write(file, later);
        assert_has(agent.run("run").stderr, "has format 2, and this hostlet reads format 1");
        assert_eq!(fs::read_to_string(agent.file(file)).unwrap(), later);
    }
}

#[test]
fn a_record_of_a_later_format_is_refused_and_kept() {
    let later = r#"{"version":2,"sources":[]}"#;
    let admin = &crate::cluster().admin;
    let mut agent = Agent::registered(crate::cluster(), "later", "labels.a = 1");
    agent.stop();
    admin.patch_node("later", json!({"metadata": {"annotations": {"hostlet.dev/owned": later}}}));
    agent.configure("");
    assert_has(agent.start().wait_for_problem("LaterFormat"), "has format 2");
    let metadata = admin.node("later").unwrap().metadata;
    assert_eq!(metadata.annotations["hostlet.dev/owned"], later);
    assert_eq!(metadata.labels["a"], "1");
}
