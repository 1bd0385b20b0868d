//! An authenticated caller.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const NODES_GROUP: &str = "system:nodes";
/// The key in `extra` for when the caller's certificate starts. The registry revokes by that time.
pub const NOT_BEFORE: &str = "hostlet.dev/certificate-not-before";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    pub groups: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
}

impl User {
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }

    pub fn authenticated(name: &str, groups: &[String]) -> Self {
        let groups = groups.iter().cloned().chain(["system:authenticated".into()]).collect();
        Self { username: name.into(), groups, ..Self::default() }
    }
}
