//! The record, kept on the Node, of which entries hostlet set and may therefore remove.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::entry::Key;
use crate::model::node::Node;

pub const ANNOTATION: &str = "hostlet.dev/owned";
const FORMAT_VERSION: u32 = 1;

/// Where an entry comes from. When two sources give one key, the later variant wins.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// What any Node has, such as Ready and its capacity. A kubelet that takes the Node over needs
    /// these, so they are neither recorded nor removed.
    Core,
    /// hostlet's own defaults and conditions.
    Hostlet,
    Config,
}

impl Source {
    fn name(&self) -> String {
        match self {
            Self::Core => "core".into(),
            Self::Hostlet => "hostlet".into(),
            Self::Config => "config".into(),
        }
    }

    fn parse(name: &str) -> Self {
        match name {
            "hostlet" => Self::Hostlet,
            _ => Self::Config,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Record(pub BTreeMap<Key, Source>);

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    sources: BTreeMap<String, Vec<String>>,
}

impl Record {
    /// `None` if the Node has no record, or one that is damaged.
    pub fn read(node: &Node) -> Option<Self> {
        let stored: Stored =
            serde_json::from_str(node.metadata.annotations.get(ANNOTATION)?).ok()?;
        let entries = stored.sources.iter().flat_map(|(source, keys)| {
            keys.iter().filter_map(|key| Some((Key::parse(key)?, Source::parse(source))))
        });
        Some(Self(entries.collect()))
    }

    pub fn write(&self, node: &mut Node) {
        if self.0.is_empty() {
            node.metadata.annotations.remove(ANNOTATION);
            return;
        }
        let mut stored = Stored { version: FORMAT_VERSION, sources: BTreeMap::new() };
        for (key, source) in &self.0 {
            stored.sources.entry(source.name()).or_default().push(key.to_string());
        }
        node.metadata.annotations.insert(ANNOTATION.into(), serde_json::json!(stored).to_string());
    }
}
