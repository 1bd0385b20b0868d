//! `hostlet manifests`.

use clap::Args;

use super::command::{CommandResult, print};
use crate::controller::manifests;

#[derive(Debug, Args)]
pub struct Arguments {
    /// Add the rights that [[hosts]] needs: to create Nodes, and write their status and Leases
    #[arg(long)]
    hosts: bool,
    /// Add the right that controller.prune needs: to delete Nodes
    #[arg(long, requires = "hosts")]
    prune: bool,
}

pub fn run(arguments: &Arguments) -> CommandResult {
    let mut documents = vec![manifests::DEFINITION, manifests::RIGHTS];
    documents.extend(arguments.hosts.then_some(manifests::RIGHTS_FOR_HOSTS));
    documents.extend(arguments.prune.then_some(manifests::RIGHT_TO_PRUNE));
    print(documents.join("---\n"))
}
