//! An HTTPS server that strangers cannot exhaust.

mod connections;
pub mod guard;
mod listen;
mod peer;
pub mod reply;
mod server;

pub use connections::Limits;
pub use listen::bind;
pub use peer::{ConnectionHandle, Peer};
pub use server::{Handler, serve};
