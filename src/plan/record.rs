//! The record, kept on the Node, of which entries hostlet set and may therefore remove.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use strum::{EnumDiscriminants, EnumString, IntoStaticStr};

use super::entry::Key;
use crate::model::{format::check_version, node::Node, problem::Problem};

pub const ANNOTATION: &str = "hostlet.dev/owned";
const FORMAT_VERSION: u32 = 1;

/// Where an entry comes from. Records store a variant's name in lower case, and then its value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, EnumDiscriminants)]
#[strum_discriminants(
    name(SourceKind),
    derive(EnumString, IntoStaticStr),
    strum(serialize_all = "lowercase")
)]
pub enum SourceId {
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

impl SourceId {
    /// The group of all label commands.
    pub const ANY_COMMAND: Self = Self::Command(String::new());

    /// When two sources give one key, the higher wins. Within a kind, the later name does.
    pub fn precedence(&self) -> (u8, &Self) {
        let rank = match self {
            Self::Core => 0,
            Self::Hostlet => 10,
            Self::Hardware(_) => 20,
            Self::File(_) => 30,
            Self::Command(_) => 40,
            Self::Kernel => 50,
            Self::Check(_) => 60,
            Self::Config => 70,
        };
        (rank, self)
    }

    /// The source whose report counts for this one, if this one has no report of its own.
    pub fn group(&self) -> Option<Self> {
        match self {
            Self::File(path) => path.parent().map(|folder| Self::File(folder.into())),
            Self::Command(_) => Some(Self::ANY_COMMAND),
            _ => None,
        }
    }

    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, name) = text.split_once(' ').unwrap_or((text, ""));
        Some(match kind.parse().ok()? {
            SourceKind::Core => Self::Core,
            SourceKind::Hostlet => Self::Hostlet,
            SourceKind::Hardware => Self::Hardware(name.into()),
            SourceKind::File => Self::File(name.into()),
            SourceKind::Command => Self::Command(name.into()),
            SourceKind::Kernel => Self::Kernel,
            SourceKind::Check => Self::Check(name.into()),
            SourceKind::Config => Self::Config,
        })
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(SourceKind::from(self).into())?;
        match self {
            Self::Hardware(name) | Self::Command(name) | Self::Check(name) => write!(f, " {name}"),
            Self::File(path) => write!(f, " {}", path.display()),
            Self::Core | Self::Hostlet | Self::Kernel | Self::Config => Ok(()),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Record(pub BTreeMap<Key, SourceId>);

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
        let mut record = Self::default();
        for (source, keys) in &stored.sources {
            // A later release may have more kinds of source. Their entries are still hostlet's.
            let source = SourceId::parse(source).unwrap_or(SourceId::Config);
            record.0.extend(keys.iter().filter_map(|key| Some((Key::parse(key)?, source.clone()))));
        }
        Some(record)
    }

    /// The problem, if a later release has written the Node's record in a format of its own.
    pub fn unreadable_format(node: &Node) -> Option<Problem> {
        let json = node.metadata.annotations.get(ANNOTATION)?;
        let what = format!("The annotation {ANNOTATION} of Node {}", node.metadata.name);
        check_version(json.as_bytes(), FORMAT_VERSION, &what).err()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_are_stored_as_format_1_has_them() {
        let stored = [
            "hostlet",
            "hardware cpu",
            "file /a b/c",
            "command role#0a",
            "kernel",
            "check Down",
            "config",
        ];
        let sources = stored.map(|text| SourceId::parse(text).unwrap());
        assert_eq!(sources.each_ref().map(SourceId::to_string), stored);
        assert!(sources.is_sorted_by_key(|source| source.precedence().0));
    }
}
