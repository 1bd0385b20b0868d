//! Configuration, in three stages: the files' text, one merged tree that remembers where each
//! value was written, and each service's validated settings.

mod agent;
mod checks;
mod controller;
mod declared;
mod error;
mod files;
mod item;
mod join;
mod listen;
mod parse;
mod registry;
mod schema;
mod service;

pub use agent::{AgentConfig, EndpointConfig, KUBELET_PORT, NodeConfig, ServingCertificate};
pub use controller::ControllerConfig;
pub use error::ConfigError;
pub use files::{DEFAULT_FILE, Files, Location, open_file};
pub use join::{JoinConfig, TokenSource, Trust};
pub use listen::Listen;
pub use registry::RegistryConfig;
pub use schema::SECTIONS;
pub use service::ServiceConfig;

#[cfg(test)]
mod tests;
