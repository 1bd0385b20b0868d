//! Keys and certificates: reading them, making them, and the TLS settings that use them.

mod certificate;
pub mod discovery;
pub mod issue;
pub mod tls;

pub use certificate::{Certificate, Identity, PkiError, Roots, key_hash};
