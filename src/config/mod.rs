//! Configuration, in three stages: the files' text, one merged tree that remembers where each
//! value was written, and validated [`Settings`].

mod checks;
mod controller;
mod declared;
mod error;
mod files;
mod item;
mod join;
mod parse;
mod schema;
mod settings;

pub use error::ConfigError;
pub use files::{DEFAULT_FILE, Files, Location};
pub use join::{JoinConfig, TokenSource, Trust};
pub use schema::SECTIONS;
pub use settings::{
    EndpointSettings, KUBELET_PORT, Listen, NodeSettings, ServingCertificate, Settings,
};

#[cfg(test)]
mod tests;
