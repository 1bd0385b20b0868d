//! How the agent is doing, as `hostlet status`, `/healthz` and the metrics show it.

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    declared::Mode, lease, names::NodeName, node::Condition, problem::Problem,
    text::abbreviate_list,
};

/// A view of the agent's state. Nothing that the agent decides depends on it.
#[derive(Debug, Clone, Default)]
pub struct AgentStatus {
    /// With its age and whether it is current left for [`Self::report`] to fill in.
    pub report: StatusReport,
    /// Whether the last sync covered the newest configuration and facts.
    pub synced: bool,
    pub last_heartbeat: Option<Instant>,
    pub syncs: ResultCounter,
    pub reloads: ResultCounter,
    pub serving_expiry: Option<Timestamp>,
}

/// What `hostlet status --json` prints.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReport {
    /// `None` while the host has only a placeholder for a name.
    pub name: Option<NodeName>,
    pub mode: Mode,
    pub version: String,
    /// The main file of its configuration, if there is one.
    pub config: Option<PathBuf>,
    pub server: Option<String>,
    pub identity: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub port: Option<u16>,
    pub registered: bool,
    /// Registered, heartbeating, with everything applied and nothing wrong.
    pub current: bool,
    pub heartbeat_age_seconds: Option<u64>,
    pub problems: Vec<Problem>,
    /// A failing check is the host's trouble, not the agent's, and leaves it current.
    pub checks: Arc<[Condition]>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ResultCounter {
    pub succeeded: u64,
    pub failed: u64,
}

impl ResultCounter {
    pub fn count(&mut self, success: bool) {
        if success {
            self.succeeded += 1;
        } else {
            self.failed += 1;
        }
    }
}

impl AgentStatus {
    pub fn heartbeat_age(&self, now: Instant) -> Option<Duration> {
        self.last_heartbeat.map(|at| now - at)
    }

    pub fn report(&self, now: Instant) -> StatusReport {
        let report = self.report.clone();
        let age = self.heartbeat_age(now);
        let alive = report.mode == Mode::Companion || age.is_some_and(|age| age < lease::DURATION);
        StatusReport {
            current: report.registered && alive && self.synced && report.problems.is_empty(),
            heartbeat_age_seconds: age.map(|age| age.as_secs()),
            ..report
        }
    }
}

impl StatusReport {
    pub fn headline(&self) -> String {
        match (&self.name, &self.server) {
            (Some(name), Some(server)) if self.registered => {
                format!("Registered as Node {name} with {server}")
            }
            (Some(name), _) if self.problems.is_empty() => format!("Registering Node {name}"),
            _ => "Not registered".to_owned(),
        }
    }

    /// For `systemctl status`: the headline, the checks that do not pass, and the first problem.
    pub fn one_line(&self) -> String {
        let mut parts = vec![self.headline()];
        for (word, status) in [("FAILING", Some(true)), ("UNKNOWN", None)] {
            let checks = self.checks.iter().filter(|check| check.is_true() == status);
            let names = abbreviate_list(checks.map(|check| &check.r#type));
            if !names.is_empty() {
                parts.push(format!("{word}: {names}"));
            }
        }
        parts.extend(self.problems.first().map(Problem::to_string));
        parts.join(". ")
    }
}
