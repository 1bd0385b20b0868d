//! What the agent knows of its Node and its endpoint, while it has a credential for one server.

use std::{sync::Arc, time::Instant};

use super::{messages::Action, requests::Urgency};
use crate::{
    agent::serving::{ServeRequest, Served},
    cluster::Credential,
    model::{
        declared::Mode, event::Event, meta::Reference, names::NodeName, problem::Reason,
        text::abbreviate_list,
    },
    node::{Goal, NodeEvent, Registration},
    plan::{
        conditions::RUNNING,
        entry::Key,
        keys::{ENDPOINT_KEY, HOLDER_ANNOTATION},
        write::Change,
    },
    runtime::logging::LogLine,
};

#[derive(Debug)]
pub struct SessionState {
    pub name: NodeName,
    pub credential: Arc<Credential>,
    /// The Node, while it exists and is ours to write.
    pub node: Option<Reference>,
    /// The kubelet of this host needs the endpoint's port more, even while it is down.
    pub kubelet_has_node: bool,
    pub last_heartbeat: Option<Instant>,
    /// The last one that was sent.
    pub serve_request: Option<ServeRequest>,
    /// Whether the endpoint is to read its files again, although the request is the same.
    pub serve_again: Option<Urgency>,
    pub served: Served,
    /// The last one that was sent.
    pub goal: Option<Goal>,
    /// The revision of the goal that the last pass covered. `None` if it failed.
    pub synced: Option<u64>,
}

impl SessionState {
    pub fn new(name: NodeName, credential: Arc<Credential>) -> Self {
        Self {
            name,
            credential,
            node: None,
            kubelet_has_node: false,
            last_heartbeat: None,
            serve_request: None,
            serve_again: None,
            served: Served::default(),
            goal: None,
            synced: None,
        }
    }

    pub fn is_synced(&self) -> bool {
        self.goal.as_ref().is_some_and(|goal| Some(goal.revision) == self.synced)
    }

    pub fn on_node_event(&mut self, event: NodeEvent, mode: Mode, actions: &mut Vec<Action>) {
        match event {
            NodeEvent::Registered(node, how) => {
                let event = registered_event(&self.name, mode, how);
                actions.push(Action::Log(
                    LogLine::info(format!("{}.", event.message)).with_reason(&event.reason),
                ));
                actions.push(Action::RecordEvent(node.clone(), event, 1));
                // A host's service account may not read pods.
                let may_read_pods = self.credential.host_account.is_none();
                actions.push(Action::WatchPods(mode == Mode::Owner && may_read_pods));
                self.node = Some(node);
                self.kubelet_has_node = false;
            }
            NodeEvent::Blocked(reason) => {
                actions.push(Action::WatchPods(false));
                self.node = None;
                self.last_heartbeat = None;
                self.kubelet_has_node = reason == Reason::KubeletNode;
            }
            NodeEvent::Synced { revision } => {
                // Not sooner, so that the watch's list does not delay the first write.
                if self.synced.is_none() {
                    actions.push(Action::WatchNode);
                }
                self.synced = Some(revision);
            }
            NodeEvent::SyncFailed => self.synced = None,
            NodeEvent::Wrote(changes, events) => {
                actions.extend(describe_changes(&self.name, changes).map(Action::Log));
                if let Some(node) = &self.node {
                    actions.extend(
                        events.into_iter().map(|event| Action::RecordEvent(node.clone(), event, 1)),
                    );
                }
            }
            NodeEvent::LeaseRenewed(at) => self.last_heartbeat = Some(at),
        }
    }
}

fn registered_event(name: &NodeName, mode: Mode, how: Registration) -> Event {
    let message = match (mode, how) {
        (Mode::Companion, _) => format!("Registered with the kubelet's Node {name}"),
        (Mode::Owner, Registration::Created) => format!("Registered as Node {name}"),
        (Mode::Owner, _) => format!("Registered as Node {name}, which already existed"),
    };
    let reason = match how {
        Registration::Created => "Registered",
        Registration::Resumed => "Resumed",
        Registration::Adopted => "Adopted",
    };
    Event::normal(reason, &message)
}

fn describe_changes(name: &NodeName, mut changes: Vec<Change>) -> Option<LogLine> {
    // Every start writes these, and has a line of its own.
    let routine = [
        Key::Annotation(HOLDER_ANNOTATION.into()),
        Key::Annotation(ENDPOINT_KEY.into()),
        Key::Condition(RUNNING.into()),
    ];
    changes.retain(|change| !routine.contains(&change.key()));
    if changes.is_empty() {
        return None;
    }
    Some(LogLine::info(format!("Updated Node {name}: {}.", abbreviate_list(&changes))))
}
