//! Keys and certificates: reading them, making them, and the TLS settings that use them.

pub mod authority;
mod certificate;
pub mod discovery;
pub mod issue;
mod provider;
pub mod tls;

pub use certificate::{Certificate, Identity, Issued, PkiError, Roots, key_hash};
