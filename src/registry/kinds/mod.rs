//! The kinds of object that the registry has. Each keeps its own rules in its own file.

mod common;
mod csr;
mod event;
mod lease;
mod node;
mod nodeset;
mod pod;

pub use self::{
    csr::SIGNING_REQUESTS, event::EVENTS, lease::LEASES, node::NODES, nodeset::NODE_SETS, pod::PODS,
};
use super::kind::Kind;

pub static ALL: &[&Kind] = &[&NODES, &LEASES, &EVENTS, &SIGNING_REQUESTS, &NODE_SETS, &PODS];
