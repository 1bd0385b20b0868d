//! The version that every stored JSON document carries.

use serde::Deserialize;

use super::problem::{Problem, Reason};

/// Fails if `json` has a later version than `supported`. `what` names it in the message.
pub fn check_version(json: &[u8], supported: u32, what: &str) -> Result<(), Problem> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }

    match serde_json::from_slice(json) {
        Ok(Versioned { version }) if version > supported.into() => Err(Problem::new(
            Reason::LaterFormat,
            format!("{what} has format {version}, and this hostlet reads format {supported}"),
            "Run the hostlet that wrote it, or a later one. This one leaves it as it is.",
        )),
        _ => Ok(()),
    }
}
