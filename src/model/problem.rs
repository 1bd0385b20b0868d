//! Something that is wrong, in the form that logs, `status` and conditions all show.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::text::one_line;

const MAX_TEXT: usize = 2048;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// May pass by itself, like an API server restart.
    Passing,
    /// Needs a person.
    Blocking,
    /// Needs a person, and leaves part of the configuration unapplied: HostletSynced shows it.
    Unapplied,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub severity: Severity,
    /// One CamelCase word that stays the same while the wording of the cause varies.
    pub reason: String,
    pub cause: String,
    pub remedy: String,
}

impl Problem {
    pub fn passing(reason: &str, cause: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self { severity: Severity::Passing, ..Self::blocking(reason, cause, remedy) }
    }

    pub fn blocking(reason: &str, cause: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self {
            severity: Severity::Blocking,
            reason: reason.to_owned(),
            cause: one_line(cause.as_ref().trim_end_matches('.'), MAX_TEXT),
            remedy: one_line(remedy.as_ref(), MAX_TEXT),
        }
    }

    pub fn unapplied(reason: &str, cause: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self { severity: Severity::Unapplied, ..Self::blocking(reason, cause, remedy) }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.cause, self.remedy)
    }
}

impl std::error::Error for Problem {}
