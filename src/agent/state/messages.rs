//! What goes into the agent's step function, and what comes out.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::{
    agent::{
        host::{HostRequest, HostUpdate},
        registration::StoredRegistration,
        renewal::Renewal,
        serving::{ServeRequest, Served},
        sources::{SourcesRequest, SourcesUpdate},
        successes::Successes,
    },
    cluster::{Credential, credential_watcher},
    config::AgentConfig,
    model::{event::Event, meta::Reference, names::NodeName, problem::Problem},
    node::{Goal, NodeEvent},
    runtime::{
        config_watcher::ConfigUpdate,
        logging::LogLine,
        problems::{ProblemChange, SlotId},
    },
};

#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub wall_clock: Timestamp,
}

#[derive(Debug)]
pub enum AgentEvent {
    Config(ConfigUpdate<AgentConfig>),
    Credential(credential_watcher::Update),
    /// A join or a rotation has stored a new credential.
    CredentialStored,
    Host(Box<HostUpdate>),
    Sources(SourcesUpdate),
    /// With how many times it happened.
    KernelEvent(Event, u32),
    Served(Served),
    Node(NodeEvent),
    Problem(SlotId, ProblemChange),
    SessionStopped,
    /// SIGTERM or SIGINT.
    Stop,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CredentialRequest {
    pub id: u64,
    pub config: Arc<AgentConfig>,
    pub name: Option<NodeName>,
    pub interval: Duration,
}

#[derive(Debug)]
pub enum Action {
    Log(LogLine),
    /// The Node's name is known from now on.
    SetName(NodeName),
    ReadCredential(CredentialRequest),
    Renew(Option<Renewal>),
    ReadHost(HostRequest),
    /// With the files that the kubeconfig names for secrets, which commands must not read.
    RefreshSources(SourcesRequest, Vec<PathBuf>),
    StartSession {
        name: NodeName,
        host_name: String,
        credential: Arc<Credential>,
    },
    ReplaceCredential(Arc<Credential>),
    StopSession,
    Serve(ServeRequest),
    SetGoal(Goal),
    WatchNode,
    WatchPods(bool),
    RecordEvent(Reference, Event, u32),
    /// Also puts back the control socket, if it has gone.
    StoreRegistration(Option<StoredRegistration>),
    StoreSuccesses(Successes),
    AnswerReloads(Result<(), Problem>),
    Exit(Result<(), Problem>),
}
