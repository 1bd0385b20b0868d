//! The cluster-side half: NodeSets, and hosts that cannot run the agent.

pub mod context;
pub mod credential;
mod hosts;
mod leader;
pub mod manifests;
mod nodesets;

use std::sync::Arc;

use tokio::sync::watch;

pub use self::{context::Controller, leader::resign};
use crate::config::ControllerConfig;

/// Works whenever it leads. Never returns.
pub async fn run(controller: &Controller, config: watch::Receiver<Arc<ControllerConfig>>) {
    leader::while_leading(controller, || async {
        tokio::join!(nodesets::run(controller), hosts::run(controller, config.clone()));
    })
    .await;
}
