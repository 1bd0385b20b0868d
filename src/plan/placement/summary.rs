//! A Node in the little memory that placement needs of it, and the patches made from that.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{
        meta::{Metadata, Object},
        node::Node,
        nodeset::{EntryDigest, InternedStr},
        taint::Taint,
    },
    plan::{
        conditions::READY,
        entry::{Entry, Key},
        write,
    },
};

/// A longer annotation is known by its digest.
const MAX_VALUE: usize = 64;
/// Stands for a value that is being replaced or removed. No template has it, so it always differs.
const PLACEHOLDER: &str = "\0";

#[derive(Debug, Clone, Deserialize)]
#[serde(from = "Node")]
pub struct NodeSummary {
    pub name: InternedStr,
    /// Without its labels and annotations.
    metadata: Metadata,
    /// In order.
    digests: Box<[EntryDigest]>,
    taints: Vec<Taint>,
    /// When it stopped being Ready, if it has.
    pub lost_at: Option<Timestamp>,
    /// False only for a Node that says that it has room for none, as a hostlet's does.
    pub runs_pods: bool,
}

/// What one set would change on one Node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Edit {
    pub node: InternedStr,
    pub remove: Vec<EntryDigest>,
    pub add: Vec<Entry>,
}

/// `entry` must be a label, an annotation, a taint or a condition.
pub fn digest(entry: &Entry) -> EntryDigest {
    let value = match entry {
        Entry::Label(_, value) | Entry::Annotation(_, value) => value.as_str(),
        Entry::Taint(taint) => &taint.value,
        Entry::Condition(condition) => &condition.status,
        _ => "",
    };
    let hashed = || {
        format!(
            "sha256:{}",
            hex::encode(ring::digest::digest(&ring::digest::SHA256, value.as_bytes()))
        )
    };
    EntryDigest {
        key: entry.key().to_string().into(),
        value: if value.len() > MAX_VALUE { hashed().into() } else { InternedStr::from_ref(value) },
    }
}

impl From<Node> for NodeSummary {
    fn from(node: Node) -> Self {
        let lost = node.condition(READY).filter(|ready| ready.is_true() != Some(true));
        let lost_at = lost.map(|ready| ready.last_transition_time.unwrap_or_default());
        let runs_pods =
            node.status.allocatable.get("pods").is_none_or(|pods| pods.in_thousandths() != Some(0));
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
        let mut digests: Box<[EntryDigest]> =
            labels.chain(annotations).chain(others).map(|entry| digest(&entry)).collect();
        digests.sort();
        Self {
            name: InternedStr::from_ref(&metadata.name),
            metadata,
            digests,
            taints: spec.taints,
            lost_at,
            runs_pods,
        }
    }
}

impl Object for NodeSummary {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl NodeSummary {
    pub fn digests(&self) -> &[EntryDigest] {
        &self.digests
    }

    /// `key` is that of an [`EntryDigest`].
    pub fn get(&self, key: &str) -> Option<&EntryDigest> {
        self.digests
            .binary_search_by(|digest| digest.key.as_str().cmp(key))
            .ok()
            .map(|index| &self.digests[index])
    }

    pub fn has(&self, digest: &EntryDigest) -> bool {
        self.get(&digest.key) == Some(digest)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.get(&Key::Label(key.into()).to_string()).map(|digest| digest.value.as_str())
    }

    /// Whether no set could tell the two apart.
    pub fn looks_like(&self, other: &Self) -> bool {
        self.digests == other.digests
            && self.lost_at == other.lost_at
            && self.runs_pods == other.runs_pods
            && self.metadata.uid == other.metadata.uid
    }

    /// A merge patch for as much of `edit` as still applies. It never displaces another's value.
    pub fn patch(&self, edit: &Edit) -> Option<Value> {
        let removed: Vec<&EntryDigest> =
            edit.remove.iter().filter(|digest| self.has(digest)).collect();
        let is_free = |entry: &&Entry| {
            self.get(&entry.key().to_string()).is_none_or(|there| removed.contains(&there))
        };
        let added: Vec<&Entry> = edit.add.iter().filter(is_free).collect();
        if removed.is_empty() && added.is_empty() {
            return None;
        }

        // The part of the Node that the edit touches. The values of what goes do not matter.
        let mut before = Node { metadata: self.metadata.clone(), ..Node::default() };
        before.spec.taints.clone_from(&self.taints);
        let mut after = before.clone();
        for key in removed.iter().filter_map(|digest| Key::parse(&digest.key)) {
            key.remove_from(&mut after);
            match key {
                Key::Label(key) => before.metadata.labels.insert(key, PLACEHOLDER.into()),
                Key::Annotation(key) => before.metadata.annotations.insert(key, PLACEHOLDER.into()),
                _ => None,
            };
        }
        for entry in added {
            entry.set_on(&mut after, Timestamp::UNIX_EPOCH);
        }
        Some(write::patch(&before, &after))
    }
}
