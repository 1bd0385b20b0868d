//! Every Node and set as last seen. It rings a set's bell when there may be work for it.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use tokio::sync::Notify;

use crate::{
    cluster::watch::WatchEvent,
    model::{
        meta::Object,
        nodeset::{EntryDigest, InternedStr, NodeSet, SetStatus, Spec},
    },
    plan::placement::{
        Nodes, PlacementInput, Plan,
        rule::{Rule, feeds_itself},
        summary::NodeSummary,
    },
};

#[derive(Default)]
pub struct Cache {
    /// `None` until they have been listed: that is not the same as there being none.
    nodes: Option<Nodes>,
    /// By uid.
    sets: HashMap<String, CachedSet>,
}

struct CachedSet {
    set: NodeSet,
    rule: Result<Rule, String>,
    /// The last status that was planned, which may be on its way to the server.
    planned: Option<SetStatus>,
    trigger: Arc<Notify>,
}

fn rule(set: &NodeSet, nodes: Option<&Nodes>) -> Result<Rule, String> {
    Spec::read(&set.spec).map(|spec| Rule::new(spec, nodes.into_iter().flat_map(Nodes::values)))
}

impl Cache {
    pub fn triggers(&self) -> impl Iterator<Item = (&String, &Arc<Notify>)> {
        self.sets.iter().map(|(uid, cached)| (uid, &cached.trigger))
    }

    pub fn has_set(&self, uid: &str) -> bool {
        self.sets.contains_key(uid)
    }

    fn wake_all(&self) {
        self.triggers().for_each(|(_, trigger)| trigger.notify_one());
    }

    pub fn node(&self, name: &InternedStr) -> Option<&NodeSummary> {
        self.nodes.as_ref()?.get(name)
    }

    pub fn apply_node_event(&mut self, seen: WatchEvent<NodeSummary>) {
        let (node, deleted) = match seen {
            WatchEvent::Changed(node) => (node, false),
            WatchEvent::Deleted(node) => (node, true),
            WatchEvent::Listed(all) => {
                self.nodes = Some(all.into_iter().map(|node| (node.name.clone(), node)).collect());
                self.sets
                    .values_mut()
                    .for_each(|cached| cached.rule = rule(&cached.set, self.nodes.as_ref()));
                return self.wake_all();
            }
        };
        let Some(nodes) = &mut self.nodes else { return };
        let name = node.name.clone();
        let new = Some(&node).filter(|_| !deleted);
        match nodes.get(&name) {
            // The answer to a write of ours can overtake the watch.
            Some(old) if node.metadata().is_older_than(old.metadata()) => return,
            Some(old) if !deleted && old.looks_like(&node) => {}
            old => {
                for CachedSet { set, rule, trigger, .. } in self.sets.values_mut() {
                    let has = |node: Option<&NodeSummary>, digest| {
                        node.is_some_and(|node| node.has(digest))
                    };
                    let mut recorded = set.status.recorded_on(&name);
                    if rule.as_mut().is_ok_and(|rule| rule.notice(old, new))
                        || recorded.any(|digest| has(old, digest) != has(new, digest))
                    {
                        trigger.notify_one();
                    }
                }
            }
        }
        if deleted {
            nodes.remove(&name)
        } else {
            nodes.insert(name, node)
        };
    }

    pub fn apply_set_event(&mut self, seen: WatchEvent<NodeSet>) {
        match seen {
            WatchEvent::Changed(set) => self.update_set(set),
            WatchEvent::Deleted(set) => {
                self.sets.remove(&set.metadata.uid);
                self.wake_all();
            }
            WatchEvent::Listed(all) => {
                self.sets.retain(|uid, _| all.iter().any(|set| set.metadata.uid == *uid));
                all.into_iter().for_each(|set| self.update_set(set));
                self.wake_all();
            }
        }
    }

    /// Takes the answer to a write, unless the Node has gone meanwhile.
    pub fn node_written(&mut self, node: NodeSummary) {
        if self.node(&node.name).is_some() {
            self.apply_node_event(WatchEvent::Changed(node));
        }
    }

    /// Likewise for a set.
    pub fn set_written(&mut self, set: NodeSet) {
        if self.has_set(&set.metadata.uid) {
            self.update_set(set);
        }
    }

    fn update_set(&mut self, set: NodeSet) {
        match self.sets.get_mut(&set.metadata.uid) {
            Some(cached) if !cached.set.metadata.is_older_than(&set.metadata) => {}
            Some(cached) if cached.set.spec == set.spec => {
                let lets_go = cached.set.status.applied != set.status.applied;
                cached.set = set;
                cached.trigger.notify_one();
                // What it shared may now be another set's alone.
                let conflicted = |cached: &&CachedSet| {
                    cached.set.status.conditions.iter().any(|c| c.is_true() == Some(false))
                };
                self.sets
                    .values()
                    .filter(|cached| lets_go && conflicted(cached))
                    .for_each(|cached| cached.trigger.notify_one());
            }
            cached => {
                let trigger = cached.map(|cached| cached.trigger.clone()).unwrap_or_default();
                let rule = rule(&set, self.nodes.as_ref());
                self.sets.insert(
                    set.metadata.uid.clone(),
                    CachedSet { set, rule, planned: None, trigger },
                );
                // A new spec can close or open a loop through the others.
                self.wake_all();
            }
        }
    }

    /// The set as it is stored, and what to do about it.
    pub fn plan(&mut self, uid: &str, last_error: Option<&str>) -> Option<(NodeSet, Plan)> {
        let nodes = self.nodes.as_ref()?;
        let cached = self.sets.get(uid)?;
        let specs: Vec<&Spec> = self
            .sets
            .values()
            .filter_map(|cached| Some(&cached.rule.as_ref().ok()?.spec))
            .collect();
        let rule = match &cached.rule {
            Err(fault) => Err(("InvalidSpec", fault.clone())),
            Ok(rule) if feeds_itself(&rule.spec, &specs) => Err((
                "SelectsOwnOutput",
                "it selects on a label that it sets, directly or through other sets".into(),
            )),
            Ok(rule) => Ok(rule),
        };
        // A set that is letting go no longer counts, or two that let go together would both leave
        // it.
        let is_shared = |node: &InternedStr, digest: &EntryDigest| {
            let mut others =
                self.sets.iter().filter(|(other, _)| *other != uid).map(|(_, other)| other);
            others.any(|other| {
                other.set.status.records(node, digest)
                    && other.planned.as_ref().is_none_or(|next| next.records(node, digest))
            })
        };
        let plan =
            PlacementInput { set: &cached.set, rule, nodes, is_shared: &is_shared, last_error }
                .plan(Timestamp::now());
        let cached = self.sets.get_mut(uid)?;
        cached.planned = Some(&plan.status).filter(|status| **status != cached.set.status).cloned();
        Some((cached.set.clone(), plan))
    }
}
