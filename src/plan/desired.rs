//! A Node as it should be: its entries, each with the source that gives it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    entry::{Entry, Key},
    record::SourceId,
};
use crate::model::{
    declared::{Declared, ProviderId},
    names::NodeName,
    taint::Taint,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Desired {
    pub name: NodeName,
    pub entries: BTreeMap<Key, (Entry, SourceId)>,
    /// Set only when the Node is created.
    pub registration_taints: Vec<Taint>,
    /// For each source that reports, whether what it set before stays because it is unread.
    pub unread: BTreeMap<SourceId, bool>,
    /// To be removed although the record does not list them.
    pub obsolete: BTreeSet<Key>,
}

impl Desired {
    pub fn empty(name: NodeName) -> Self {
        Self {
            name,
            entries: BTreeMap::new(),
            registration_taints: Vec::new(),
            unread: BTreeMap::new(),
            obsolete: BTreeSet::new(),
        }
    }

    /// Only what the operator declared.
    pub fn declared(name: NodeName, declared: &Declared) -> Self {
        let mut desired = Self::empty(name);
        desired.registration_taints = declared.registration_taints.clone();
        let labels = Entry::labels(&declared.labels);
        let annotations = declared.annotations.iter().map(|(k, v)| Entry::annotation(k, v));
        let taints = declared.taints.iter().cloned().map(Entry::Taint);
        let resources = declared.resources.iter().map(|(k, v)| Entry::resource(k, v.clone()));
        desired.add(&SourceId::Config, labels.chain(annotations).chain(taints).chain(resources));
        if let ProviderId::Given(id) = &declared.provider_id {
            desired.add(&SourceId::Core, [Entry::ProviderId(id.clone())]);
        }
        desired
    }

    /// Adds each of `entries`, unless a source of higher precedence has given its key.
    pub fn add(&mut self, source: &SourceId, entries: impl IntoIterator<Item = Entry>) {
        for entry in entries {
            let key = entry.key();
            let outranks =
                |(_, earlier): &(Entry, SourceId)| earlier.precedence() <= source.precedence();
            if self.entries.get(&key).is_none_or(outranks) {
                self.entries.insert(key, (entry, source.clone()));
            }
        }
    }

    pub fn is_unread(&self, source: &SourceId) -> bool {
        let unread = self.unread.get(source).or_else(|| self.unread.get(&source.group()?));
        unread == Some(&true)
    }
}
