//! A NodeSet's spec, with the Nodes that it matches kept up to date one change at a time.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::summary::{NodeSummary, digest};
use crate::{
    model::nodeset::{EntryDigest, InternedStr, Spec},
    plan::entry::Entry,
};

/// Nodes that lose Ready within this time have lost it at once.
const AT_ONCE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug)]
pub struct Rule {
    pub spec: Spec,
    pub template: BTreeMap<EntryDigest, Entry>,
    /// One label that every candidate has, if the selector names any. It rules most Nodes out cheaply.
    pub required_label: Option<EntryDigest>,
    conditions: Vec<EntryDigest>,
    /// How many Nodes the selector matches, and when those of them that are not Ready lost that.
    candidates: usize,
    lost: BTreeMap<InternedStr, Timestamp>,
    /// The candidates that meet the conditions too.
    pub qualified: BTreeSet<InternedStr>,
}

impl Rule {
    pub fn new<'a>(spec: Spec, nodes: impl Iterator<Item = &'a NodeSummary>) -> Self {
        let labels = spec.template.labels.iter().map(|(key, value)| Entry::label(key, value));
        let annotations =
            spec.template.annotations.iter().map(|(key, value)| Entry::annotation(key, value));
        let entries =
            labels.chain(annotations).chain(spec.template.taints.iter().cloned().map(Entry::Taint));
        let mut rule = Self {
            template: entries.map(|entry| (digest(&entry), entry)).collect(),
            conditions: spec
                .conditions
                .iter()
                .map(|condition| digest(&Entry::Condition(condition.clone())))
                .collect(),
            required_label: spec
                .selector
                .match_labels
                .first_key_value()
                .map(|(key, value)| digest(&Entry::label(key, value))),
            candidates: 0,
            lost: BTreeMap::new(),
            qualified: BTreeSet::new(),
            spec,
        };
        for node in nodes {
            rule.apply_change(None, Some(node));
        }
        rule
    }

    pub fn selects(&self, node: &NodeSummary) -> bool {
        self.required_label.as_ref().is_none_or(|label| node.has(label))
            && self.spec.selector.matches(|key| node.label(key))
    }

    fn qualifies(&self, candidate: &NodeSummary) -> bool {
        self.conditions.iter().all(|condition| candidate.has(condition))
    }

    /// Takes in a change to one Node. Returns whether the set may have to act on it.
    pub fn apply_change(&mut self, old: Option<&NodeSummary>, new: Option<&NodeSummary>) -> bool {
        let old = old.filter(|node| self.selects(node));
        let new = new.filter(|node| self.selects(node));
        if let Some(old) = old {
            self.candidates -= 1;
            self.lost.remove(&old.name);
            self.qualified.remove(&old.name);
        }
        if let Some(new) = new {
            self.candidates += 1;
            self.lost.extend(new.lost_at.map(|at| (new.name.clone(), at)));
            if self.qualifies(new) {
                self.qualified.insert(new.name.clone());
            }
        }
        let Some((old, new)) = old.zip(new) else { return old.or(new).is_some() };
        self.qualifies(old) != self.qualifies(new)
            || self.spec.replicas.is_some() && old.lost_at != new.lost_at
            || old.runs_pods != new.runs_pods
            || self.template.keys().any(|digest| old.get(&digest.key) != new.get(&digest.key))
    }

    /// Why a set with `replicas` must replace no member: so many of its Nodes were lost together
    /// that the fault is more likely in the network than in them.
    pub fn outage(&self) -> Option<String> {
        let least = 3.max(self.candidates * 55 / 100 + 1);
        if self.spec.replicas.is_none() || self.lost.len() < least {
            return None;
        }
        let mut times: Vec<Timestamp> = self.lost.values().copied().collect();
        times.sort();
        let at_once =
            times.windows(least).any(|run| run[least - 1].duration_since(run[0]) <= AT_ONCE);
        if !at_once {
            return None;
        }
        Some(format!(
            "{} of {} candidates lost Ready at once, so no member is replaced",
            times.len(),
            self.candidates
        ))
    }
}

/// Whether following `next` from `first` leads back to it.
pub fn reaches_itself<'a, T: Ord, I: Iterator<Item = &'a T>>(
    first: &'a T,
    next: impl Fn(&'a T) -> I,
) -> bool {
    let mut reached = BTreeSet::new();
    let mut pending = vec![first];
    while let Some(from) = pending.pop() {
        pending.extend(next(from).filter(|to| reached.insert(*to)));
    }
    reached.contains(first)
}
