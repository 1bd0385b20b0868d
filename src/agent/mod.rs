//! The agent. Its tasks send typed events to one loop, a pure step function turns those into
//! actions, and the loop carries them out. `docs/architecture.md` has the picture.

mod certificate;
pub mod control;
pub mod credential;
pub mod host;
pub mod registration;
mod renewal;
mod run;
mod serving;
mod session;
pub mod snapshot;
mod sources;
mod state;
mod successes;

pub use run::{Startup, run};
