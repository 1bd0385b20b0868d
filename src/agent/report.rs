//! The agent's account of itself, for `hostlet status` and `systemctl status`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::survey::Survey;
use crate::{
    cluster::Credential,
    model::{VERSION, declared::Mode, lease, names::NodeName, node::Condition, problem::Problem},
    runtime::{configuration::Configuration, systemd, vitals::Monitor},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub name: NodeName,
    pub mode: Mode,
    pub version: String,
    /// The main file of its configuration, if there is one.
    pub config: Option<std::path::PathBuf>,
    pub server: Option<String>,
    pub identity: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub port: Option<u16>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    #[serde(flatten)]
    pub about: About,
    pub registered: bool,
    /// Registered, heartbeating, with everything applied and nothing wrong.
    pub current: bool,
    pub heartbeat_age_seconds: Option<u64>,
    pub problems: Vec<Problem>,
    /// A failing check is the host's trouble, not the agent's, and leaves it current.
    pub checks: Vec<Condition>,
}

impl About {
    pub(super) fn new(name: &NodeName, configuration: &Configuration) -> Self {
        let (server, identity, addresses, port) = Default::default();
        Self {
            name: name.clone(),
            mode: configuration.settings.node.mode,
            config: configuration.file(),
            version: VERSION.into(),
            server,
            identity,
            addresses,
            port,
        }
    }

    pub(super) fn updated(&self, credential: &Credential, survey: &Survey, port: u16) -> Self {
        Self {
            server: Some(credential.server.to_string()),
            identity: Some(credential.to_string()),
            addresses: survey.addresses().to_vec(),
            port: (port != 0).then_some(port),
            ..self.clone()
        }
    }
}

impl Report {
    pub(super) fn now(monitor: &Monitor, about: About) -> Self {
        let vitals = monitor.vitals.borrow().clone();
        let problems = monitor.board.problems();
        let registered = vitals.node.is_some();
        let age = vitals.heartbeat_age();
        let alive = about.mode == Mode::Companion || age.is_some_and(|age| age < lease::DURATION);
        let current = registered && alive && vitals.caught_up && problems.is_empty();
        Self {
            about,
            registered,
            current,
            heartbeat_age_seconds: age.map(|age| age.as_secs()),
            problems,
            checks: vitals.checks.into_values().collect(),
        }
    }

    pub fn headline(&self) -> String {
        let name = &self.about.name;
        match (self.registered, &self.about.server) {
            (true, Some(server)) => format!("Registered as Node {name} with {server}"),
            _ if self.problems.is_empty() => format!("Registering Node {name}"),
            _ => "Not registered".to_owned(),
        }
    }
}

/// Never returns.
pub(super) async fn keep_status_line(monitor: Monitor, mut about: watch::Receiver<About>) {
    let mut board = monitor.board.subscribe();
    let mut vitals = monitor.vitals.subscribe();
    loop {
        let report = Report::now(&monitor, about.borrow_and_update().clone());
        let trouble = report.problems.first().map(|problem| format!(". {problem}"));
        systemd::status(&(report.headline() + &trouble.unwrap_or_default()));
        tokio::select! {
            _ = board.changed() => {}
            Ok(()) = about.changed() => {}
            _ = vitals.wait_for(|vitals| vitals.node.is_some() != report.registered) => {}
        }
    }
}
