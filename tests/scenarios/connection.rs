//! The network and the credential fail, and the agent comes back by itself.

use std::fs;

use crate::{cluster, support::*};

#[test]
fn an_absent_server_is_waited_for() {
    let relay = Relay::to(cluster().port);
    relay.set_up(false);
    let mut agent = Agent::new(cluster(), "patient", "");
    agent.connect_through(cluster(), &relay.url());
    assert_has(agent.start().wait_for_problem("ApiUnavailable"), &relay.url());
    wait_until("several attempts", || relay.connections() >= 6);
    assert_eq!(agent.log().matches("unavailable").count(), 1, "{}", agent.log());
    relay.set_up(true);
    agent.wait_until_current();
}

#[test]
fn a_silent_connection_is_replaced_for_the_lease_and_the_watch() {
    let admin = &cluster().admin;
    let relay = Relay::to(cluster().port);
    let mut agent = Agent::new(cluster(), "silent", "labels.a = 1\nnode.resync = '1h'");
    agent.connect_through(cluster(), &relay.url());
    agent.start().wait_until_current();
    admin.wait_for_renewals("silent", 1);
    assert_eq!(relay.connections(), 1);

    relay.silence();
    admin.patch_node("silent", json!({"metadata": {"labels": {"a": null}}}));
    admin.wait_for_renewals("silent", 1);
    assert_eq!(admin.wait_for_label("silent", "a", Some("1")).is_true("Ready"), Some(true));
}

#[test]
fn each_bad_credential_is_explained_and_its_replacement_picked_up() {
    let authority = &cluster().authority;
    let mut agent = Agent::new(cluster(), "renewed", "");
    agent.write("ca.crt", &Authority::generate().certificate);
    assert_has(agent.start().wait_for_problem("UntrustedServer"), "certificate-authority");

    let expire =
        |params: &mut rcgen::CertificateParams| params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    agent.write("secret", &authority.issue("system:node:renewed", "system:nodes", expire));
    agent.write("ca.crt", &authority.certificate);
    assert_has(agent.wait_for_problem("CertificateExpired"), "2020-01-01");

    agent.write("secret", &authority.issue_for_node("someone-else"));
    assert_has(agent.wait_for_problem("Forbidden"), "node.name = \"someone-else\"");

    agent.write("secret", &authority.issue_for_node("renewed"));
    agent.wait_until_current();
}

#[test]
fn a_broken_credential_never_displaces_a_working_one() {
    let agent = Agent::registered(cluster(), "steady", "");
    let good = fs::read_to_string(agent.file("secret")).unwrap();
    let untrusted = Authority::generate().issue_for_node("steady");
    for (round, (secret, reason)) in
        [(&good[..good.len() / 2], "BadKubeconfig"), (&untrusted, "Unauthorized")]
            .iter()
            .enumerate()
    {
        agent.write("secret", secret);
        agent.reconfigure(&format!("labels.round = {round}"));
        agent.wait_for_problem(reason);
        cluster().admin.wait_for_label("steady", "round", Some(&round.to_string()));
    }
    agent.write("secret", &good);
    agent.wait_until_current();
    assert!(!agent.log().contains(good.lines().rev().nth(2).unwrap()));
}
