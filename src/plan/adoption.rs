//! Whether this process may write to a Node that already exists.
//!
//! The holder is named in one annotation on the Node, and claimed under the Node's
//! resourceVersion. The Lease only shows whether the holder is alive.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use super::{
    conditions::{READY, RUNNING},
    keys::{AGENTLESS_LABEL, CONTROLLER_HOLDER, HOLDER_ANNOTATION, HOST_LABEL, VERSION_MARK},
};
use crate::model::{
    declared::Mode,
    facts::System,
    lease::{self, Lease},
    node::Node,
    problem::{Problem, Reason},
    text::{abbreviate_list, one_line},
};

/// This process, as far as it can be told from another.
pub struct ProcessIdentity<'a> {
    /// Differs between any two processes.
    pub holder: &'a str,
    pub system: &'a System,
    /// Every address that the host has or advertises.
    pub addresses: &'a [IpAddr],
    /// The boot id under which the state folder last saw this Node registered.
    pub last_boot_id: Option<&'a str>,
}

/// What this process has learned about who holds its Node.
#[derive(Debug, Default)]
pub struct Claim {
    state: OwnershipState,
    /// The holder that this process took over from. If it returns, it was alive.
    displaced: Option<String>,
    staleness: StalenessTimer,
    /// The revision at which the Node last named this process.
    held_at: Option<u64>,
    has_held: bool,
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
enum OwnershipState {
    #[default]
    Starting,
    Holding,
    Waiting,
}

impl Claim {
    /// `Ok` if this process may write to `node`.
    /// `renewing` is whether this process wrote the Lease within the last [`lease::DURATION`].
    pub fn may_write(
        &mut self,
        me: &ProcessIdentity,
        node: &Node,
        renewing: bool,
    ) -> Result<(), Problem> {
        let holder = holder(node);
        if !is_hostlets(node) {
            self.state = OwnershipState::Waiting;
            return Err(foreign(node));
        }
        let unclaimed = holder.is_none() && node.status.node_info.kubelet_version.is_empty();
        // The server was restored from a backup, which names an earlier run of ours.
        let rolled_back =
            node.metadata.revision().is_some_and(|revision| Some(revision) < self.held_at)
                && is_this_hosts(node, me.system);
        let mine = unclaimed
            || rolled_back
            || is_agentless(node)
            || holder == Some(me.holder)
            || match self.state {
                OwnershipState::Starting => is_predecessor(me, node),
                // While we renew, no rival can have waited out our Lease. So this one has mistaken us
                // for its own earlier run, and yields when we take the Node back. If it is the holder
                // that we displaced, the mistake was ours, and we yield.
                OwnershipState::Holding => {
                    holder.is_none() || (renewing && holder != self.displaced.as_deref())
                }
                // The address that shows the Node to be this host's may arrive after the first look.
                OwnershipState::Waiting => {
                    self.staleness.has_lasted(lease::DURATION)
                        || !self.has_held && is_same_machine_and_place(me, node)
                }
            };
        if !mine {
            self.state = OwnershipState::Waiting;
            return Err(taken(node));
        }
        if self.state != OwnershipState::Holding && holder != Some(me.holder) {
            self.displaced = holder.map(str::to_owned);
        }
        Ok(())
    }

    /// The Node now names this process.
    pub fn confirmed(&mut self, node: &Node) {
        self.held_at = node.metadata.revision();
        self.has_held = true;
        self.state = OwnershipState::Holding;
        self.staleness = StalenessTimer::default();
    }

    pub fn is_waiting(&self) -> bool {
        self.state == OwnershipState::Waiting
    }

    /// Notes a successful read of the Node and its Lease.
    pub fn observed(&mut self, node: &Node, lease: Option<&Lease>, now: Instant) {
        let version = lease.map(|lease| lease.metadata.resource_version.as_str());
        self.staleness.observe(format!("{:?} {version:?}", holder(node)), now);
    }

    /// A read failed. After an outage every Lease looks old, so the count starts again.
    pub fn read_failed(&mut self) {
        self.staleness = StalenessTimer::default();
    }
}

/// How long an unbroken run of reads has shown the same sign of life.
#[derive(Debug, Default)]
pub struct StalenessTimer {
    sign: String,
    span: Option<(Instant, Instant)>,
}

impl StalenessTimer {
    /// A longer gap between reads may have hidden an outage.
    const MAX_GAP: Duration = Duration::from_secs(15);

