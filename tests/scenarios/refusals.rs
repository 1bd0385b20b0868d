//! What a node's own credential may not set holds nothing else back.

use hostlet::model::taint::Taint;

use crate::{cluster, support::*};

const ROLE: &str = "node-role.kubernetes.io/database";

fn complaint(name: &str) -> String {
    let node = cluster().admin.wait_for_condition(name, "HostletSynced", Some(false));
    node.condition("HostletSynced").unwrap().message.clone()
}

#[test]
fn a_role_label_is_reported_until_an_administrator_sets_it() {
    let admin = &cluster().admin;
    let mut agent = Agent::new(cluster(), "role", &format!("[labels]\n'{ROLE}' = ''\nrack = 1"));
    agent.start();
    let command = format!("kubectl label node role {ROLE}= --overwrite");
    assert_has(complaint("role"), &command);
    agent.wait_for_log(&command);
    assert_eq!(admin.wait_for_label("role", "rack", Some("1")).is_true("Ready"), Some(true));
    admin.wait_for_event("role", "Refused");

    admin.patch_node("role", json!({"metadata": {"labels": {ROLE: ""}}}));
    agent.wait_until_current();
    // The label is the administrator's, so dropping it from the file is no attempt to remove it.
    agent.reconfigure("");
    assert!(admin.wait_for_label("role", "rack", None).metadata.labels.contains_key(ROLE));
    agent.wait_until_current();
}

#[test]
fn a_late_taint_does_not_take_a_label_with_it() {
    let agent = Agent::registered(cluster(), "late", "");
    agent.reconfigure("labels.a = 1\n[[taints]]\nkey = 'x'\nvalue = 'y'\neffect = 'NoSchedule'");
    let complaint = complaint("late");
    assert_has(&complaint, "NodeRestriction");
    assert_has(&complaint, "kubectl taint node late x=y:NoSchedule --overwrite");
    cluster().admin.wait_for_label("late", "a", Some("1"));
    cluster().admin.wait_for_renewals("late", 1);

    agent.reconfigure("labels.a = 1");
    agent.wait_until_current();
    assert_eq!(agent.log().matches("WARN").count(), 1, "{}", agent.log());
}

#[test]
fn a_credential_that_may_applies_roles_and_taints() {
    let admin = &cluster().admin;
    let joining = Taint::new("joining", "", "NoSchedule");
    let enforced = Taint::new("db", "", "NoSchedule");
    let config = format!(
        "labels.'{ROLE}' = ''\n[[taints]]\nkey = 'db'\neffect = 'NoSchedule'\n[[taints]]\nkey = \
         'joining'\neffect = 'NoSchedule'\nregistration_only = true"
    );
    let mut agent = Agent::new(cluster(), "trusted", &config);
    agent.use_admin_credential(cluster());
    agent.start().wait_until_current();
    let node = admin.wait_for_label("trusted", ROLE, Some(""));
    assert!(node.spec.taints.contains(&joining) && node.spec.taints.contains(&enforced));

    agent.stop();
    admin.edit_node("trusted", "", |node| node.spec.taints.clear());
    agent.start().wait_until_current();
    let taints = admin.node("trusted").unwrap().spec.taints;
    assert!(taints.contains(&enforced) && !taints.contains(&joining));
}

#[test]
fn writers_that_race_lose_no_taint() {
    let admin = &cluster().admin;
    let mut agent = Agent::new(cluster(), "race", "");
    agent.use_admin_credential(cluster());
    agent.start().wait_until_current();
    let taint = |key: &str, n: u32| Taint::new(&format!("{key}{n}"), "", "PreferNoSchedule");
    for n in 0..30 {
        agent.reconfigure(&format!("[[taints]]\nkey = 'ours{n}'\neffect = 'PreferNoSchedule'"));
        admin.edit_node("race", "", |node| node.spec.taints.push(taint("theirs", n)));
    }
    let node = admin
        .wait_for_node("race", "to settle", |node| node.spec.taints.contains(&taint("ours", 29)));
    assert!((0..30).all(|n| node.spec.taints.contains(&taint("theirs", n))));
    assert!((0..29).all(|n| !node.spec.taints.contains(&taint("ours", n))));
}

#[test]
fn a_provider_id_is_set_once() {
    let agent = Agent::registered(cluster(), "provider", "node.provider_id = 'hostlet://a'");
    agent.reconfigure("node.provider_id = 'hostlet://b'\nlabels.a = 1");
    assert_has(complaint("provider"), "A providerID is set only once");
    assert_eq!(
        cluster().admin.wait_for_label("provider", "a", Some("1")).spec.provider_id,
        "hostlet://a"
    );
}
