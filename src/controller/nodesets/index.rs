//! Finds the few sets that a Node or a label concerns, so that no change costs a look at every set.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
};

use crate::{
    model::nodeset::{EntryDigest, InternedStr},
    plan::placement::{rule::Rule, summary::NodeSummary},
};

/// The names of sets, by key.
pub struct SetsBy<K>(HashMap<K, BTreeSet<InternedStr>>);

impl<K> Default for SetsBy<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq> SetsBy<K> {
    pub fn get(&self, key: &K) -> impl Iterator<Item = &InternedStr> + use<'_, K> {
        self.0.get(key).into_iter().flatten()
    }

    pub fn insert(&mut self, key: K, set: &InternedStr) {
        self.0.entry(key).or_default().insert(set.clone());
    }

    pub fn remove(&mut self, key: &K, set: &InternedStr) {
        let Some(sets) = self.0.get_mut(key) else { return };
        sets.remove(set);
        if sets.is_empty() {
            self.0.remove(key);
        }
    }
}

#[derive(Default)]
pub struct Selectors {
    /// Under `None` are the sets that require no one label, and so may select any Node.
    by_required_label: SetsBy<Option<EntryDigest>>,
    by_key: SetsBy<String>,
}

impl Selectors {
    pub fn insert(&mut self, set: &InternedStr, rule: &Rule) {
        self.by_required_label.insert(rule.required_label.clone(), set);
        for key in rule.spec.selector.keys() {
            self.by_key.insert(key.to_owned(), set);
        }
    }

    pub fn remove(&mut self, set: &InternedStr, rule: &Rule) {
        self.by_required_label.remove(&rule.required_label, set);
        for key in rule.spec.selector.keys() {
            self.by_key.remove(&key.to_owned(), set);
        }
    }

    /// Every set that selects `node`, and some that do not.
    pub fn may_select(&self, node: &NodeSummary) -> impl Iterator<Item = &InternedStr> {
        let labels = node.digests().iter().cloned().map(Some).chain([None]);
        labels.flat_map(|label| self.by_required_label.get(&label))
    }

    /// The sets whose selectors look at a label that `rule` sets.
    pub fn selecting_output_of(&self, rule: &Rule) -> impl Iterator<Item = &InternedStr> {
        rule.spec.template.labels.keys().flat_map(|key| self.by_key.get(key))
    }
}
