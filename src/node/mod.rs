//! Carries out the plan against the API server: registers a Node, and keeps it up to date and
//! alive. The agent runs one [`Reconciler`], and the controller one for each agentless host.

mod context;
pub mod events;
pub mod lease;
pub mod pods;
mod reconciler;
mod withdraw;
mod writer;

pub use context::{Context, Goal, NodeEvent, Registration, new_holder};
pub use reconciler::Reconciler;
pub use withdraw::withdraw;
