//! Every Node and NodeSet as last seen. It wakes a set's reconciler when there may be work for it.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use tokio::sync::Notify;

use crate::{
    cluster::{
        store::{Change, Store},
        watch::WatchEvent,
    },
    model::nodeset::{EntryDigest, InternedStr, NodeSet, SetStatus, Spec},
    plan::placement::{
        NotReady, PlacementInput, Plan,
        rule::{Rule, feeds_itself},
        summary::NodeSummary,
    },
};

#[derive(Default)]
pub struct Cache {
    nodes: Store<NodeSummary>,
    sets: Store<NodeSet>,
    /// By the set's name.
    derived: HashMap<String, Derived>,
}

/// What is worked out from a set.
struct Derived {
    rule: Result<Rule, String>,
    /// The last status that was planned, which may be on its way to the server.
    planned: Option<SetStatus>,
    trigger: Arc<Notify>,
}

impl Cache {
    pub fn triggers(&self) -> impl Iterator<Item = (&String, &Arc<Notify>)> {
        self.derived.iter().map(|(name, derived)| (name, &derived.trigger))
    }

    pub fn has_set(&self, name: &str) -> bool {
        self.derived.contains_key(name)
    }

    pub fn node(&self, name: &str) -> Option<&NodeSummary> {
        self.nodes.get(name)
    }

    pub fn apply_node_event(&mut self, event: WatchEvent<NodeSummary>) {
        let change = self.nodes.apply(event);
        self.nodes_changed(change);
    }

    /// See [`Store::apply_answer`].
    pub fn apply_node_answer(&mut self, node: NodeSummary, cached_before: &str) {
        let change = self.nodes.apply_answer(node, cached_before);
        self.nodes_changed(change);
    }

    pub fn apply_set_event(&mut self, event: WatchEvent<NodeSet>) {
        let change = self.sets.apply(event);
        self.sets_changed(change);
    }

    pub fn apply_set_answer(&mut self, set: NodeSet, cached_before: &str) {
        let change = self.sets.apply_answer(set, cached_before);
        self.sets_changed(change);
    }

    fn nodes_changed(&mut self, change: Change<NodeSummary>) {
        let (name, old) = match change {
            Change::None => return,
            Change::Relisted => return self.derive_all(),
            Change::Object { name, old } => (name, old),
        };
        let old = old.as_ref();
        let new = self.nodes.get(&name);
        if old.zip(new).is_some_and(|(old, new)| old.looks_like(new)) {
            return;
        }
        let name = InternedStr::from(name);
        let has = |node: Option<&NodeSummary>, digest| node.is_some_and(|node| node.has(digest));
        for (set_name, Derived { rule, trigger, .. }) in &mut self.derived {
            let concerns_rule = rule.as_mut().is_ok_and(|rule| rule.apply_change(old, new));
            let mut recorded =
                self.sets.get(set_name).into_iter().flat_map(|set| set.status.recorded_on(&name));
            if concerns_rule || recorded.any(|digest| has(old, digest) != has(new, digest)) {
                trigger.notify_one();
            }
        }
    }

    fn sets_changed(&mut self, change: Change<NodeSet>) {
        let (name, old) = match change {
            Change::None => return,
            Change::Relisted => return self.derive_all(),
            Change::Object { name, old } => (name, old),
        };
        match (old, self.sets.get(&name)) {
            (Some(old), Some(new))
                if old.spec == new.spec && old.metadata.uid == new.metadata.uid =>
            {
                self.wake(|set| set.metadata.name == name);
                // An entry that this set no longer records may be what another one conflicts on.
                if old.status.applied != new.status.applied {
                    self.wake(|set| {
                        set.status.conditions.iter().any(|ready| ready.is_true() == Some(false))
                    });
                }
            }
            // A spec that comes or goes can close or open a loop through the other sets.
            _ => {
                self.derive(&name);
                self.wake(|_| true);
            }
        }
    }

    fn derive_all(&mut self) {
        self.derived.retain(|name, _| self.sets.get(name).is_some());
        for name in self.sets.objects().keys().cloned().collect::<Vec<_>>() {
            self.derive(&name);
        }
        self.wake(|_| true);
    }

    fn derive(&mut self, name: &str) {
        let earlier = self.derived.remove(name);
        let Some(set) = self.sets.get(name) else { return };
        let rule = Spec::read(&set.spec).map(|spec| Rule::new(spec, self.nodes.objects().values()));
        let trigger = earlier.map(|earlier| earlier.trigger).unwrap_or_default();
        self.derived.insert(name.into(), Derived { rule, planned: None, trigger });
    }

    fn wake(&self, wanted: impl Fn(&NodeSet) -> bool) {
        for (name, derived) in &self.derived {
            if self.sets.get(name).is_some_and(&wanted) {
                derived.trigger.notify_one();
            }
        }
    }

    /// The set as it is stored, and what to do about it. `None` until the Nodes have been listed.
    pub fn plan(&mut self, name: &str, last_error: Option<&str>) -> Option<(NodeSet, Plan)> {
        if !self.nodes.is_listed() {
            return None;
        }
        let set = self.sets.get(name)?;
        let specs: Vec<&Spec> = self
            .derived
            .values()
            .filter_map(|derived| Some(&derived.rule.as_ref().ok()?.spec))
            .collect();
        let rule = match &self.derived.get(name)?.rule {
            Err(fault) => Err((NotReady::InvalidSpec, fault.clone())),
            Ok(rule) if feeds_itself(&rule.spec, &specs) => Err((
                NotReady::SelectsOwnOutput,
                "it selects on a label that it sets, directly or through other sets".into(),
            )),
            Ok(rule) => Ok(rule),
        };
        // A set that plans to drop an entry no longer shares it. Otherwise two sets that drop it at
        // the same time would each leave its removal to the other.
        let is_shared = |node: &InternedStr, digest: &EntryDigest| {
            let plans_to_keep = |other: &str| {
                let planned = self.derived.get(other).and_then(|derived| derived.planned.as_ref());
                planned.is_none_or(|next| next.records(node, digest))
            };
            let mut sets = self.sets.objects().iter();
            sets.any(|(other, set)| {
                other != name && set.status.records(node, digest) && plans_to_keep(other)
            })
        };
        let input = PlacementInput {
            set,
            rule,
            nodes: self.nodes.objects(),
            is_shared: &is_shared,
            last_error,
        };
        let plan = input.plan(Timestamp::now());
        self.derived.get_mut(name)?.planned =
            if plan.status == set.status { None } else { Some(plan.status.clone()) };
        Some((set.clone(), plan))
    }
}
