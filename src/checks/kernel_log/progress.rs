//! The file that says how far this boot's log has been reported. These functions block.

#![expect(clippy::disallowed_methods, reason = "its own functions are banned outside pools")]

use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::{model::problem::Problem, plan::kernel::Faults, runtime::state::StateDir};

const FILE: &str = "kernel.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    version: u32,
    boot_id: String,
    /// The number of the last message that was read.
    pub sequence: Option<u64>,
    pub faults: Faults,
}

impl Progress {
    pub fn new(boot_id: String) -> Self {
        Self { version: FORMAT_VERSION, boot_id, sequence: None, faults: Faults::default() }
    }

    /// `None` if the file is missing, damaged or from another boot.
    pub fn load(state: &StateDir, boot_id: &str) -> Result<Option<Self>, Problem> {
        Ok(state.read::<Self>(FILE, FORMAT_VERSION)?.filter(|stored| stored.boot_id == boot_id))
    }

    pub fn store(&self, state: &StateDir) -> Result<(), Problem> {
        // A file of a later format fails this read, and so is not overwritten.
        state.read::<IgnoredAny>(FILE, FORMAT_VERSION)?;
        state.write(FILE, serde_json::json!(self).to_string().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::problem::Reason;

    #[test]
    fn format_1_opens_in_its_own_boot_only() {
        let state = StateDir::at(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1"));
        let progress = Progress::load(&state, "BOOT").unwrap().unwrap();
        assert_eq!(progress.sequence, Some(9));
        assert_ne!(progress.faults, Faults::default());
        assert_eq!(Progress::load(&state, "another"), Ok(None));
    }

    #[test]
    fn a_later_format_is_refused_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::at(folder.path());
        let later = br#"{"version": 2, "faults": "in a new shape"}"#;
        state.write(FILE, later).unwrap();
        assert_eq!(Progress::load(&state, "BOOT").unwrap_err().reason, Reason::LaterFormat);
        let refusal = Progress::new("BOOT".into()).store(&state).unwrap_err();
        assert_eq!(refusal.reason, Reason::LaterFormat);
        assert_eq!(std::fs::read(state.file(FILE)).unwrap(), later);
    }
}
