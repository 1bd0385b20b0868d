//! What an operator says about a Node.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    check::{Schedule, Target},
    names::{LabelValue, NodeName, QualifiedName},
    quantity::Quantity,
    taint::Taint,
};

/// From the configuration, from the label files together, and from each label command.
pub const MAX_LABELS: usize = 2000;

pub type Labels = BTreeMap<QualifiedName, LabelValue>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// hostlet creates the Node and keeps it alive.
    #[default]
    Owner,
    /// A kubelet does that, and hostlet adds to its Node.
    Companion,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Declared {
    pub labels: Labels,
    pub annotations: BTreeMap<QualifiedName, String>,
    pub taints: Vec<Taint>,
    /// Set when the Node is created, and then left for others to remove.
    pub registration_taints: Vec<Taint>,
    pub resources: BTreeMap<QualifiedName, Quantity>,
    pub provider_id: ProviderId,
}

/// What to put in `spec.providerID`, which Kubernetes lets be set only once.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum ProviderId {
    /// `hostlet://NAME`, on a Node of hostlet's own that has none yet.
    #[default]
    Default,
    None,
    Given(String),
}

/// A machine that cannot run the agent, and that the controller registers.
#[derive(Debug, Clone, PartialEq)]
pub struct AgentlessHost {
    pub name: NodeName,
    pub address: IpAddr,
    pub probe: Target,
    pub schedule: Schedule,
    pub declared: Arc<Declared>,
}

/// One entry of `node.addresses`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AddressRule {
    /// Advertised even if no interface has it, as behind one-to-one NAT.
    Exact(IpAddr),
    Subnet(IpNet),
    Interface(String),
}

impl std::fmt::Display for AddressRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exact(ip) => ip.fmt(f),
            Self::Subnet(subnet) => subnet.fmt(f),
            Self::Interface(name) => name.fmt(f),
        }
    }
}
