//! The Lease, Ready, and who holds a name.

use hostlet::{cluster::paths, model::node::Condition, plan::adoption::holder};

use crate::{cluster, support::*};

#[test]
fn a_controllers_unknown_is_repaired() {
    let _agent = Agent::registered(cluster(), "unknown", "");
    cluster().admin.edit_node("unknown", "/status", |node| {
        for condition in &mut node.status.conditions {
            *condition = Condition::new(&condition.r#type, None, "NodeStatusUnknown", "");
        }
    });
    let node = cluster().admin.wait_for_condition("unknown", "Ready", Some(true));
    assert!(node.status.conditions.iter().all(|condition| condition.is_true().is_some()));
}

#[test]
fn renew_time_rises_from_a_time_that_is_ahead_of_the_clock() {
    let admin = &cluster().admin;
    let mut agent = Agent::registered(cluster(), "clock", "");
    agent.kill();
    // This is what the Lease looks like to a host whose clock has stepped back.
    admin.patch(
        &paths::node_lease("clock"),
        json!({"spec": {"renewTime": "2099-01-01T00:00:00.000000Z"}}),
    );
    agent.start().wait_until_current();
    let lease = admin.wait_for_renewals("clock", 1);
    assert_has(lease["spec"]["renewTime"].as_str().unwrap(), "2099-01-01T00:00:00.00000");
    assert_ne!(lease["spec"]["renewTime"], "2099-01-01T00:00:00.000000Z");
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 40);
}

#[test]
fn a_deleted_lease_returns() {
    let _agent = Agent::registered(cluster(), "leaseless", "");
    cluster().admin.delete(&paths::node_lease("leaseless"));
    wait_for("the Lease", SOON, || cluster().admin.lease("leaseless"));
}

#[test]
fn two_agents_on_one_host_settle_on_the_first() {
    let admin = &cluster().admin;
    let first = Agent::registered(cluster(), "twice", "labels.who = 'first'");
    let held_by = holder(&admin.node("twice").unwrap()).unwrap().to_owned();
    let mut second = Agent::new(cluster(), "twice", "labels.who = 'second'");
    assert_has(second.start().wait_for_problem("NameTaken"), &held_by);
    first.wait_until_current();
    admin.wait_for_label("twice", "who", Some("first"));
    let watch = admin.watch_node("twice");
    assert_eq!(admin.wait_for_renewals("twice", 1)["spec"]["holderIdentity"], held_by);
    assert!(watch.so_far().iter().all(|node| holder(node) == Some(&held_by)));
}

#[test]
fn a_state_folder_has_one_agent_and_may_be_wiped_under_it() {
    let agent = Agent::registered(cluster(), "locked", "");
    let second = agent.run("run");
    assert_eq!(second.code, Some(1));
    assert_has(second.stderr, "Another hostlet is running");
    agent.wipe_state();
    agent.wait_until_current();
}
