//! Looks at things: runs commands, probes units, ports and mounts, and reads the kernel's log.

pub mod command;
mod confine;
pub mod kernel_log;
mod mount;
pub mod network;
mod prober;
mod unit;

pub use prober::Prober;
