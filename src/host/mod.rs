//! Reads the host. Any of these calls may block, so a service makes them in a pool.

#![expect(clippy::disallowed_methods, reason = "its own functions are banned outside pools")]

mod cgroup;
pub mod facts;
pub mod features;
pub mod hardware;
pub mod host_fs;
pub mod journal;
pub mod machine;
pub mod metrics;
pub mod mount_worker;
pub mod mounts;
pub mod network;
pub mod peephole;
mod timex;
mod units;
pub mod usage;
