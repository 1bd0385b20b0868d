//! A client for the Kubernetes API: one connection, a deadline on every request, no hidden retries.

mod answer;
mod client;
mod connection;
mod credential;
pub mod kubeconfig;
pub mod paths;
pub mod retry;
mod sources;
pub mod watch;

pub use answer::{Failure, classify};
pub use client::Client;
pub use connection::{Connection, Server};
pub use credential::{Credential, Secret};
pub use sources::Sources;
