//! What `doctor` prints.

use crate::{cli::command::say, model::problem::Problem};

/// Prints each finding as it is made.
#[derive(Default)]
pub struct Findings {
    pub failed: bool,
}

impl Findings {
    /// `result` holds what is well, in words.
    pub fn note(&mut self, result: Result<String, Problem>) {
        match result {
            Ok(well) => say(&format!("ok    {well}")),
            Err(problem) => self.fail(&problem),
        }
    }

    pub fn fail(&mut self, problem: &Problem) {
        self.failed = true;
        say(&format!("FAIL  {}\n      Fix: {}", problem.cause, problem.remedy));
    }

    /// Registration works in spite of it.
    pub fn warn(&mut self, problem: &Problem) {
        say(&format!("warn  {}\n      Fix: {}", problem.cause, problem.remedy));
    }
}
