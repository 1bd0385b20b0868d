use serde::Deserialize;
use serde_json::{Value, json};

use super::{rule::reaches_itself, *};
use crate::model::{node::Node, nodeset::Spec};

/// An API server with no faults, and a controller that does one write at a time.
#[derive(Default)]
struct World {
    nodes: BTreeMap<String, Value>,
    sets: Vec<NodeSet>,
}

impl World {
    fn with_nodes(count: usize) -> Self {
        let mut world = Self::default();
        (0..count).for_each(|n| world.set_ready(n, true, 0));
        world
    }

    fn patch(&mut self, name: &str, patch: &Value) {
        json_patch::merge(
            self.nodes.entry(name.into()).or_insert(json!({"metadata": {"name": name}})),
            patch,
        );
    }

    fn set_ready(&mut self, n: usize, ready: bool, hour: i64) {
        let status = if ready { "True" } else { "Unknown" };
        let at = Timestamp::from_second(hour * 3600).unwrap();
        self.patch(
            &format!("n{n}"),
            &json!({
                "status": {
                    "conditions": [{"type": "Ready", "status": status, "lastTransitionTime": at}],
                },
            }),
        );
    }

    fn add(&mut self, spec: Value) {
        self.sets.push(NodeSet { spec, ..NodeSet::default() });
    }

    /// Writes one set's status and at most `edits` edits. Returns whether there was anything to do.
    fn step(&mut self, index: usize, edits: usize) -> bool {
        let nodes: Nodes = self
            .nodes
            .values()
            .map(|node| NodeSummary::deserialize(node).unwrap())
            .map(|node| (node.name.to_string(), node))
            .collect();
        let rule = Rule::new(Spec::read(&self.sets[index].spec).unwrap(), nodes.values());
        let is_shared = |node: &InternedStr, digest: &EntryDigest| {
            self.sets
                .iter()
                .enumerate()
                .any(|(other, set)| other != index && set.status.records(node, digest))
        };
        let plan = PlacementInput {
            set: &self.sets[index],
            rule: Ok(&rule),
            nodes: &nodes,
            is_shared: &is_shared,
            last_error: None,
        }
        .plan(Timestamp::UNIX_EPOCH);
        for edit in plan.edits.iter().take(edits) {
            self.patch(&edit.node, &nodes[edit.node.as_str()].patch(edit).unwrap());
        }
        std::mem::replace(&mut self.sets[index].status, plan.status.clone()) != plan.status
            || !plan.edits.is_empty()
    }

    fn settle(&mut self) {
        let mut busy =
            |_| (0..self.sets.len()).filter(|&index| self.step(index, usize::MAX)).count() > 0;
        assert!(!(0..12).all(&mut busy), "it does not converge");
    }

    fn labelled(&self, key: &str) -> String {
        self.nodes
            .iter()
            .filter(|(_, node)| node["metadata"]["labels"][key].is_string())
            .map(|(name, _)| name.as_str())
            .collect()
    }

    fn reason(&self, index: usize) -> &str {
        &self.sets[index].status.conditions[0].reason
    }
}

fn counted(replicas: Option<usize>, key: &str, value: &str) -> Value {
    let template = json!({
        "labels": {key: value},
        "taints": [{"key": key, "value": value, "effect": "NoSchedule"}],
    });
    json!({
        "selector": {},
        "conditions": [{"type": "Ready", "status": "True"}],
        "replicas": replicas,
        "template": template,
    })
}

#[test]
fn a_failed_member_is_replaced_and_does_not_get_its_place_back() {
    let mut world = World::with_nodes(4);
    world.add(counted(Some(2), "egress", ""));
    for (ready, expected) in [(true, "n0n1"), (false, "n1n2"), (true, "n1n2")] {
        world.set_ready(0, ready, 0);
        world.settle();
        assert_eq!(world.labelled("egress"), expected);
    }
}

#[test]
fn it_holds_still_only_when_most_go_at_once() {
    for (hours, reason, members) in
        [([1, 1, 1], "HoldingStill", "n0"), ([1, 2, 3], "Applied", "n3")]
    {
        let mut world = World::with_nodes(5);
        world.add(counted(Some(1), "egress", ""));
        world.settle();
        hours.into_iter().enumerate().for_each(|(n, hour)| world.set_ready(n, false, hour));
        world.settle();
        assert_eq!((world.reason(0), world.labelled("egress").as_str()), (reason, members));
    }
}

