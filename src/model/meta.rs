//! What all API objects have in common.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    #[serde(skip_serializing)]
    pub generation: i64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<Reference>,
}

impl Metadata {
    pub fn named(name: impl ToString) -> Self {
        Self { name: name.to_string(), ..Self::default() }
    }

    /// The resourceVersion as a number. It rises with each write, unless etcd is restored.
    pub fn revision(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }

    /// A reference to this object, which is of `kind` in the core API group.
    pub fn reference(&self, kind: &str) -> Reference {
        Reference {
            api_version: "v1".into(),
            kind: kind.into(),
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            uid: self.uid.clone(),
        }
    }
}

/// Points at another object: the owner of a Lease, or the subject of an Event.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub uid: String,
}

pub trait Object {
    fn metadata(&self) -> &Metadata;
}

/// Any object, where its metadata is enough.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Partial {
    pub metadata: Metadata,
}

impl Object for Partial {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

#[derive(Debug, Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct List<T> {
    pub metadata: ListMetadata,
    #[serde(deserialize_with = "null_as_default")]
    pub items: Vec<T>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMetadata {
    pub resource_version: String,
    pub r#continue: String,
}

/// Go writes an empty list as `null`.
pub fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// `time` as the API stores it, in whole seconds.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// A time that a node may have written. One past year 9999 in UTC must not make its Node, and with
/// that every list of Nodes, unreadable.
pub fn lenient_time<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|text| text.parse().ok()))
}
