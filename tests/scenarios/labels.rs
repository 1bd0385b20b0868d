//! Labels from the hardware, from files and from commands.

use std::fs;

use crate::{cluster, support::*};

const KERNEL: &str = "feature.node.kubernetes.io/kernel-version.full";

#[test]
fn hardware_labels_are_on_by_default_and_a_source_can_be_switched_off() {
    let admin = &cluster().admin;
    let agent = Agent::registered(cluster(), "hardware", "");
    assert!(admin.node("hardware").unwrap().metadata.labels.contains_key(KERNEL));
    agent.reconfigure("hardware.disable = ['kernel']");
    let node = admin.wait_for_label("hardware", KERNEL, None);
    assert!(node.metadata.labels.contains_key("hostlet.dev/virtualization"));
}

#[test]
fn label_files_are_followed_and_a_bad_line_costs_only_itself() {
    let admin = &cluster().admin;
    let agent =
        Agent::registered(cluster(), "files", "node.resync = '1h'\nlabels.'a.b/fixed' = 'config'");
    let expiry = jiff::Timestamp::now() + seconds(5);
    agent.write("features.d/.draft", "a.b/draft");
    agent.write(
        "features.d/10",
        &format!(
            "gpu\r\na.b/who=10\na.b/fixed=file\n{KERNEL}=mine\n# +expiry-time={expiry}\na.b/brief"
        ),
    );
    agent.write("features.d/20", "a.b/bad=two words\na.b/who=20");
    let labels = admin.wait_for_label("files", "a.b/who", Some("20")).metadata.labels;
    assert_eq!(
        ["feature.node.kubernetes.io/gpu", "a.b/fixed", KERNEL, "a.b/brief"]
            .map(|key| &labels[key]),
        ["true", "config", "mine", "true"]
    );
    assert!(!labels.contains_key("a.b/draft"));
    assert_has(
        agent.wait_for_problem("BadLabel"),
        "features.d/20:1: the value of a.b/bad contains ' '",
    );

    fs::remove_file(agent.file("features.d/20")).unwrap();
    admin.wait_for_label("files", "a.b/who", Some("10"));
    admin.wait_for_label("files", "a.b/brief", None);
    assert!(jiff::Timestamp::now() >= expiry);
    agent.wait_until_current();
}

#[test]
fn a_source_that_cannot_be_read_keeps_its_labels_across_restarts() {
    let admin = &cluster().admin;
    let mut agent = Agent::new(
        cluster(),
        "unread",
        "[[label_commands]]\ncommand = ['../role']\ninterval = '200ms'\nkeep = 'forever'",
    );
    agent.script("role", "echo role=replica");
    agent.write("features.d/a", "a.b/c");
    agent.start().wait_until_current();
    agent.script("role", "echo role=primary");
    admin.wait_for_label("unread", "role", Some("primary"));

    let watch = admin.watch_node("unread");
    agent.script("role", "sleep 0.5; echo role=primary $1 | tr ' ' '\\n'");
    agent.reconfigure(
        "[[label_commands]]\ncommand = ['../role', 'edited']\ninterval = '200ms'\nkeep = 'forever'",
    );
    admin.wait_for_label("unread", "edited", Some("true"));
    agent.kill();
    agent.script("role", "echo cannot connect >&2; exit 3");
    fs::remove_dir_all(agent.file("features.d")).unwrap();
    agent.write("features.d", "not a folder");
    agent.wipe_state();
    assert_has(agent.start().wait_for_problem("LabelCommand"), "exited with 3. cannot connect");
    admin.wait_for_condition("unread", "HostletSynced", Some(false));
    let versions = watch.so_far();
    assert!(
        versions.iter().all(|node| ["role", "a.b/c"]
            .iter()
            .all(|key| node.metadata.labels.contains_key(*key)))
    );

    agent.script("role", "true");
    fs::remove_file(agent.file("features.d")).unwrap();
    ["role", "a.b/c"].iter().for_each(|key| drop(admin.wait_for_label("unread", key, None)));
}
