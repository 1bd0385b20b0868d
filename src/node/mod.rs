//! Carries out the plan against the API server: registers the Node, keeps it true and alive.

pub mod events;
pub mod lease;
mod pods;
mod reconciler;
mod wake;
mod withdraw;
pub mod writer;

pub use reconciler::{Goal, Reconciler};
pub use withdraw::withdraw;

use crate::{
    cluster::{ApiError, Client},
    model::{names::NodeName, text::one_line},
    runtime::vitals::Monitor,
};

/// A name for this process that no other has.
pub fn new_holder() -> String {
    let host = one_line(&sysinfo::System::host_name().unwrap_or_default(), 64);
    format!("{host}/{:016x}", fastrand::u64(..))
}

/// What the loops that serve one Node share.
#[derive(Clone)]
pub struct Context {
    pub name: NodeName,
    /// Names this process on the Node and in its Lease.
    pub holder: String,
    pub client: Client,
    pub monitor: Monitor,
    pub events: events::Recorder,
}

impl Context {
    /// Puts a failed request on the board. `action` completes "Cannot ...".
    fn report(&self, topic: &str, action: &str, failure: &ApiError) {
        self.monitor.board.raise(topic, self.client.explain(self.name.as_str(), action, failure));
    }
}
