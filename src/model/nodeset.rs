//! NodeSet, which keeps labels, annotations and taints on some number of Nodes.

use std::collections::{BTreeMap, BTreeSet};

use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use super::{
    meta::{Metadata, Object},
    names::{LabelValue, QualifiedName, is_under},
    node::Condition,
    selector::Selector,
    taint::{self, Taint},
};

pub const FINALIZER: &str = "hostlet.dev/cleanup";
/// Of each list and map in a spec. The CRD says the same.
const MAX_ITEMS: usize = 64;

/// Text that thousands of Nodes and sets have in common, stored once.
pub type InternedStr = ArcIntern<String>;

#[derive(Debug, Clone, Default, Deserialize)]
pub struct NodeSet {
    pub metadata: Metadata,
    /// Read by [`Spec::read`], so that one bad object does not spoil a list.
    #[serde(default)]
    pub spec: serde_json::Value,
    #[serde(default)]
    pub status: SetStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub selector: Selector,
    pub conditions: Vec<Condition>,
    /// `None` is every Node that qualifies.
    pub replicas: Option<usize>,
    pub template: Template,
    /// Confirms a NoExecute taint on more than a few Nodes that run pods.
    pub evict_pods: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Template {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetStatus {
    pub observed_generation: i64,
    pub replicas: usize,
    pub members: BTreeSet<InternedStr>,
    /// All that the set may remove. An entry is written here before it is written on a Node.
    pub applied: Vec<Applied>,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Applied {
    pub entries: BTreeSet<EntryDigest>,
    pub nodes: BTreeSet<InternedStr>,
}

/// One label, annotation, taint or condition, in short.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct EntryDigest {
    /// Such as `label example.com/rack`.
    pub key: InternedStr,
    pub value: InternedStr,
}

impl SetStatus {
    /// The entries that are recorded for `node`.
    pub fn recorded_on(&self, node: &InternedStr) -> impl Iterator<Item = &EntryDigest> {
        self.applied
            .iter()
            .filter(|applied| applied.nodes.contains(node))
            .flat_map(|applied| &applied.entries)
    }

    pub fn records(&self, node: &InternedStr, digest: &EntryDigest) -> bool {
        self.applied
            .iter()
            .any(|applied| applied.entries.contains(digest) && applied.nodes.contains(node))
    }
}

impl Object for NodeSet {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Spec {
    /// The error names the field at fault.
    pub fn read(spec: &serde_json::Value) -> Result<Self, String> {
        if spec["selector"].is_null() || spec["template"].is_null() {
            return Err(
                "selector and template are required; an empty selector matches every Node".into()
            );
        }
        let spec = Self::deserialize(spec).map_err(|error| error.to_string())?;
        let Self {
            selector, conditions, template: Template { labels, annotations, taints }, ..
        } = &spec;
        let is_pair = |key: &str, value: &str| {
            key.parse::<QualifiedName>().is_ok() && value.parse::<LabelValue>().is_ok()
        };
        let is_free = |key: &str, value: &str| is_pair(key, value) && !is_under(key, "hostlet.dev");
        let sizes = [
            selector.keys().count(),
            conditions.len(),
            labels.len(),
            annotations.len(),
            taints.len(),
        ];
        let rules = [
            (sizes.iter().all(|&size| size <= MAX_ITEMS), "a list or map has over 64 entries"),
            (
                selector.match_labels.iter().all(|(key, value)| is_pair(key, value)),
                "selector.matchLabels has an invalid key or value",
            ),
            (
                selector.match_expressions.iter().all(|requirement| requirement.is_valid()),
                "selector.matchExpressions has an invalid requirement",
            ),
            (
                conditions.iter().all(|c| {
                    !c.r#type.is_empty()
                        && ["True", "False", "Unknown"].contains(&c.status.as_str())
                }),
                "conditions need a type, and a status of \"True\", \"False\" or \"Unknown\"",
            ),
            (
                labels.iter().all(|(key, value)| is_free(key, value)),
                "template.labels has an invalid key or value, or a hostlet.dev key",
            ),
            (
                annotations.keys().all(|key| is_free(key, "")),
                "template.annotations has an invalid key, or a hostlet.dev key",
            ),
            (
                taint::validate(taints).is_ok()
                    && taints.iter().all(|taint| is_free(&taint.key, "")),
                "template.taints has an invalid or repeated taint",
            ),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(spec), |(_, fault)| Err(fault.into()))
    }
}
