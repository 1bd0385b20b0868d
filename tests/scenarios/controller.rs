//! NodeSets and agentless hosts.

use hostlet::model::taint::Taint;

use crate::{site, support::*};

#[test]
fn a_counted_set_moves_on_failure_holds_in_an_outage_and_removes_exactly_its_own() {
    const ROLE: &str = "node-role.kubernetes.io/egress";
    let site = site("");
    ["a", "b", "c", "d", "e"].iter().for_each(|name| site.add_node(name));
    site.admin.patch_node("b", json!({"metadata": {"labels": {"theirs": "1"}}}));
    let mut spec = spec_with_label(Some(2), ROLE, "");
    spec["template"]["labels"]["theirs"] = "1".into();
    spec["template"]["annotations"] = json!({"note": "long ".repeat(50)});
    site.add_set("egress", spec);
    site.wait_for_set("egress", "Applied", &["a", "b"]);

    site.set_ready("a", false);
    site.wait_for_set("egress", "Applied", &["b", "c"]);
    site.set_ready("a", true);
    site.admin.patch_node("c", json!({"metadata": {"labels": {ROLE: null}}}));
    site.admin.wait_for_label("c", ROLE, Some(""));
    assert_eq!(site.labelled(ROLE), ["b", "c"]);

    ["d", "e", "b"].iter().for_each(|name| site.set_ready(name, false));
    site.wait_for_set("egress", "HoldingStill", &["b", "c"]);
    ["b", "d", "e"].iter().for_each(|name| site.set_ready(name, true));
    site.edit_set("egress", json!({"replicas": 9, "template": {"annotations": null}}));
    site.wait_for_set("egress", "TooFewNodes", &["a", "b", "c", "d", "e"]);
    site.admin.wait_for_node("b", "to lose the annotation", |node| {
        !node.metadata.annotations.contains_key("note")
    });

    site.restart();
    site.delete_set("egress");
    assert_eq!((site.labelled(ROLE).len(), site.labelled("theirs")), (0, vec!["b".to_owned()]));
}

#[test]
fn a_failing_check_taints_its_node_and_disagreements_get_a_condition() {
    let site = site("");
    let taint = Taint::new("db-down", "", "NoSchedule");
    let mut agent = Agent::new(
        &site,
        "db",
        "labels.pool = 'a'\nlabels.tier = 'file'\n[[checks]]\ncondition = 'Down'\ncommand = \
         ['../probe']\ninterval = '100ms'",
    );
    agent.script("probe", "false");
    agent.start();
    site.add_set(
        "loop",
        json!({
            "selector": {"matchExpressions": [{"key": "x", "operator": "DoesNotExist"}]},
            "template": {"labels": {"x": ""}},
        }),
    );
    site.add_set(
        "sick",
        json!({
            "selector": {},
            "conditions": [{"type": "Down", "status": "True"}],
            "template": {"taints": [taint]},
        }),
    );
    site.admin.wait_for_node("db", "to be tainted", |node| node.spec.taints.contains(&taint));
    agent.script("probe", "true");
    let node = site
        .admin
        .wait_for_node("db", "to be untainted", |node| !node.spec.taints.contains(&taint));
    assert!(node.spec.taints.iter().any(|taint| taint.key == "hostlet.dev/no-pods"));
    site.wait_for_set("loop", "SelectsOwnOutput", &[]);

    site.add_set("first", spec_with_label(None, "role", "1"));
    site.wait_for_set("first", "Applied", &["db"]);
    site.add_set("second", spec_with_label(None, "role", "2"));
    site.add_set("file", spec_with_label(None, "tier", "set"));
    let watch = site.admin.watch_node("db");
    let sets = ["second", "file"].map(|name| site.wait_for_set(name, "Conflict", &["db"]));
    site.admin.wait_for_renewals("db", 1);
    assert_eq!(
        (
            watch.so_far().len(),
            ["second", "file"].map(|name| site.wait_for_set(name, "Conflict", &["db"]))
        ),
        (0, sets)
    );

    site.delete_set("first");
    site.admin.wait_for_label("db", "role", Some("2"));
    agent.reconfigure("labels.pool = 'a'\nlabels.role = 'file'");
    site.wait_for_set("second", "Conflict", &["db"]);
    site.delete_set("second");
    assert_eq!(
        site.admin.wait_for_label("db", "tier", Some("set")).metadata.labels["role"],
        "file"
    );
}

