//! An HTTPS server that strangers cannot exhaust.

pub mod guard;
mod listen;
mod peer;
pub mod reply;
mod server;

pub use listen::bind;
pub use peer::Peer;
pub use server::{Handler, Limits, serve};
