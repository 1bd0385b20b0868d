//! How the agent is doing: what its loops report, and `status`, `/healthz` and metrics show.

use std::{collections::BTreeMap, time::Duration};

use tokio::{sync::watch, time::Instant};

use super::{board::Board, systemd::Watchdog};
use crate::model::{meta::Reference, node::Condition};

#[derive(Debug, Clone, Default)]
pub struct Vitals {
    /// The Node, while it exists and is ours to write.
    pub node: Option<Reference>,
    /// Whether the last sync covered the newest configuration and facts.
    pub caught_up: bool,
    pub last_heartbeat: Option<Instant>,
    pub syncs: Tally,
    pub reloads: Tally,
    pub serving_expiry: Option<jiff::Timestamp>,
    /// The conditions of checks and of the kernel's log, by type.
    pub checks: BTreeMap<String, Condition>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub succeeded: u64,
    pub failed: u64,
}

impl Tally {
    pub fn count(&mut self, success: bool) {
        *(if success { &mut self.succeeded } else { &mut self.failed }) += 1;
    }
}

impl Vitals {
    pub fn heartbeat_age(&self) -> Option<Duration> {
        self.last_heartbeat.map(|at| at.elapsed())
    }
}

/// Where a service's loops report. Clones share everything.
#[derive(Debug, Clone, Default)]
pub struct Monitor {
    pub board: Board,
    pub watchdog: Watchdog,
    pub vitals: watch::Sender<Vitals>,
}
