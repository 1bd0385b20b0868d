use super::*;
use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    model::{declared::Declared, facts::Capacity},
    plan::{
        report::{Reports, Validity},
        write,
    },
};

#[test]
fn the_version_follows_the_server() {
    for server in ["v1.34.3", "v1.34.3+k3s1", "v1.34.3-eks-5e0fdde"] {
        assert_eq!(kubelet_version(server), format!("v1.34.3-hostlet.{VERSION}"));
    }
    assert_eq!(kubelet_version("junk"), format!("v0.0.0-hostlet.{VERSION}"));
}

#[test]
fn huge_pages_are_not_allocatable_memory() {
    let facts = Facts {
        memory: Some(Capacity { total: 8 << 30, available: 0 }),
        huge_pages: [(2 << 20, 1 << 30)].into(),
        ..Facts::default()
    };
    let memory = Entry::Resource {
        name: "memory".into(),
        capacity: Quantity::bytes(8 << 30),
        allocatable: Quantity::bytes(7 << 30),
    };
    let pages = Entry::resource("hugepages-2Mi", Quantity::bytes(1 << 30));
    assert_eq!(capacity(&facts), [memory, pages]);
}

const OLD_LABEL: &str = "kubernetes.io/hostname";
const NOW: Uptime = Uptime::BOOT;

fn inputs(role: Role, declared: Declared, reports: Reports) -> Inputs {
    Inputs {
        name: "db".parse().unwrap(),
        role,
        declared: Arc::new(declared),
        reports: vec![Arc::new(reports)],
        unapplied: Vec::new(),
    }
}

fn owner(declared: Declared, reports: Reports) -> Inputs {
    inputs(Role::Owner(Arc::default()), declared, reports)
}

fn created(inputs: &Inputs) -> Node {
    write::creation(
        &desired_node(inputs, &Observed::default(), NOW),
        |_| true,
        Timestamp::UNIX_EPOCH,
    )
}

fn synced(inputs: &Inputs, node: &Node) -> Node {
    let desired = desired_node(inputs, &Observed { node: Some(node), ..Observed::default() }, NOW);
    let record = Record::read(node).unwrap_or_default();
    write::apply(node, &record, &write::changes(&desired, node, &record), Timestamp::UNIX_EPOCH)
}

fn as_made_by_0_1_0() -> Node {
    let mut node = created(&owner(Declared::default(), Reports::new()));
    node.metadata.labels.remove(HOST_NAME_LABEL);
    node.metadata.labels.insert(OLD_LABEL.into(), "db".into());
    node.spec.provider_id.clear();
    node.spec.taints.retain(|taint| taint.effect == "NoSchedule");
    node
}

#[test]
fn hostlets_own_nodes_are_harmless_and_a_companion_adds_none_of_that() {
    let agentless = Role::Agentless { address: [10, 0, 0, 1].into(), probe: Some(Outcome::Pass) };
    for role in [Role::Owner(Arc::default()), agentless] {
        let node = created(&inputs(role, Declared::default(), Reports::new()));
        assert_eq!(node.spec.provider_id, "hostlet://db");
        assert_eq!(
            node.spec.taints.iter().map(|taint| &taint.effect).collect::<Vec<_>>(),
            ["NoSchedule", "NoExecute"]
        );
        assert_eq!(node.metadata.labels[HOST_NAME_LABEL], "db");
        assert!(!node.metadata.labels.contains_key(OLD_LABEL));
    }
    let node = created(&inputs(Role::Companion, Declared::default(), Reports::new()));
    assert!(node.spec == Default::default() && node.metadata.labels.is_empty());
}

#[test]
fn the_default_provider_id_displaces_no_other_and_can_be_switched_off() {
    let none = Declared { provider_id: ProviderId::None, ..Declared::default() };
    let mut node = created(&owner(none, Reports::new()));
    assert_eq!(node.spec.provider_id, "");
    node.spec.provider_id = "aws:///i-1".into();
    assert_eq!(synced(&owner(Declared::default(), Reports::new()), &node), node);
}

#[test]
fn an_upgrade_takes_the_old_label_off_once_and_adds_no_taint() {
    let inputs = owner(Declared::default(), Reports::new());
    let mut node = synced(&inputs, &as_made_by_0_1_0());
    assert!(!node.metadata.labels.contains_key(OLD_LABEL));
    assert_eq!((node.spec.provider_id.as_str(), node.spec.taints.len()), ("hostlet://db", 1));

    node.metadata.labels.insert(OLD_LABEL.into(), "db".into());
    assert_eq!(synced(&inputs, &node), node, "an administrator has put it back");
}

#[test]
fn an_upgrade_keeps_the_old_label_for_as_long_as_the_file_sets_it() {
    let labels = [(OLD_LABEL.parse().unwrap(), "db".parse().unwrap())].into();
    let node = synced(
        &owner(Declared { labels, ..Declared::default() }, Reports::new()),
        &as_made_by_0_1_0(),
    );
    assert_eq!(node.metadata.labels[OLD_LABEL], "db");
    let node = synced(&owner(Declared::default(), Reports::new()), &node);
    assert!(!node.metadata.labels.contains_key(OLD_LABEL));
}

#[test]
fn good_news_expires_and_bad_news_stays() {
    let check = |name: &str, outcome| {
        (
            SourceId::Check(name.into()),
            Report::of([Entry::Condition(conditions::of_check(name, &outcome))]),
        )
    };
    let fresh = Reports::from([
        check("Passing", Outcome::Pass),
        check("Failing", Outcome::Fail("down".into())),
        (SourceId::Command("role".into()), Report::of([Entry::label("role", "primary")])),
    ]);
    let node = created(&owner(Declared::default(), fresh.clone()));
    let after = |age: u64, restarted: bool| {
        let mut reports = fresh.clone();
        for report in reports.values_mut() {
            let since = Some(NOW - Duration::from_secs(age));
            report.validity = Some(Validity { since, lasts: Duration::from_secs(60) });
            if restarted {
                report.entries = None;
            }
        }
        let node = synced(&owner(Declared::default(), reports), &node);
        let status = |kind| node.condition(kind).unwrap().is_true();
        (status("Passing"), status("Failing"), node.metadata.labels.contains_key("role"))
    };
    for restarted in [false, true] {
        assert_eq!(after(59, restarted), (Some(false), Some(true), true));
        assert_eq!(after(60, restarted), (None, Some(true), false));
    }
}
