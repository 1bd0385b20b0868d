//! A client for the Kubernetes API: one connection, a deadline on every request, no hidden retries.

mod client;
mod connection;
mod connection_slot;
mod credential;
mod credential_files;
pub mod credential_watcher;
mod error;
pub mod kubeconfig;
pub mod paths;
mod proxy;
pub mod retry;
mod server;
pub mod store;
pub mod watch;

pub use client::{Client, write_limit};
pub use connection::Connection;
pub use credential::{Credential, Secret};
pub use credential_files::CredentialFiles;
pub use error::{ApiError, classify};
pub use server::Server;
