//! Taints as the API holds them.

use std::{collections::HashSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::names::{LabelValue, QualifiedName};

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

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum TaintError {
    #[error("{0}")]
    Key(String),
    #[error("{0}")]
    Value(String),
    #[error("must be NoSchedule, PreferNoSchedule or NoExecute")]
    Effect,
    #[error("taints must be unique by key and effect")]
    Repeated,
}

impl TaintError {
    pub fn field(&self) -> &'static str {
        match self {
            Self::Key(_) => "taints.key",
            Self::Value(_) => "taints.value",
            Self::Effect => "taints.effect",
            Self::Repeated => "taints",
        }
    }
}

/// Kubernetes' rules for the taints of one Node.
pub fn validate(taints: &[Taint]) -> Result<(), TaintError> {
    let mut seen = HashSet::new();
    for Taint { key, value, effect, .. } in taints {
        key.parse::<QualifiedName>().map_err(|why| TaintError::Key(format!("{key:?} {why}")))?;
        value.parse::<LabelValue>().map_err(|why| TaintError::Value(format!("{value:?} {why}")))?;
        if !EFFECTS.contains(&effect.as_str()) {
            return Err(TaintError::Effect);
        }
        if !seen.insert((key, effect)) {
            return Err(TaintError::Repeated);
        }
    }
    Ok(())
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
