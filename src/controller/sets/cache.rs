//! Every Node and set as last seen. It rings a set's bell when there may be work for it.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use tokio::sync::Notify;

use crate::{
    cluster::watch::Seen,
    model::{
        meta::Object,
        nodeset::{Mark, NodeSet, SetStatus, Spec, Word},
    },
    plan::placement::{
        Nodes, Plan, Situation,
        rule::{Rule, feeds_itself},
        sketch::Sketch,
    },
};

#[derive(Default)]
pub struct Cache {
    /// `None` until they have been listed: that is not the same as there being none.
    nodes: Option<Nodes>,
    /// By uid.
    sets: HashMap<String, Known>,
}

struct Known {
    set: NodeSet,
    rule: Result<Rule, String>,
    /// The last status that was planned, which may be on its way to the server.
    planned: Option<SetStatus>,
    bell: Arc<Notify>,
}

fn rule(set: &NodeSet, nodes: Option<&Nodes>) -> Result<Rule, String> {
    Spec::read(&set.spec).map(|spec| Rule::new(spec, nodes.into_iter().flat_map(Nodes::values)))
}

impl Cache {
    pub fn bells(&self) -> impl Iterator<Item = (&String, &Arc<Notify>)> {
        self.sets.iter().map(|(uid, known)| (uid, &known.bell))
    }

    pub fn has_set(&self, uid: &str) -> bool {
        self.sets.contains_key(uid)
    }

    fn ring_all(&self) {
        self.bells().for_each(|(_, bell)| bell.notify_one());
    }

    pub fn node(&self, name: &Word) -> Option<&Sketch> {
        self.nodes.as_ref()?.get(name)
    }

    pub fn see_nodes(&mut self, seen: Seen<Sketch>) {
        let (node, deleted) = match seen {
            Seen::Changed(node) => (node, false),
            Seen::Deleted(node) => (node, true),
            Seen::All(all) => {
                self.nodes = Some(all.into_iter().map(|node| (node.name.clone(), node)).collect());
                self.sets
                    .values_mut()
                    .for_each(|known| known.rule = rule(&known.set, self.nodes.as_ref()));
                return self.ring_all();
            }
        };
        let Some(nodes) = &mut self.nodes else { return };
        let (name, new) = (node.name.clone(), Some(&node).filter(|_| !deleted));
        match nodes.get(&name) {
            // The answer to a write of ours can overtake the watch.
            Some(old) if node.metadata().is_older_than(old.metadata()) => return,
            Some(old) if !deleted && old.looks_like(&node) => {}
            old => {
                for Known { set, rule, bell, .. } in self.sets.values_mut() {
                    let has = |node: Option<&Sketch>, mark| node.is_some_and(|node| node.has(mark));
                    let mut recorded = set.status.recorded_on(&name);
                    if rule.as_mut().is_ok_and(|rule| rule.notice(old, new))
                        || recorded.any(|mark| has(old, mark) != has(new, mark))
                    {
                        bell.notify_one();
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

    pub fn see_sets(&mut self, seen: Seen<NodeSet>) {
        match seen {
            Seen::Changed(set) => self.see_set(set),
            Seen::Deleted(set) => {
                self.sets.remove(&set.metadata.uid);
                self.ring_all();
            }
            Seen::All(all) => {
                self.sets.retain(|uid, _| all.iter().any(|set| set.metadata.uid == *uid));
                all.into_iter().for_each(|set| self.see_set(set));
                self.ring_all();
            }
        }
    }

    /// Takes the answer to a write, unless the Node has gone meanwhile.
    pub fn node_written(&mut self, node: Sketch) {
        if self.node(&node.name).is_some() {
            self.see_nodes(Seen::Changed(node));
        }
    }

    /// Likewise for a set.
    pub fn set_written(&mut self, set: NodeSet) {
        if self.has_set(&set.metadata.uid) {
            self.see_set(set);
        }
    }

    fn see_set(&mut self, set: NodeSet) {
        match self.sets.get_mut(&set.metadata.uid) {
            Some(known) if !known.set.metadata.is_older_than(&set.metadata) => {}
            Some(known) if known.set.spec == set.spec => {
                let lets_go = known.set.status.applied != set.status.applied;
                known.set = set;
                known.bell.notify_one();
                // What it shared may now be another set's alone.
                let conflicted = |known: &&Known| {
                    known.set.status.conditions.iter().any(|c| c.holds() == Some(false))
                };
                self.sets
                    .values()
                    .filter(|known| lets_go && conflicted(known))
                    .for_each(|known| known.bell.notify_one());
            }
            known => {
                let bell = known.map(|known| known.bell.clone()).unwrap_or_default();
                let rule = rule(&set, self.nodes.as_ref());
                self.sets
                    .insert(set.metadata.uid.clone(), Known { set, rule, planned: None, bell });
                // A new spec can close or open a loop through the others.
                self.ring_all();
            }
        }
    }

    /// The set as it is stored, and what to do about it.
    pub fn plan(&mut self, uid: &str, trouble: Option<&str>) -> Option<(NodeSet, Plan)> {
        let (nodes, known) = (self.nodes.as_ref()?, self.sets.get(uid)?);
        let specs: Vec<&Spec> =
            self.sets.values().filter_map(|known| Some(&known.rule.as_ref().ok()?.spec)).collect();
        let rule = match &known.rule {
            Err(fault) => Err(("InvalidSpec", fault.clone())),
            Ok(rule) if feeds_itself(&rule.spec, &specs) => Err((
                "SelectsOwnOutput",
                "it selects on a label that it sets, directly or through other sets".into(),
            )),
            Ok(rule) => Ok(rule),
        };
        // A set that is letting go no longer counts, or two that let go together would both leave
        // it.
        let is_shared = |node: &Word, mark: &Mark| {
            let mut others =
                self.sets.iter().filter(|(other, _)| *other != uid).map(|(_, other)| other);
            others.any(|other| {
                other.set.status.records(node, mark)
                    && other.planned.as_ref().is_none_or(|next| next.records(node, mark))
            })
        };
        let plan = Situation { set: &known.set, rule, nodes, is_shared: &is_shared, trouble }
            .plan(Timestamp::now());
        let known = self.sets.get_mut(uid)?;
        known.planned = Some(&plan.status).filter(|status| **status != known.set.status).cloned();
        Some((known.set.clone(), plan))
    }
}
