//! The parts of a Node that hostlet reads or writes.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    meta::{Metadata, Object},
    quantity::Quantity,
    taint::Taint,
};

/// A Node. Its JSON has `kind` and `apiVersion` only through [`Node::manifest`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: NodeSpec,
    #[serde(default)]
    pub status: NodeStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID", skip_serializing_if = "String::is_empty")]
    pub provider_id: String,
    #[serde(rename = "podCIDR", skip_serializing_if = "String::is_empty")]
    pub pod_cidr: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub capacity: BTreeMap<String, Quantity>,
    pub allocatable: BTreeMap<String, Quantity>,
    pub conditions: Vec<Condition>,
    pub addresses: Vec<Address>,
    pub daemon_endpoints: DaemonEndpoints,
    pub node_info: NodeInfo,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonEndpoints {
    pub kubelet_endpoint: Endpoint,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Endpoint {
    #[serde(rename = "Port")]
    pub port: i32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Address {
    pub r#type: String,
    pub address: String,
}

impl Address {
    pub fn internal(ip: IpAddr) -> Self {
        Self { r#type: "InternalIP".into(), address: ip.to_string() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    #[serde(rename = "machineID")]
    pub machine_id: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub kernel_version: String,
    pub os_image: String,
    pub container_runtime_version: String,
    pub kubelet_version: String,
    pub operating_system: String,
    pub architecture: String,
}

/// Equality is of what a condition says, not of when it was said.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    /// `True`, `False` or `Unknown` by convention. The API server does not check it.
    pub status: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "super::meta::lenient_time"
    )]
    pub last_heartbeat_time: Option<Timestamp>,
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "super::meta::lenient_time"
    )]
    pub last_transition_time: Option<Timestamp>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Condition {
    /// A `status` of `None` is Unknown.
    pub fn new(kind: &str, status: impl Into<Option<bool>>, reason: &str, message: &str) -> Self {
        let status = match status.into() {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        Self {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn is_true(&self) -> Option<bool> {
        match self.status.as_str() {
            "True" => Some(true),
            "False" => Some(false),
            _ => None,
        }
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        (&self.r#type, &self.status, &self.reason, &self.message)
            == (&other.r#type, &other.status, &other.reason, &other.message)
    }
}

impl Node {
    pub fn named(name: impl ToString) -> Self {
        Self { metadata: Metadata::named(name), ..Self::default() }
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind)
    }

    /// `None` if the condition is absent or Unknown.
    pub fn is_true(&self, kind: &str) -> Option<bool> {
        self.condition(kind)?.is_true()
    }

    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.status.addresses.iter().filter_map(|entry| entry.address.parse().ok())
    }

    /// The whole object, as a create sends it.
    pub fn manifest(&self) -> Value {
        serde_json::json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": self.metadata,
            "spec": self.spec,
            "status": self.status,
        })
    }
}

impl Object for Node {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}
