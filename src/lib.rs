//! hostlet makes a Linux host a live Kubernetes Node, and keeps that Node up to date.
//!
//! A module imports only from the groups above its own. `docs/architecture.md` has the map.

#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "a test may block"))]

pub mod model;

pub mod plan;

pub mod config;

pub mod runtime;

pub mod host;
pub mod pki;

pub mod cluster;

pub mod checks;
pub mod https;
pub mod identity;

pub mod endpoint;
pub mod node;

pub mod agent;
pub mod controller;
pub mod registry;

pub mod cli;
