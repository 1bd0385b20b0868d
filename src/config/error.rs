//! A fault in the configuration, with where it is and how to mend it.

use std::{fmt, path::Path, sync::Arc};

use crate::model::{
    problem::{Problem, Reason},
    text::one_line,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    pub file: Arc<Path>,
    pub line: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigError {
    pub(super) origin: Origin,
    /// Empty if the fault is in the file as a whole.
    pub(super) key: String,
    pub(super) cause: String,
    pub(super) fix: String,
}

impl ConfigError {
    pub(super) fn in_file(file: &Path, cause: impl ToString, fix: impl ToString) -> Self {
        let origin = Origin { file: file.into(), line: None };
        Self { origin, key: String::new(), cause: cause.to_string(), fix: fix.to_string() }
    }

    pub fn problem(&self) -> Problem {
        let mut place = self.origin.file.display().to_string();
        place.extend(self.origin.line.map(|line| format!(":{line}")));
        if !self.key.is_empty() {
            place = format!("{place}: {}", one_line(&self.key, 400));
        }
        Problem::new(Reason::BadConfiguration, format!("{place}: {}", self.cause), &self.fix)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem().fmt(f)
    }
}

impl std::error::Error for ConfigError {}
