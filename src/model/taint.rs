//! Taints as the API holds them.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// A Node has at most one taint for each key and effect.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    /// `timeAdded`, and whatever later versions add.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: &str) -> Self {
        Self { key: key.into(), value: value.into(), effect: effect.into(), rest: Map::new() }
    }

    /// What tells this taint from the Node's others: `key:Effect`.
    pub fn identity(&self) -> String {
        format!("{}:{}", self.key, self.effect)
    }
}

impl PartialEq for Taint {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, &self.value, &self.effect) == (&other.key, &other.value, &other.effect)
    }
}

/// The form that `kubectl taint` takes.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_str() {
            "" => f.write_str(&self.identity()),
            value => write!(f, "{}={value}:{}", self.key, self.effect),
        }
    }
}
