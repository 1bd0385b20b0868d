//! The built binary with no cluster, root or other program. Traffic stays on loopback.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod commands;
mod faults;
mod layout;