    pub fn observe(&mut self, sign: String, now: Instant) {
        let since = match self.span {
            Some((since, last)) if sign == self.sign && now - last <= Self::MAX_GAP => since,
            _ => now,
        };
        *self = Self { sign, span: Some((since, now)) };
    }

    pub fn has_lasted(&self, length: Duration) -> bool {
        self.span.is_some_and(|(since, last)| last - since >= length)
    }
}

pub fn holder(node: &Node) -> Option<&str> {
    node.metadata.annotations.get(HOLDER_ANNOTATION).map(String::as_str)
}

/// Whether hostlet owns the Node, or an administrator made it for hostlet to take.
pub fn is_hostlets(node: &Node) -> bool {
    match node.status.node_info.kubelet_version.as_str() {
        "" => node.metadata.labels.contains_key(HOST_LABEL),
        version => version.contains(VERSION_MARK),
    }
}

/// Whether the Node was last held by this host, before a restart or a reboot.
///
/// A clone has the same machine id, and perhaps a copy of the state folder, but while its twin is
/// alive it has neither a stopped Node nor the twin's address.
fn is_predecessor(me: &ProcessIdentity, node: &Node) -> bool {
    let has_stopped = node.is_true(RUNNING) == Some(false);
    has_stopped && node.status.node_info.machine_id == me.system.machine_id
        || is_same_machine_and_place(me, node)
}

fn is_same_machine_and_place(me: &ProcessIdentity, node: &Node) -> bool {
    let info = &node.status.node_info;
    let same_place = node.ips().next().is_none_or(|ip| me.addresses.contains(&ip));
    let our_boot = info.boot_id == me.system.boot_id || me.last_boot_id == Some(&info.boot_id);
    info.machine_id == me.system.machine_id && same_place && our_boot
}

/// Whether the controller made this Node, and no agent has taken it since.
pub fn is_agentless(node: &Node) -> bool {
    node.metadata.labels.contains_key(AGENTLESS_LABEL)
        && is_hostlets(node)
        && holder(node).is_none_or(|holder| holder == CONTROLLER_HOLDER)
}

/// Whether the Node is one that hostlet registered from this machine.
pub fn is_this_hosts(node: &Node, system: &System) -> bool {
    is_hostlets(node) && node.status.node_info.machine_id == system.machine_id
}

/// Whether a host is using the name. The controller only keeps it for one that has no agent yet.
pub fn is_live(node: &Node) -> bool {
    node.is_true(READY) == Some(true) && !is_agentless(node)
}

/// A bootstrap token gets a certificate for any name, so the joining host itself must check
/// that the name is free.
pub fn obstacle_to_joining(node: &Node, mode: Mode, system: &System) -> Option<Problem> {
    if mode == Mode::Companion || !is_live(node) || is_this_hosts(node, system) {
        return None;
    }
    if !is_hostlets(node) {
        return Some(foreign(node));
    }
    let cause = format!("Node {} is live, at {}", node.metadata.name, abbreviate_list(node.ips()));
    let remedy = "Set node.name. If that host is gone, try again once its Node is not Ready.";
    Some(Problem::new(Reason::NameTaken, cause, remedy))
}

fn taken(node: &Node) -> Problem {
    let info = &node.status.node_info;
    let cause = format!(
        "Node {} is held by another hostlet, {} at {} (machine id {}, boot id {})",
        node.metadata.name,
        one_line(holder(node).unwrap_or("unnamed"), 100),
        abbreviate_list(node.ips()),
        one_line(&info.machine_id, 64),
        one_line(&info.boot_id, 64),
    );
    let remedy = "Give one of the two hosts its own node.name. This one writes nothing, and takes \
                  over only if the other is silent for 40 s.";
    Problem::new(Reason::NameTaken, cause, remedy)
}

fn foreign(node: &Node) -> Problem {
    let name = &node.metadata.name;
    match node.status.node_info.kubelet_version.as_str() {
        "" => Problem::new(
            Reason::NodeNotOurs,
            format!("Node {name} exists, and hostlet did not create it"),
            format!("To hand it to this host, run: kubectl label node {name} {HOST_LABEL}=true"),
        ),
        version => Problem::new(
            Reason::KubeletNode,
            format!("Node {name} belongs to a kubelet ({})", one_line(version, 64)),
            format!(
                "To run beside it, set node.mode = \"companion\". If it is on another host, set \
                 node.name. If it is gone for good, run: kubectl delete node {name}"
            ),
        ),
    }
}

#[cfg(test)]
mod tests;
