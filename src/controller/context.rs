//! What all of the controller's tasks share.

use serde::de::DeserializeOwned;

use crate::{
    cluster::{
        ApiError, Client,
        watch::{WatchEvent, Watcher},
    },
    model::{
        meta::Object,
        problem::{Problem, Reason},
    },
    runtime::{
        problems::{ProblemChange, ProblemSlot},
        supervisor::Health,
    },
};

/// How many writes to Nodes the sets have in flight, and likewise the agentless hosts.
pub const CONCURRENCY: usize = 16;

#[derive(Clone)]
pub struct Controller {
    pub(super) client: Client,
    pub(super) health: Health,
    /// Names this copy in the leader's Lease.
    pub(super) holder: String,
}

impl Controller {
    /// No other live copy may have the same `holder`.
    pub fn new(client: Client, health: &Health, holder: String) -> Self {
        let problems = health.problems.wrapping(|(slot, mut change)| {
            // The usual remedy is written for an agent.
            if let ProblemChange::Raised(Problem { reason: Reason::Forbidden, remedy, .. }) =
                &mut change
            {
                *remedy = "Apply the rights that `hostlet manifests --help` describes.".into();
            }
            (slot, change)
        });
        Self { client, health: Health { problems, watchdog: health.watchdog.clone() }, holder }
    }

    /// `action` completes "Cannot ...".
    pub(super) fn explain(&self, action: &str, error: &ApiError) -> Problem {
        self.client.explain("", action, error)
    }

    pub(super) async fn next_event<T: DeserializeOwned + Object>(
        &self,
        watcher: &mut Watcher<T>,
        problem: &ProblemSlot,
        action: &str,
    ) -> WatchEvent<T> {
        loop {
            match watcher.next_reporting(Some(problem)).await {
                Ok(event) => return event,
                Err(error) => problem.raise(self.explain(action, &error)),
            }
        }
    }
}
