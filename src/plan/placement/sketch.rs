//! A Node in the little memory that placement needs of it, and the patches made from that.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    model::{
        meta::{Metadata, Object},
        node::Node,
        nodeset::{Mark, Word},
        taint::Taint,
    },
    plan::{
        conditions::READY,
        entry::{Entry, Key},
    },
};

/// A longer annotation is known by its digest.
const MAX_VALUE: usize = 64;

#[derive(Debug, Clone, Deserialize)]
#[serde(from = "Node")]
pub struct Sketch {
    pub name: Word,
    /// Without its labels and annotations.
    metadata: Metadata,
    /// In order.
    marks: Box<[Mark]>,
    taints: Vec<Taint>,
    /// When it stopped being Ready, if it has.
    pub lost_at: Option<Timestamp>,
}

/// What one set would change on one Node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Edit {
    pub node: Word,
    pub remove: Vec<Mark>,
    pub add: Vec<Entry>,
}

/// `entry` must be a label, an annotation, a taint or a condition.
pub fn mark(entry: &Entry) -> Mark {
    let value = match entry {
        Entry::Label(_, value) | Entry::Annotation(_, value) => value.as_str(),
        Entry::Taint(taint) => &taint.value,
        Entry::Condition(condition) => &condition.status,
        _ => "",
    };
    let digest = || {
        format!(
            "sha256:{}",
            hex::encode(ring::digest::digest(&ring::digest::SHA256, value.as_bytes()))
        )
    };
    Mark {
        key: entry.key().to_string().into(),
        value: if value.len() > MAX_VALUE { digest().into() } else { Word::from_ref(value) },
    }
}

impl From<Node> for Sketch {
    fn from(node: Node) -> Self {
        let lost = node.condition(READY).filter(|ready| ready.holds() != Some(true));
        let lost_at = lost.map(|ready| ready.last_transition_time.unwrap_or_default());
        let Node { mut metadata, spec, status } = node;
        let labels = std::mem::take(&mut metadata.labels)
            .into_iter()
            .map(|(key, value)| Entry::Label(key, value));
        let annotations = std::mem::take(&mut metadata.annotations)
            .into_iter()
            .map(|(key, value)| Entry::Annotation(key, value));
        let others = spec
            .taints
            .iter()
            .cloned()
            .map(Entry::Taint)
            .chain(status.conditions.into_iter().map(Entry::Condition));
        let mut marks: Box<[Mark]> =
            labels.chain(annotations).chain(others).map(|entry| mark(&entry)).collect();
        marks.sort();
        Self { name: Word::from_ref(&metadata.name), metadata, marks, taints: spec.taints, lost_at }
    }
}

impl Object for Sketch {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Sketch {
    /// `key` is that of a [`Mark`].
    pub fn get(&self, key: &str) -> Option<&Mark> {
        self.marks
            .binary_search_by(|mark| mark.key.as_str().cmp(key))
            .ok()
            .map(|index| &self.marks[index])
    }

    pub fn has(&self, mark: &Mark) -> bool {
        self.get(&mark.key) == Some(mark)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.get(&Key::Label(key.into()).to_string()).map(|mark| mark.value.as_str())
    }

    /// Whether no set could tell the two apart.
    pub fn looks_like(&self, other: &Self) -> bool {
        (&self.marks, self.lost_at, &self.metadata.uid)
            == (&other.marks, other.lost_at, &other.metadata.uid)
    }

    /// A merge patch for as much of `edit` as still applies. It never displaces another's value.
    pub fn patch(&self, edit: &Edit) -> Option<Value> {
        let removed: Vec<&Mark> = edit.remove.iter().filter(|mark| self.has(mark)).collect();
        let is_free = |entry: &&Entry| {
            self.get(&entry.key().to_string()).is_none_or(|there| removed.contains(&there))
        };
        let added = edit.add.iter().filter(is_free).map(|entry| (entry.key(), Some(entry)));
        let changes: BTreeMap<Key, _> = removed
            .iter()
            .filter_map(|mark| Some((Key::parse(&mark.key)?, None)))
            .chain(added)
            .collect();
        let (mut patch, mut taints) = (
            json!({"metadata": {"resourceVersion": self.metadata.resource_version}}),
            self.taints.clone(),
        );
        for (key, entry) in &changes {
            let value = match entry {
                Some(Entry::Label(_, value) | Entry::Annotation(_, value)) => json!(value),
                _ => Value::Null,
            };
            match key {
                Key::Label(key) => patch["metadata"]["labels"][key] = value,
                Key::Annotation(key) => patch["metadata"]["annotations"][key] = value,
                Key::Taint(identity) => {
                    taints.retain(|taint| taint.identity() != *identity);
                    if let Some(Entry::Taint(taint)) = entry {
                        taints.push(taint.clone());
                    }
                    patch["spec"]["taints"] = json!(taints);
                }
                _ => {}
            }
        }
        (!changes.is_empty()).then_some(patch)
    }
}
