//! A client for the Kubernetes API: one connection, a deadline on every request, no hidden retries.

mod client;
mod connection;
mod credential;
mod credential_files;
mod error;
pub mod kubeconfig;
pub mod paths;
pub mod retry;
pub mod watch;

pub use client::Client;
pub use connection::{Connection, Server};
pub use credential::{Credential, Secret};
pub use credential_files::CredentialFiles;
pub use error::{ApiError, classify};
