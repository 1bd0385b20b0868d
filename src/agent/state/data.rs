//! The agent's whole state, and the views of it.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, sync::Arc};

use super::{
    messages::CredentialRequest,
    requests::{Requests, Urgency},
    session::SessionState,
};
use crate::{
    agent::{
        host::HostSnapshot, registration::StoredRegistration, renewal::Renewal,
        successes::Successes,
    },
    cluster::credential_watcher,
    config::AgentConfig,
    model::{
        VERSION,
        event::Event,
        names::NodeName,
        node::Condition,
        problem::Problem,
        status::{AgentStatus, ResultCounter, StatusReport},
    },
    plan::{record::SourceId, report::Reports},
    runtime::{
        problems::{Problems, SlotId},
        systemd::Phase,
    },
};

/// Whose problem it is. `status` lists problems in this order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Configuration,
    HostName,
    Credential,
    Host,
    Address,
    Source(SourceId),
    Task(SlotId),
}

#[derive(Debug)]
pub enum Session {
    None,
    Running(Box<SessionState>),
    Stopping,
}

#[derive(Debug)]
pub struct AgentState {
    pub phase: Phase,
    pub(super) config: Arc<AgentConfig>,
    pub(super) config_file: Option<PathBuf>,
    /// `None` until the host has been read, and has a real name.
    pub(super) name: Option<NodeName>,
    /// As the last run of the agent left it.
    pub(super) stored: Option<StoredRegistration>,
    pub(super) credential: credential_watcher::Update,
    pub(super) host: Option<HostSnapshot>,
    /// The addresses that were last logged.
    pub(super) advertised: Vec<IpAddr>,
    pub(super) reports: Vec<Arc<Reports>>,
    pub(super) checks: Arc<[Condition]>,
    pub(super) successes: Successes,
    pub(super) session: Session,
    pub(super) problems: Problems<Subject>,
    /// The kernel's Events that wait for a Node to be about, by reason.
    pub(super) unsent_events: BTreeMap<String, (Event, u32)>,

    pub(super) requests: Requests,
    /// The last one that was sent. `None` has the files read again.
    pub(super) credential_request: Option<CredentialRequest>,
    /// Whether the host, the sources and the endpoint are due to be read again.
    pub(super) refresh: Option<Urgency>,
    pub(super) renewal: Option<Renewal>,
    /// Whether a source's entries have changed since the last goal.
    pub(super) entries_changed: bool,
    /// Whether a check or a label command has had a result since the last goal.
    pub(super) has_new_results: bool,
    /// The outcome of the reload that an operator is waiting for.
    pub(super) unanswered_reload: Option<Result<(), Problem>>,

    pub(super) resyncs: u64,
    pub(super) syncs: ResultCounter,
    pub(super) reloads: ResultCounter,
}

impl AgentState {
    pub fn new(
        config: Arc<AgentConfig>,
        config_file: Option<PathBuf>,
        stored: Option<StoredRegistration>,
        successes: Successes,
    ) -> Self {
        Self {
            phase: Phase::Starting,
            config,
            config_file,
            name: None,
            stored,
            credential: credential_watcher::Update::default(),
            host: None,
            advertised: Vec::new(),
            reports: Vec::new(),
            checks: Arc::default(),
            successes,
            session: Session::None,
            problems: Problems::default(),
            unsent_events: BTreeMap::new(),
            requests: Requests::default(),
            credential_request: None,
            refresh: Some(Urgency::Awaited),
            renewal: None,
            entries_changed: false,
            has_new_results: false,
            unanswered_reload: None,
            resyncs: 0,
            syncs: ResultCounter::default(),
            reloads: ResultCounter::default(),
        }
    }

    pub(super) fn running_session(&self) -> Option<&SessionState> {
        match &self.session {
            Session::Running(session) => Some(session),
            Session::None | Session::Stopping => None,
        }
    }

    pub(super) fn is_registered(&self) -> bool {
        self.running_session().is_some_and(|session| session.node.is_some())
    }

    /// Whether every task has followed the last change that anyone waits for.
    pub(super) fn is_settled(&self) -> bool {
        !self.requests.awaits_any() && !matches!(self.session, Session::Stopping)
    }

    pub fn status(&self) -> AgentStatus {
        let session = self.running_session();
        let host = session.and(self.host.as_ref());
        let report = StatusReport {
            name: self.name.clone().or_else(|| self.config.node.name.clone()),
            mode: self.config.node.mode,
            version: VERSION.into(),
            config: self.config_file.clone(),
            server: session.map(|session| session.credential.server.describe()),
            identity: session.map(|session| session.credential.to_string()),
            addresses: host.map(|host| host.addresses().to_vec()).unwrap_or_default(),
            port: session.map(|session| session.served.advertised.port).filter(|port| *port != 0),
            registered: self.is_registered(),
            problems: self.problems.distinct(),
            checks: self.checks.clone(),
            ..StatusReport::default()
        };
        AgentStatus {
            report,
            synced: self.is_settled() && session.is_some_and(SessionState::is_synced),
            last_heartbeat: session.and_then(|session| session.last_heartbeat),
            syncs: self.syncs,
            reloads: self.reloads,
            serving_expiry: session.and_then(|session| session.served.certificate_expiry),
        }
    }
}
