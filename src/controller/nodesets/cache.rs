//! Every Node and NodeSet as last seen. It wakes a set's reconciler when there may be work for it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use tokio::sync::Notify;

use super::index::{Selectors, SetsBy};
use crate::{
    cluster::{
        store::{Change, Store},
        watch::WatchEvent,
    },
    model::nodeset::{EntryDigest, InternedStr, NodeSet, SetStatus, Spec},
    plan::placement::{
        NotReady, PlacementInput, Plan,
        rule::{Rule, reaches_itself},
        summary::NodeSummary,
    },
};

#[derive(Default)]
pub struct Cache {
    nodes: Store<NodeSummary>,
    sets: Store<NodeSet>,
    /// By the set's name.
    derived: HashMap<InternedStr, Derived>,
    selectors: Selectors,
    /// By the name of each Node on which they record an entry.
    sets_by_node: SetsBy<InternedStr>,
}

/// What is worked out from a set.
struct Derived {
    rule: Result<Rule, String>,
    /// The last status that was planned, which may be on its way to the server.
    planned: Option<SetStatus>,
    trigger: Arc<Notify>,
}

impl Cache {
    /// What wakes the reconciler of a set, if that exists.
    pub fn trigger(&self, name: &str) -> Option<Arc<Notify>> {
        Some(self.derived.get(&InternedStr::from_ref(name))?.trigger.clone())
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
            Change::Object { name, old } => (InternedStr::from(name), old),
        };
        let old = old.as_ref();
        let new = self.nodes.get(&name);
        if old.zip(new).is_some_and(|(old, new)| old.looks_like(new)) {
            return;
        }

        let versions = old.into_iter().chain(new);
        let selecting: BTreeSet<_> =
            versions.flat_map(|node| self.selectors.may_select(node)).collect();
        for set in selecting {
            if let Some(Derived { rule: Ok(rule), trigger, .. }) = self.derived.get_mut(set)
                && rule.apply_change(old, new)
            {
                trigger.notify_one();
            }
        }

