//! Follows the kernel's log, for conditions, for Events and for the checks that wait for a pattern.

mod follower;
mod progress;
mod reader;
mod subscribers;

pub use follower::{Update, follow};
pub use subscribers::{KernelLog, Matches};