#[test]
fn sets_that_disagree_conflict_and_sets_that_agree_share() {
    let mut world = World::with_nodes(1);
    ["a", "b", "a"].into_iter().for_each(|value| world.add(counted(None, "role", value)));
    world.settle();
    assert_eq!([0, 1, 2].map(|index| world.reason(index)), ["Applied", "Conflict", "Applied"]);
    world.sets[0].metadata.deletion_timestamp = Some(Timestamp::UNIX_EPOCH);
    world.step(0, usize::MAX);
    assert_eq!(world.nodes["n0"]["metadata"]["labels"]["role"], "a");
}

#[test]
fn a_loop_through_other_sets_is_found() {
    let feeds = [('a', 'b'), ('b', 'c'), ('c', 'a'), ('c', 'd'), ('e', 'e'), ('f', 'a')];
    let selecting_output_of =
        |set| feeds.iter().filter(move |(from, _)| from == set).map(|(_, to)| to);
    let in_loops = ['a', 'b', 'c', 'd', 'e', 'f']
        .iter()
        .filter(|set| reaches_itself(*set, selecting_output_of));
    assert_eq!(String::from_iter(in_loops), "abce");
}

#[test]
fn a_set_with_no_members_is_ready_only_if_it_wants_none() {
    let mut world = World::default();
    [None, Some(1), Some(0)].into_iter().for_each(|replicas| world.add(counted(replicas, "a", "")));
    world.settle();
    assert_eq!([0, 1, 2].map(|index| world.reason(index)), ["NoMembers", "TooFewNodes", "Applied"]);
}

#[test]
fn evicting_the_pods_of_more_than_three_nodes_needs_confirmation() {
    let tainted = |world: &World| -> String {
        let nodes = world.nodes.iter().filter(|(_, node)| node["spec"]["taints"][0].is_object());
        nodes.map(|(name, _)| name.as_str()).collect()
    };
    let mut world = World::with_nodes(4);
    world.patch("n0", &json!({"status": {"allocatable": {"pods": "0"}}}));
    let mut spec = counted(None, "drain", "");
    spec["template"]["taints"][0]["effect"] = "NoExecute".into();
    world.add(spec);
    world.settle();
    assert_eq!((world.reason(0), tainted(&world).as_str()), ("Applied", "n0n1n2n3"));

    // What is tainted stays so, a Node that leaves loses its taint, and labels are not held back.
    (4..6).for_each(|n| world.set_ready(n, true, 0));
    world.set_ready(1, false, 0);
    world.settle();
    assert_eq!((world.reason(0), tainted(&world).as_str()), ("WouldEvictPods", "n0n2n3"));
    assert_eq!(world.labelled("drain"), "n0n2n3n4n5");

    world.sets[0].spec["evictPods"] = true.into();
    world.settle();
    assert_eq!((world.reason(0), tainted(&world).as_str()), ("Applied", "n0n2n3n4n5"));
}

#[test]
fn whatever_happens_it_converges_stays_within_n_and_removes_only_its_own() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::with_nodes(7);
        let spec = |rng: &mut fastrand::Rng| {
            let replicas = rng.bool().then(|| rng.usize(..5));
            counted(replicas, rng.choice(["x", "y"]).unwrap(), rng.choice(["1", "2"]).unwrap())
        };
        let theirs = json!({
            "metadata": {"labels": {"x": "1"}},
            "spec": {"taints": [{"key": "y", "value": "2", "effect": "NoSchedule"}]},
        });
        world.patch("n1", &theirs);
        (0..3).for_each(|_| world.add(spec(&mut rng)));
        for hour in 0..30 {
            match rng.u8(..6) {
                0 => world.sets[rng.usize(..3)].spec = spec(&mut rng),
                1 | 2 => world.set_ready(rng.usize(..7), rng.bool(), hour / 10),
                // A controller that is killed part of the way through.
                3 | 4 => drop(world.step(rng.usize(..3), rng.usize(..3))),
                _ => {
                    world.settle();
                    for (set, spec) in
                        world.sets.iter().map(|set| (&set.status, Spec::read(&set.spec).unwrap()))
                    {
                        assert!(
                            spec.replicas.is_none_or(|most| set.members.len() <= most),
                            "seed {seed}"
                        );
                        assert!(
                            set.applied.iter().all(|applied| applied.nodes.is_subset(&set.members)),
                            "seed {seed}"
                        );
                    }
                }
            }
        }
        world
            .sets
            .iter_mut()
            .for_each(|set| set.metadata.deletion_timestamp = Some(Timestamp::UNIX_EPOCH));
        world.settle();
        let taints: usize = world
            .nodes
            .values()
            .map(|node| Node::deserialize(node).unwrap().spec.taints.len())
            .sum();
        assert_eq!(
            (world.labelled("x"), world.labelled("y"), taints),
            ("n1".into(), String::new(), 1),
            "seed {seed}"
        );
    }
}
