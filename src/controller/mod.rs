//! The cluster-side half: NodeSets, and hosts that cannot run the agent.

pub mod credential;
mod hosts;
mod leader;
pub mod manifests;
mod nodesets;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::model::problem::Reason;
use crate::{
    cluster::{
        ApiError, Client,
        watch::{WatchEvent, Watcher},
    },
    config::Settings,
    model::meta::Object,
    runtime::vitals::Monitor,
};

/// How many writes to Nodes each half has in flight.
pub const CONCURRENCY: usize = 16;

#[derive(Clone)]
pub struct Controller {
    pub client: Client,
    pub monitor: Monitor,
    /// Names this copy in the leader's Lease. No other live copy may have it.
    pub holder: String,
}

impl Controller {
    /// Works whenever it leads. Never returns.
    pub async fn run(&self, settings: watch::Receiver<Arc<Settings>>) {
        leader::while_leading(self, || async {
            tokio::join!(nodesets::run(self), hosts::run(self, settings.clone()));
        })
        .await;
    }

    /// Lets another copy lead at once.
    pub async fn resign(&self) {
        leader::resign(self).await;
    }

    /// `action` completes "Cannot ...", and is the problem's topic too.
    fn report(&self, action: &str, failure: &ApiError) {
        let mut problem = self.client.explain("", action, failure);
        if problem.reason == Reason::Forbidden {
            problem.remedy = "Use the user hostlet-controller, with the rights that `hostlet \
                              manifests --help` describes."
                .into();
        }
        self.monitor.board.raise(action, problem);
    }

    async fn news<T: DeserializeOwned + Object>(
        &self,
        watcher: &mut Watcher<T>,
        action: &str,
    ) -> WatchEvent<T> {
        loop {
            match watcher.next().await {
                Ok(seen) => {
                    self.monitor.board.clear(action);
                    return seen;
                }
                Err(failure) => self.report(action, &failure),
            }
        }
    }
}