#[test]
fn an_empty_set_is_not_ready_and_a_mass_eviction_waits_for_confirmation() {
    let site = site("");
    let taint = Taint::new("drain", "", "NoExecute");
    site.add_set("all", json!({"selector": {}, "conditions": [{"type": "Ready", "status": "True"}], "template": {"labels": {"a": ""}}}));
    site.wait_for_set("all", "NoMembers", &[]);

    let workers = ["a", "b", "c", "d"];
    workers.iter().for_each(|name| site.add_node(name));
    site.wait_for_set("all", "Applied", &workers);
    site.edit_set("all", json!({"template": {"taints": [taint]}}));
    site.wait_for_set("all", "WouldEvictPods", &workers);
    assert_has(site.controller().wait_for_log("would evict the pods of a, b"), "spec.evictPods");
    let is_tainted = |name: &str| site.admin.node(name).unwrap().spec.taints.contains(&taint);
    assert_eq!(workers.map(is_tainted), [false; 4]);

    site.edit_set("all", json!({"evictPods": true}));
    site.wait_for_set("all", "Applied", &workers);
    assert_eq!(workers.map(is_tainted), [true; 4]);
}

fn hosts(names: &[&str], port: u16) -> String {
    let host = |name: &&str| {
        format!(
            "[[hosts]]\nname = '{name}'\naddress = '127.0.0.1'\ntcp = {port}\ninterval = \
             '200ms'\nlabels.kind = 'nas'\n"
        )
    };
    names.iter().map(host).collect()
}

#[test]
fn an_agentless_host_is_ready_while_it_answers_and_yields_to_an_agent() {
    let site = site("--hosts");
    let port = free_port();
    let admin = &site.admin;
    let answering = answer_on(port);
    site.add_node("worker");
    let worker = admin.node("worker");
    site.controller().reconfigure(&hosts(&["nas", "worker"], port));
    let node = admin.wait_for_condition("nas", "Ready", Some(true));
    assert_eq!(node.status.capacity.keys().collect::<Vec<_>>(), ["pods"]);
    assert!(
        node.spec.taints.iter().any(|taint| taint.key == "hostlet.dev/no-pods")
            && node.status.daemon_endpoints == Default::default()
    );
    admin.wait_for_renewals("nas", 1);
    site.controller().wait_for_log("Node worker is an agent's, a kubelet's");
    assert_eq!(
        admin.node("worker").map(|node| node.metadata.labels),
        worker.map(|node| node.metadata.labels)
    );
    admin.patch_node("nas", json!({"metadata": {"labels": {"kind": null}}}));
    admin.wait_for_label("nas", "kind", Some("nas"));

    drop(answering);
    admin.wait_for_condition("nas", "Ready", Some(false));
    admin.delete("/api/v1/nodes/nas");
    let other = free_port();
    let _other = answer_on(other);
    site.controller().reconfigure(&(hosts(&["nas"], port) + &hosts(&["later"], other)));
    admin.wait_for_condition("later", "Ready", Some(true));
    assert_eq!(admin.node("nas"), None);
    let _answering = answer_on(port);
    let uid = admin.wait_for_condition("nas", "Ready", Some(true)).metadata.uid;

    let _agent = Agent::registered(&site, "nas", "");
    let node = admin.wait_for_label("nas", hostlet::plan::keys::AGENTLESS_LABEL, None);
    assert!(
        node.metadata.uid == uid
            && node.status.capacity.contains_key("cpu")
            && !node.metadata.labels.contains_key("kind")
    );
    assert_ne!(admin.wait_for_renewals("nas", 1)["spec"]["holderIdentity"], "hostlet-controller");
}

#[test]
fn dropped_hosts_are_deleted_only_by_opt_in_and_within_the_cap() {
    let site = site("--hosts --prune");
    let port = free_port();
    let _answering = answer_on(port);
    let list =
        |names: &[&str], prune: u32| format!("controller.prune = {prune}\n{}", hosts(names, port));
    site.controller().reconfigure(&list(&["a", "b", "c", "d"], 0));
    wait_until("four Nodes", || site.labelled("kind").len() == 4);
    site.controller().reconfigure(&list(&["e"], 0));
    wait_until("a fifth", || site.labelled("kind").len() == 5);
    site.controller().reconfigure(&list(&["e"], 2));
    site.controller().wait_for_log("4 hosts have left the configuration");
    assert_eq!(site.labelled("kind").len(), 5);
    site.controller().reconfigure(&list(&["a", "b", "e"], 2));
    wait_until("two to go", || site.labelled("kind") == ["a", "b", "e"]);
}
