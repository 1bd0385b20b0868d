//! Outages, silent connections and the rotation of a certificate.

use std::{
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use crate::{report::*, support::*};

/// The longest time between renewals that is seen while `going_on`.
fn longest_gap(api: &Api, name: &str, going_on: impl Fn() -> bool) -> f64 {
    let mut last = (api.lease(name), Instant::now());
    let mut longest = Duration::ZERO;
    while going_on() {
        let lease = api.lease(name);
        longest = longest.max(last.1.elapsed());
        if lease != last.0 {
            last = (lease, Instant::now());
        }
        sleep(Duration::from_millis(50));
    }
    longest.as_secs_f64()
}

pub fn outage(report: &mut Report) {
    let cluster = Kubernetes::start().with_controllers("");
    let admin = &cluster.admin;
    let relay = Relay::to(cluster.port);
    let names = ["ours", "theirs"];
    let mut agent = Agent::new(&cluster, "ours", "labels.a = 1");
    agent.connect_through(&cluster, &relay.url());
    agent.start().wait_until_current();
    let _kubelet = Kubelet::start_through(&cluster, "theirs", &relay.url());
    let for_both = |measure: &(dyn Fn(&str) -> f64 + Sync)| {
        scope(|scope| {
            names
                .map(|name| scope.spawn(move || measure(name)))
                .map(|thread| thread.join().unwrap())
        })
    };
    names.iter().for_each(|name| drop(admin.wait_for_renewals(name, 2)));

    relay.set_up(false);
    sleep(seconds(60));
    names.iter().for_each(|name| drop(admin.wait_for_condition(name, "Ready", None)));
    relay.set_up(true);
    let [ours, theirs] = for_both(&|name| {
        let ready = || admin.node(name).filter(|node| node.is_true("Ready") == Some(true));
        timed(|| wait_for("Ready", seconds(300), ready)) / 1000.0
    });
    report.at_most("Ready after a 60 s outage", "s", ours, Some(theirs), 10.0);

    names.iter().for_each(|name| drop(admin.wait_for_renewals(name, 2)));
    let started = Instant::now();
    let [ours, theirs] = scope(|scope| {
        scope.spawn(|| (sleep(seconds(11)), relay.silence()));
        for_both(&|name| longest_gap(admin, name, || started.elapsed() < seconds(90)))
    });
    report.at_most("Lease gap when the connection goes silent", "s", ours, Some(theirs), 20.0);
    admin.patch_node("ours", json!({"metadata": {"labels": {"a": null}}}));
    report.at_most(
        "A removed label is back after that",
        "ms",
        timed(|| admin.wait_for_label("ours", "a", Some("1"))),
        None,
        1000.0,
    );
}

pub fn rotation(report: &mut Report) {
    let cluster =
        Kubernetes::start().with_controllers("--cluster-signing-duration=10m").with_bootstrap();
    let mut agent = Agent::unjoined(&cluster, "a", "");
    agent.run(&cluster.join_command()).ok();
    agent.start().wait_until_current();
    let first = agent.stored_certificate();
    let gap =
        longest_gap(&cluster.admin, "a", || jiff::Timestamp::now() < first.not_after + seconds(30));
    assert_ne!(agent.wait_until_current().stored_certificate(), first);
    report.at_most("Lease gap past the end of a 10-minute certificate", "s", gap, None, 11.0);
}
