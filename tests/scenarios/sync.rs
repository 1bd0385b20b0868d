//! The Node follows the file.

use hostlet::model::{node::Condition, quantity::Quantity, taint::Taint};

use crate::{cluster, support::*};

#[test]
fn the_first_version_of_the_node_is_whole_and_harmless() {
    let watch = cluster().admin.watch_node("whole");
    let config = "labels.rack = 12\n[[taints]]\nkey = 'a'\neffect = 'NoExecute'";
    let agent = Agent::registered(cluster(), "whole", config);
    let first = wait_for("the Node", SOON, || watch.so_far().into_iter().next());

    for (kind, status) in
        [("Ready", true), ("HostletRunning", true), ("HostletSynced", true), ("PIDPressure", false)]
    {
        assert_eq!(first.is_true(kind), Some(status), "{kind}");
    }
    let labels = &first.metadata.labels;
    assert_eq!(labels["rack"], "12");
    assert_eq!(labels["hostlet.dev/host"], "true");
    assert_eq!(labels["node.kubernetes.io/exclude-disruption"], "true");
    assert_eq!(labels["node.kubernetes.io/exclude-from-external-load-balancers"], "true");
    assert!(!labels.contains_key("kubernetes.io/os"));
    assert!(first.spec.taints.contains(&Taint::new("hostlet.dev/no-pods", "", "NoSchedule")));
    assert!(first.spec.taints.contains(&Taint::new("a", "", "NoExecute")));
    assert_eq!(first.status.allocatable["pods"], Quantity::count(0));
    assert!(first.status.capacity["memory"].in_thousandths() > Some(0));
    assert_eq!(first.status.daemon_endpoints.kubelet_endpoint.port, i32::from(agent.port()));
    let server = cluster().admin.get("/version");
    let release = server["gitVersion"].as_str().unwrap().split(['-', '+']).next().unwrap();
    let expected = format!("{release}-hostlet.{}", env!("CARGO_PKG_VERSION"));
    assert_eq!(first.status.node_info.kubelet_version, expected);

    let event = cluster().admin.wait_for_event("whole", "Registered");
    assert_eq!(event["involvedObject"]["uid"], first.metadata.uid);
    assert!(agent.log().lines().count() <= 7, "{}", agent.log());
}

#[test]
fn entries_are_added_changed_and_removed_by_reload_restart_and_timer() {
    let admin = &cluster().admin;
    let config = |n: u32| {
        format!(
            "node.resync = '{}'\n[labels]\na = {n}\nonly{n} = 1\n[annotations]\nonly{n} = \" \
             é\\n\\\"<{n}>\\t\"\n[resources]\n'example.com/only{n}' = {n}000",
            if n < 3 { "1h" } else { "1s" }
        )
    };
    let mut agent = Agent::registered(cluster(), "follow", &config(1));
    let uid = admin.node("follow").unwrap().metadata.uid;
    admin.patch_node(
        "follow",
        json!({"metadata": {"labels": {"c": "1"}, "annotations": {"c": "1"}}}),
    );
    admin.edit_node("follow", "/status", |node| {
        node.status.conditions.push(Condition::new("Theirs", true, "Because", ""));
        node.status.capacity.insert("example.com/theirs".into(), Quantity::count(1));
    });
    let expect = |n: u32| {
        let resource = format!("example.com/only{n}");
        let node = admin.wait_for_node("follow", &resource, |node| {
            node.status.capacity.contains_key(&resource)
        });
        assert_eq!(node.metadata.uid, uid);
        assert_eq!(node.metadata.labels["a"], n.to_string());
        assert_eq!(node.metadata.annotations[&format!("only{n}")], format!(" é\n\"<{n}>\t"));
        assert_eq!(node.status.allocatable[&resource], Quantity::count(u64::from(n) * 1000));
        assert!(!json!(node).to_string().contains(&format!("only{}", n - 1)), "{node:?}");
        assert_eq!((&*node.metadata.labels["c"], &*node.metadata.annotations["c"]), ("1", "1"));
        assert!(
            node.is_true("Theirs") == Some(true)
                && node.status.capacity.contains_key("example.com/theirs")
        );
    };

    agent.reconfigure(&config(2));
    expect(2);

    agent.kill();
    agent.wipe_state();
    agent.configure(&config(3));
    agent.start();
    expect(3);

    agent.configure(&config(4));
    expect(4);
    agent.wait_until_current();
}

