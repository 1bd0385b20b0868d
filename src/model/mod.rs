//! The nouns: validated names, the API objects hostlet reads and writes, and facts about a host.
//!
//! API objects hold only the fields that hostlet uses. That is safe because it never sends a whole
//! Node back, and the entries of lists that a patch replaces keep their unknown fields.

pub mod check;
pub mod declared;
pub mod event;
pub mod facts;
pub mod format;
pub mod host_account;
pub mod lease;
pub mod meta;
pub mod names;
pub mod node;
pub mod nodeset;
pub mod problem;
pub mod quantity;
pub mod selector;
pub mod signing;
pub mod status;
pub mod taint;
pub mod text;
pub mod token;
pub mod unit;
pub mod uptime;
pub mod user;

/// hostlet's own version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
