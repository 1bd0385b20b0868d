//! Gets this host its certificates: the first with a token, and each later one with the last.

mod discovery;
mod join;
pub mod signing;
pub mod store;

pub use join::{Joiner, bootstrap_credential, join, read_token, rotate};
