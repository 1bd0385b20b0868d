//! `hostlet doctor`. It only reads.

mod impact;
mod registration;

use std::path::PathBuf;

use clap::{Args, ValueHint};

use super::{CommandResult, Failed, Options, block_on, say};
use crate::model::problem::Problem;

#[derive(Debug, Args)]
pub struct Arguments {
    /// An administrator's kubeconfig, to list what hostlet Nodes would do to that cluster too
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    admin_kubeconfig: Option<PathBuf>,
}

/// Prints each finding as it is made.
#[derive(Default)]
struct Findings {
    failed: bool,
}

impl Findings {
    /// `result` holds what is well, in words.
    fn note(&mut self, result: Result<String, Problem>) {
        match result {
            Ok(well) => say(&format!("ok    {well}")),
            Err(problem) => self.fail(&problem),
        }
    }

    fn fail(&mut self, problem: &Problem) {
        self.failed = true;
        say(&format!("FAIL  {}\n      Fix: {}", problem.cause, problem.remedy));
    }

    /// Registration works in spite of it.
    fn warn(&mut self, problem: &Problem) {
        say(&format!("warn  {}\n      Fix: {}", problem.cause, problem.remedy));
    }
}

pub fn run(options: &Options, arguments: &Arguments) -> CommandResult {
    let setup = options.setup()?;
    let mut findings = Findings::default();
    findings.note(Ok(format!("The configuration is valid, for Node {}", setup.name)));
    block_on(async {
        if let Err(problem) = registration::examine(&setup, &mut findings).await {
            findings.fail(&problem);
        }
        match &arguments.admin_kubeconfig {
            Some(kubeconfig) => impact::examine(&setup, kubeconfig, &mut findings).await,
            None => Ok(()),
        }
    })?;
    if findings.failed { Err(Failed::Quietly) } else { Ok(()) }
}
