//! Reads the host. Any of these calls may block, so the agent makes them off its main thread.

mod cgroup;
pub mod facts;
mod network;
pub mod tree;
