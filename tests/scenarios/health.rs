//! A Node claims no health and no role without a fresh result.

use crate::{cluster, support::*};

const DATABASE: &str = "
[[label_commands]]
command = ['../role']
interval = '300ms'
timeout = '30s'

[[checks]]
condition = 'Down'
command = ['../probe']
interval = '300ms'
timeout = '30s'
failures = 3";

#[test]
fn a_primary_that_died_does_not_return_as_a_healthy_primary() {
    let admin = &cluster().admin;
    let mut agent = Agent::new(cluster(), "primary", DATABASE);
    agent.script("role", "echo role=primary");
    agent.script("probe", "true");
    agent.start();
    admin.wait_for_label("primary", "role", Some("primary"));
    let before = admin.wait_for_condition("primary", "Down", Some(false));

    wait_until("the pass to be stored", || {
        std::fs::read_to_string(agent.file("state/successes.json"))
            .is_ok_and(|stored| stored.contains("Down") && stored.contains("role"))
    });
    agent.kill();
    agent.script("role", "sleep 60");
    agent.script("probe", "sleep 60");
    // The absence is the input: it is longer than the check needs to fail, and than `keep`.
    std::thread::sleep(seconds(4));
    let watch = admin.watch_node("primary");
    agent.start();
    // The new agent has a new port, so that marks its first write of the status.
    watch.until(SOON, |node| {
        let is_first_status = node.status.daemon_endpoints != before.status.daemon_endpoints;
        if is_first_status {
            assert_eq!(node.is_true("Down"), None);
            assert_eq!(node.metadata.labels.get("role"), None);
        }
        is_first_status
    });
}

#[test]
fn a_failing_commands_labels_last_for_keep_whether_or_not_it_is_edited() {
    let config = |argument, keep| {
        format!(
            "[[label_commands]]\ncommand = ['../role', '{argument}']\ninterval = '200ms'\nkeep = '{keep}'"
        )
    };
    let admin = &cluster().admin;
    let mut agent = Agent::new(cluster(), "lapsing", &config("first", "1h"));
    agent.script("role", "echo role=primary");
    agent.start();
    admin.wait_for_label("lapsing", "role", Some("primary"));

    agent.script("role", "echo failed as $1 >&2; exit 1");
    agent.wait_for_problem("LabelCommand");
    agent.reconfigure(&config("edited", "1h"));
    agent.wait_for_log("failed as edited");
    agent.reconfigure(&format!("labels.reloaded = true\n{}", config("edited", "1h")));
    let node = admin.wait_for_label("lapsing", "reloaded", Some("true"));
    assert_eq!(node.metadata.labels["role"], "primary");

    agent.reconfigure(&config("edited", "1s"));
    admin.wait_for_label("lapsing", "role", None);
}

#[test]
fn a_failing_check_is_a_warning_with_its_output() {
    let check = "[[checks]]\ncondition = 'Down'\ncommand = ['sh', '-c', 'echo no response; false']";
    let agent = Agent::registered(cluster(), "warned", check);
    assert_has(agent.wait_for_log("The check Down is failing: no response"), "WARN");
}
