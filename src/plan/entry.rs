//! A Node seen as a set of entries, each of which can be compared, set and removed by itself.

use std::fmt;

use jiff::Timestamp;

use crate::model::{
    declared::Labels,
    meta::whole_seconds,
    node::{Address, Condition, Node, NodeInfo},
    quantity::Quantity,
    taint::Taint,
};

/// Names one entry.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Label(String),
    Annotation(String),
    /// Holds [`Taint::identity`].
    Taint(String),
    ProviderId,
    Resource(String),
    Condition(String),
    Addresses,
    Info,
    Port,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Label(String, String),
    Annotation(String, String),
    Taint(Taint),
    ProviderId(String),
    Resource { name: String, capacity: Quantity, allocatable: Quantity },
    Condition(Condition),
    Addresses(Vec<Address>),
    Info(Box<NodeInfo>),
    Port(u16),
}

/// Where a write goes. Each silently drops the fields of the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Main,
    Status,
}

impl Key {
    pub fn part(&self) -> Part {
        match self {
            Self::Label(_) | Self::Annotation(_) | Self::Taint(_) | Self::ProviderId => Part::Main,
            _ => Part::Status,
        }
    }

    pub fn is_on(&self, node: &Node) -> bool {
        match self {
            Self::Label(key) => node.metadata.labels.contains_key(key),
            Self::Annotation(key) => node.metadata.annotations.contains_key(key),
            Self::Taint(id) => node.spec.taints.iter().any(|taint| taint.identity() == *id),
            Self::Resource(name) => {
                node.status.capacity.contains_key(name)
                    || node.status.allocatable.contains_key(name)
            }
            Self::Condition(kind) => node.condition(kind).is_some(),
            Self::ProviderId | Self::Addresses | Self::Info | Self::Port => true,
        }
    }

    pub fn remove_from(&self, node: &mut Node) {
        match self {
            Self::Label(key) => drop(node.metadata.labels.remove(key)),
            Self::Annotation(key) => drop(node.metadata.annotations.remove(key)),
            Self::Taint(id) => node.spec.taints.retain(|taint| taint.identity() != *id),
            Self::Resource(name) => {
                node.status.capacity.remove(name);
                node.status.allocatable.remove(name);
            }
            Self::Condition(kind) => node.status.conditions.retain(|c| c.r#type != *kind),
            // Every Node has these, so they are set but never removed.
            Self::ProviderId | Self::Addresses | Self::Info | Self::Port => {}
        }
    }

    /// Reads what `Display` writes, for the kinds of entry that can be removed.
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, name) = text.split_once(' ')?;
        let key = match kind {
            "label" => Self::Label,
            "annotation" => Self::Annotation,
            "taint" => Self::Taint,
            "resource" => Self::Resource,
            "condition" => Self::Condition,
            _ => return None,
        };
        Some(key(name.to_owned()))
    }
}

/// Ownership records store this form.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(key) => write!(f, "label {key}"),
            Self::Annotation(key) => write!(f, "annotation {key}"),
            Self::Taint(identity) => write!(f, "taint {identity}"),
            Self::Resource(name) => write!(f, "resource {name}"),
            Self::Condition(kind) => write!(f, "condition {kind}"),
            Self::ProviderId => f.write_str("providerID"),
            Self::Addresses => f.write_str("addresses"),
            Self::Info => f.write_str("nodeInfo"),
            Self::Port => f.write_str("port"),
        }
    }
}

impl Entry {
    pub fn label(key: impl ToString, value: impl ToString) -> Self {
        Self::Label(key.to_string(), value.to_string())
    }

    pub fn labels(labels: &Labels) -> impl Iterator<Item = Self> {
        labels.iter().map(|(key, value)| Self::label(key, value))
    }

    pub fn annotation(key: impl ToString, value: impl ToString) -> Self {
        Self::Annotation(key.to_string(), value.to_string())
    }

    /// A resource that is all allocatable.
    pub fn resource(name: impl ToString, amount: Quantity) -> Self {
        Self::Resource { name: name.to_string(), capacity: amount.clone(), allocatable: amount }
    }

    pub fn key(&self) -> Key {
        match self {
            Self::Label(key, _) => Key::Label(key.clone()),
            Self::Annotation(key, _) => Key::Annotation(key.clone()),
            Self::Taint(taint) => Key::Taint(taint.identity()),
            Self::ProviderId(_) => Key::ProviderId,
            Self::Resource { name, .. } => Key::Resource(name.clone()),
            Self::Condition(condition) => Key::Condition(condition.r#type.clone()),
            Self::Addresses(_) => Key::Addresses,
            Self::Info(_) => Key::Info,
            Self::Port(_) => Key::Port,
        }
    }

    /// Whether `node` has this entry with this value.
    pub fn is_on(&self, node: &Node) -> bool {
        let Node { metadata, spec, status } = node;
        match self {
            Self::Label(key, value) => metadata.labels.get(key) == Some(value),
            Self::Annotation(key, value) => metadata.annotations.get(key) == Some(value),
            Self::Taint(taint) => spec.taints.contains(taint),
            Self::ProviderId(id) => spec.provider_id == *id,
            Self::Resource { name, capacity, allocatable } => {
                status.capacity.get(name) == Some(capacity)
                    && status.allocatable.get(name) == Some(allocatable)
            }
            Self::Condition(condition) => node.condition(&condition.r#type) == Some(condition),
            Self::Addresses(addresses) => status.addresses == *addresses,
            Self::Info(info) => status.node_info == **info,
            Self::Port(port) => status.daemon_endpoints.kubelet_endpoint.port == i32::from(*port),
        }
    }

    pub fn set_on(&self, node: &mut Node, now: Timestamp) {
        let Node { metadata, spec, status } = node;
        match self.clone() {
            Self::Label(key, value) => drop(metadata.labels.insert(key, value)),
            Self::Annotation(key, value) => drop(metadata.annotations.insert(key, value)),
            Self::Taint(taint) => {
                spec.taints.retain(|other| other.identity() != taint.identity());
                spec.taints.push(taint);
            }
            Self::ProviderId(id) => spec.provider_id = id,
            Self::Resource { name, capacity, allocatable } => {
                status.capacity.insert(name.clone(), capacity);
                status.allocatable.insert(name, allocatable);
            }
            Self::Condition(condition) => set_condition(&mut status.conditions, condition, now),
            Self::Addresses(addresses) => status.addresses = addresses,
            Self::Info(info) => status.node_info = *info,
            Self::Port(port) => status.daemon_endpoints.kubelet_endpoint.port = port.into(),
        }
    }
}

/// Puts `condition` in `conditions`, keeping the transition time unless its status changed.
pub fn set_condition(conditions: &mut Vec<Condition>, mut condition: Condition, now: Timestamp) {
    let now = Some(whole_seconds(now));
    condition.last_heartbeat_time = now;
    condition.last_transition_time = now;
    match conditions.iter_mut().find(|old| old.r#type == condition.r#type) {
        Some(old) => {
            if old.status == condition.status {
                condition.last_transition_time = old.last_transition_time.or(now);
            }
            *old = condition;
        }
        None => conditions.push(condition),
    }
}