        let has = |node: Option<&NodeSummary>, digest| node.is_some_and(|node| node.has(digest));
        for set in self.sets_by_node.get(&name) {
            let mut recorded =
                self.sets.get(set).into_iter().flat_map(|set| set.status.recorded_on(&name));
            if recorded.any(|digest| has(old, digest) != has(new, digest)) {
                self.wake(set);
            }
        }
    }

    fn sets_changed(&mut self, change: Change<NodeSet>) {
        let (name, old) = match change {
            Change::None => return,
            Change::Relisted => return self.derive_all(),
            Change::Object { name, old } => (InternedStr::from(name), old),
        };
        let new = self.sets.get(&name);
        let has_same_spec = old
            .as_ref()
            .zip(new)
            .is_some_and(|(old, new)| old.spec == new.spec && old.metadata.uid == new.metadata.uid);
        if !has_same_spec {
            let was_selected = self.output_is_selected(&name);
            self.derive(&name);
            // Only a set whose labels are selected on can close or open a loop.
            if was_selected || self.output_is_selected(&name) {
                self.wake_all();
            }
        }
        self.record_changed(&name, old.as_ref());
        self.wake(&name);
    }

    /// An entry that a set no longer records may be what another set conflicts on.
    fn record_changed(&mut self, name: &InternedStr, old: Option<&NodeSet>) {
        let old = old.map(|set| &set.status.applied[..]).unwrap_or_default();
        let new = self.sets.get(name).map(|set| &set.status.applied[..]).unwrap_or_default();
        if old == new {
            return;
        }
        for node in old.iter().flat_map(|applied| &applied.nodes) {
            self.sets_by_node.remove(node, name);
        }
        for node in new.iter().flat_map(|applied| &applied.nodes) {
            self.sets_by_node.insert(node.clone(), name);
        }
        for before in old {
            let still = new.iter().find(|after| after.entries.is_superset(&before.entries));
            let released = before
                .nodes
                .iter()
                .filter(|node| still.is_none_or(|after| !after.nodes.contains(*node)));
            for node in released.filter_map(|node| self.nodes.get(node)) {
                self.selectors
                    .may_select(node)
                    .filter(|set| !self.is_ready(set))
                    .for_each(|set| self.wake(set));
            }
        }
    }

    fn derive_all(&mut self) {
        let listed = self.sets.objects().keys().map(InternedStr::from_ref);
        let names: BTreeSet<InternedStr> = listed.chain(self.derived.keys().cloned()).collect();
        self.sets_by_node = SetsBy::default();
        for name in names {
            self.derive(&name);
            self.record_changed(&name, None);
        }
        self.wake_all();
    }

    fn derive(&mut self, name: &InternedStr) {
        let earlier = self.derived.remove(name);
        if let Some(Derived { rule: Ok(rule), .. }) = &earlier {
            self.selectors.remove(name, rule);
        }
        let Some(set) = self.sets.get(name) else { return };
        let rule = Spec::read(&set.spec).map(|spec| Rule::new(spec, self.nodes.objects().values()));
        if let Ok(rule) = &rule {
            self.selectors.insert(name, rule);
        }
        let trigger = earlier.map(|earlier| earlier.trigger).unwrap_or_default();
        self.derived.insert(name.clone(), Derived { rule, planned: None, trigger });
    }

    fn is_ready(&self, name: &InternedStr) -> bool {
        let mut conditions = self.sets.get(name).into_iter().flat_map(|set| &set.status.conditions);
        conditions.any(|ready| ready.is_true() == Some(true))
    }

    /// The sets that select on a label which this one sets.
    fn selecting_output_of(
        &self,
        name: &InternedStr,
    ) -> impl Iterator<Item = &InternedStr> + use<'_> {
        let rule = self.derived.get(name).and_then(|derived| derived.rule.as_ref().ok());
        rule.into_iter().flat_map(|rule| self.selectors.selecting_output_of(rule))
    }

    fn output_is_selected(&self, name: &InternedStr) -> bool {
        self.selecting_output_of(name).next().is_some()
    }

    fn wake(&self, name: &InternedStr) {
        if let Some(derived) = self.derived.get(name) {
            derived.trigger.notify_one();
        }
    }

    fn wake_all(&self) {
        self.derived.values().for_each(|derived| derived.trigger.notify_one());
    }

    /// A set that plans to drop an entry no longer shares it. Otherwise two sets that drop it at the
    /// same time would each leave its removal to the other.
    fn keeps(&self, set: &InternedStr, node: &InternedStr, digest: &EntryDigest) -> bool {
        let planned = self.derived.get(set).and_then(|derived| derived.planned.as_ref());
        self.sets.get(set).is_some_and(|set| set.status.records(node, digest))
            && planned.is_none_or(|next| next.records(node, digest))
    }

    /// The set as it is stored, and what to do about it. `None` until the Nodes have been listed.
    pub fn plan(&mut self, name: &str, last_error: Option<&str>) -> Option<(NodeSet, Plan)> {
        if !self.nodes.is_listed() {
            return None;
        }
        let set = self.sets.get(name)?;
        let name = &InternedStr::from_ref(name);
        let rule = match &self.derived.get(name)?.rule {
            Err(fault) => Err((NotReady::InvalidSpec, fault.clone())),
            Ok(_) if reaches_itself(name, |set| self.selecting_output_of(set)) => Err((
                NotReady::SelectsOwnOutput,
                "it selects on a label that it sets, directly or through other sets".into(),
            )),
            Ok(rule) => Ok(rule),
        };
        let is_shared = |node: &InternedStr, digest: &EntryDigest| {
            self.sets_by_node
                .get(node)
                .any(|other| other != name && self.keeps(other, node, digest))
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
