//! Reads the host. Any of these calls may block, so the agent makes them off its main thread.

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
pub mod usage;
