//! What the agent must do against any server that speaks the Kubernetes API.
//! The suite that includes this module provides that server, as `crate::cluster()`, and one with a
//! controller of its own, as `crate::site()`.

mod checks;
mod connection;
mod controller;
mod endpoint;
mod health;
mod joining;
mod labels;
mod liveness;
mod refusals;
mod sync;
mod upgrade;
