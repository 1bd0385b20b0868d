//! The record, kept on the Node, of which entries hostlet set and may therefore remove.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
};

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
    Hardware(String),
    /// A file in a `features.d` folder, or the folder itself.
    File(PathBuf),
    Command(String),
    /// The kernel's log.
    Kernel,
    Check(String),
    Config,
}

/// Records store this form.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Core => f.write_str("core"),
            Self::Hostlet => f.write_str("hostlet"),
            Self::Hardware(name) => write!(f, "hardware {name}"),
            Self::File(path) => write!(f, "file {}", path.display()),
            Self::Command(name) => write!(f, "command {name}"),
            Self::Kernel => f.write_str("kernel"),
            Self::Check(name) => write!(f, "check {name}"),
            Self::Config => f.write_str("config"),
        }
    }
}

impl Source {
    fn parse(text: &str) -> Self {
        match text.split_once(' ').unwrap_or((text, "")) {
            ("hostlet", _) => Self::Hostlet,
            ("hardware", name) => Self::Hardware(name.into()),
            ("file", path) => Self::File(path.into()),
            ("command", name) => Self::Command(name.into()),
            ("kernel", _) => Self::Kernel,
            ("check", name) => Self::Check(name.into()),
            _ => Self::Config,
        }
    }

    /// Stands for every label command.
    pub const ANY_COMMAND: Self = Self::Command(String::new());

    /// Whether `sources` has this one, or one that stands for it.
    pub fn is_among(&self, sources: &BTreeSet<Self>) -> bool {
        let wider = match self {
            Self::File(path) => path.parent().map(|folder| Self::File(folder.into())),
            Self::Command(_) => Some(Self::ANY_COMMAND),
            _ => None,
        };
        sources.contains(self) || wider.is_some_and(|wider| sources.contains(&wider))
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
            stored.sources.entry(source.to_string()).or_default().push(key.to_string());
        }
        node.metadata.annotations.insert(ANNOTATION.into(), serde_json::json!(stored).to_string());
    }
}
