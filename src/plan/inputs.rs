//! Everything that a Node is made from.

use std::{net::IpAddr, sync::Arc};

use super::{
    conditions::Pressure,
    entry::Entry,
    record::SourceId,
    report::{Report, Reports},
};
use crate::model::{
    check::Outcome, declared::Declared, facts::System, names::NodeName, node::Node,
    problem::Problem, token::KeyHash, uptime::Uptime,
};

/// What the configuration and the host say.
#[derive(Debug, Clone, PartialEq)]
pub struct Inputs {
    pub name: NodeName,
    pub role: Role,
    pub declared: Arc<Declared>,
    pub reports: Vec<Arc<Reports>>,
    /// What is configured and could not be applied, for HostletSynced.
    pub unapplied: Vec<Problem>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Role {
    /// The agent creates the Node and keeps it alive.
    Owner(Arc<Host>),
    /// The agent adds to a kubelet's Node.
    Companion,
    /// The controller keeps the Node of a host that has no agent. `probe` is `None` at first.
    Agentless { address: IpAddr, probe: Option<Outcome> },
}

/// What an owner knows about its host.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Host {
    pub system: System,
    /// Its CPUs, memory, disk and huge pages, as resources.
    pub capacity: Vec<Entry>,
    /// Every address that the host has.
    pub present_addresses: Vec<IpAddr>,
    /// Those to advertise. `None` if the interfaces could not be read.
    pub addresses: Option<Vec<IpAddr>>,
    pub pressure: Pressure,
    pub endpoint: Advertised,
    /// The boot id under which the state folder last saw this Node registered.
    pub last_boot_id: Option<String>,
    /// Whether a Node that is deleted while the agent runs is created again.
    pub recreate: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Advertised {
    /// 0 if there is no endpoint.
    pub port: u16,
    pub key: Option<KeyHash>,
}

/// What the reconciler has learned from the API server. `render` has learned none of it.
#[derive(Debug, Clone, Default)]
pub struct Observed<'a> {
    pub node: Option<&'a Node>,
    /// The API server's `gitVersion`.
    pub server_version: &'a str,
    /// Names this process on the Node.
    pub holder: Option<&'a str>,
    /// What the server has refused to write.
    pub refusal: Option<Problem>,
    /// See [`super::report::last_alive`].
    pub last_alive: Option<Uptime>,
    /// Whether this is the last write before a clean stop.
    pub stopping: bool,
}

impl Inputs {
    pub fn reports(&self) -> impl Iterator<Item = (&SourceId, &Report)> {
        self.reports.iter().flat_map(|reports| reports.iter())
    }

    pub fn differ_outside_reports(&self, other: &Self) -> bool {
        (&self.role, &self.declared, &self.unapplied)
            != (&other.role, &other.declared, &other.unapplied)
    }
}

impl Role {
    pub fn host(&self) -> Option<&Host> {
        match self {
            Self::Owner(host) => Some(host),
            _ => None,
        }
    }

    pub fn is_agentless(&self) -> bool {
        matches!(self, Self::Agentless { .. })
    }

    /// Whether the Node's Lease is ours to renew now.
    pub fn renews_lease(&self) -> bool {
        matches!(self, Self::Owner(_) | Self::Agentless { probe: Some(Outcome::Pass), .. })
    }
}