#[test]
fn drift_is_repaired_even_with_the_record_gone() {
    let admin = &cluster().admin;
    let agent = Agent::registered(cluster(), "drift", "labels.a = 1\nlabels.b = 1");
    let exclusion = "node.kubernetes.io/exclude-from-external-load-balancers";
    let damage = json!({"labels": {"a": "2", exclusion: null}, "annotations": null});
    admin.patch_node("drift", json!({"metadata": damage}));
    admin.wait_for_label("drift", "a", Some("1"));
    admin.wait_for_label("drift", exclusion, Some("true"));
    agent.reconfigure("");
    admin.wait_for_label("drift", "b", None);
}

#[test]
fn a_deleted_node_returns_unless_that_is_switched_off() {
    let admin = &cluster().admin;
    let agent = Agent::registered(cluster(), "deleted", "labels.a = 1");
    let old = admin.node("deleted").unwrap().metadata.uid;
    admin.delete("/api/v1/nodes/deleted");
    let new = admin.wait_for_node("deleted", "to return", |node| node.metadata.uid != old);
    assert_eq!(new.metadata.labels["a"], "1");
    wait_until("the Lease and an Event to point at it", || {
        let events = admin.events("deleted", "Registered");
        admin
            .lease("deleted")
            .is_some_and(|l| l["metadata"]["ownerReferences"][0]["uid"] == new.metadata.uid)
            && events.iter().any(|event| event["involvedObject"]["uid"] == new.metadata.uid)
    });

    agent.configure("node.recreate = false");
    agent.run("reload").ok();
    admin.delete("/api/v1/nodes/deleted");
    assert_has(agent.wait_for_problem("NodeDeleted"), "node.recreate");
    assert_eq!(admin.node("deleted"), None);
    let health = admin.fetch_from(agent.port(), "/healthz");
    assert_eq!(health.code, 500);
    assert_has(health.body, "[-]registered failed");
}

#[test]
fn a_bad_reload_keeps_the_last_good_configuration() {
    let admin = &cluster().admin;
    let agent = Agent::registered(cluster(), "reload", "labels.a = 1");
    agent.configure("labels.a = 2\n[nod]");
    let reload = agent.run("reload");
    assert_eq!(reload.code, Some(78));
    assert_has(reload.stderr, "50-config.toml:2: nod: unknown key");
    let node = admin.wait_for_condition("reload", "HostletSynced", Some(false));
    assert_has(&node.condition("HostletSynced").unwrap().message, "Did you mean node?");
    assert_eq!(node.metadata.labels["a"], "1");
    assert_eq!(agent.run("status").code, Some(1));

    agent.reconfigure("labels.a = 3\nnode.name = 'another'");
    assert_has(agent.wait_for_problem("RestartNeeded"), "node.name");

    agent.reconfigure("labels.a = 4");
    let node = admin.wait_for_condition("reload", "HostletSynced", Some(true));
    assert_eq!(node.metadata.labels["a"], "4");
}

#[test]
fn the_largest_configuration_is_applied_and_removed() {
    let labels: String = (0..2000).map(|n| format!("'example.com/label-{n}' = {n}\n")).collect();
    let config = format!("annotations.big = '{}'\n[labels]\n{labels}", "x".repeat(178 << 10));
    let agent = Agent::registered(cluster(), "large", &config);
    cluster().admin.wait_for_label("large", "example.com/label-1999", Some("1999"));
    agent.reconfigure("");
    let node = cluster().admin.wait_for_label("large", "example.com/label-1999", None);
    assert!(!json!(node).to_string().contains("example.com"));
}

#[test]
fn a_restart_changes_neither_ready_nor_any_label() {
    let admin = &cluster().admin;
    let mut agent = Agent::registered(cluster(), "restart", "labels.a = 1");
    let before = admin.node("restart").unwrap();
    let watch = admin.watch_node("restart");
    agent.stop();
    assert_eq!(admin.node("restart").unwrap().is_true("HostletRunning"), Some(false));
    agent.start().wait_until_current();
    agent.start().wait_until_current();
    assert_eq!(admin.node("restart").unwrap().is_true("HostletRunning"), Some(true));

    let ready =
        |node: &Node| node.condition("Ready").map(|c| (c.is_true(), c.last_transition_time));
    let versions = watch.so_far();
    assert!(versions.len() >= 2);
    for version in versions {
        assert_eq!(ready(&version), ready(&before));
        assert!(
            before
                .metadata
                .labels
                .iter()
                .all(|(key, value)| version.metadata.labels.get(key) == Some(value))
        );
    }
}
