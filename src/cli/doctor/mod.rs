//! `hostlet doctor`. It only reads.

mod endpoint;
mod findings;
mod impact;
mod registration;

use std::path::PathBuf;

use clap::{Args, ValueHint};

use self::findings::Findings;
use super::{
    command::{CommandResult, Failed, block_on},
    options::Options,
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// An administrator's kubeconfig, to list what hostlet Nodes would do to that cluster too
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    admin_kubeconfig: Option<PathBuf>,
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
