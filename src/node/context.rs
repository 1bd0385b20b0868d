//! What a Node's loops are given, and what they report.

use std::{sync::Arc, time::Instant};

use tokio::sync::Semaphore;

use crate::{
    cluster::{
        ApiError, Client,
        watch::{WatchEvent, Watcher},
    },
    model::{
        event::Event,
        meta::{Partial, Reference},
        names::NodeName,
        problem::{Problem, Reason},
        text::one_line,
    },
    plan::{inputs::Inputs, write::Change},
    runtime::{problems::ProblemSlot, sink::Sink, supervisor::Health},
};

/// A name for this process that no other has.
pub fn new_holder(host_name: &str) -> String {
    format!("{}/{:016x}", one_line(host_name, 64), fastrand::u64(..))
}

#[derive(Clone)]
pub struct Context {
    pub name: NodeName,
    /// Names this process on the Node and in its Lease.
    pub holder: String,
    pub client: Client,
    /// Bounds how many reconcilers are in a pass at once.
    pub passes: Arc<Semaphore>,
    pub health: Health,
    pub events: Sink<NodeEvent>,
}

impl Context {
    /// `action` completes "Cannot ...".
    pub fn explain(&self, action: &str, error: &ApiError) -> Problem {
        self.client.explain(self.name.as_str(), action, error)
    }

    /// Only a lack of rights is raised in `problem`: the loops that write report every other
    /// failure, and a watch that resumes loses nothing.
    pub async fn next_event(
        &self,
        watcher: &mut Watcher<Partial>,
        problem: &ProblemSlot,
        action: &str,
    ) -> WatchEvent<Partial> {
        loop {
            match watcher.next_reporting(Some(problem)).await {
                Ok(event) => return event,
                Err(error @ ApiError::Refused { .. }) => {
                    problem.raise(self.explain(action, &error))
                }
                Err(_) => {}
            }
        }
    }
}

/// What the reconciler works toward. It makes a pass when one of the three counts has risen.
#[derive(Debug, Clone, PartialEq)]
pub struct Goal {
    pub inputs: Inputs,
    /// Rises with each change to `inputs`, other than a report's validity being extended.
    pub revision: u64,
    /// Each one has the Node read again.
    pub resyncs: u64,
    /// Each one has refused entries tried again.
    pub reloads: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum NodeEvent {
    /// This Node object is ours to write from now on.
    Registered(Reference, Registration),
    /// There is no Node that is ours to write, for this reason.
    Blocked(Reason),
    /// The Node has all that it can be given of this revision of the goal.
    Synced {
        revision: u64,
    },
    SyncFailed,
    /// With the Events for the conditions that turned bad, or good again.
    Wrote(Vec<Change>, Vec<Event>),
    /// With when the request was sent.
    LeaseRenewed(Instant),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Registration {
    Created,
    /// It was this host's already, or a companion's kubelet has it.
    Resumed,
    /// Its last holder had gone silent.
    Adopted,
}
