//! `hostlet manifests`.

use clap::Args;

use super::command::{CommandResult, print};
use crate::controller::manifests;

/// Those in which Kubernetes has served MutatingAdmissionPolicy, newest first.
pub const POLICY_VERSIONS: [&str; 3] = ["v1", "v1beta1", "v1alpha1"];
const DAEMONSET_POLICY: &str = include_str!("../../packaging/cluster/daemonset-policy.yaml");

const HOST_ACCOUNTS: &str = include_str!("../../packaging/cluster/host-accounts.yaml");

#[derive(Debug, Args)]
pub struct Arguments {
    /// Add the rights that [[hosts]] needs: to create Nodes, and write their status and Leases
    #[arg(long)]
    hosts: bool,
    /// Add the right that controller.prune needs: to delete Nodes
    #[arg(long, requires = "hosts")]
    prune: bool,
    /// Print only a MutatingAdmissionPolicy that keeps DaemonSets off hostlet Nodes, for this API version
    #[arg(long, value_name = "VERSION", num_args = 0..=1, default_missing_value = "v1", conflicts_with = "hosts")]
    #[arg(value_parser = POLICY_VERSIONS)]
    daemonset_policy: Option<String>,
    /// Print only what lets hosts use service accounts, for a cluster that issues no node certificates
    #[arg(long, conflicts_with_all = ["hosts", "daemonset_policy"])]
    host_accounts: bool,
}

pub fn run(arguments: &Arguments) -> CommandResult {
    if let Some(version) = &arguments.daemonset_policy {
        return print(DAEMONSET_POLICY.replace("VERSION", version));
    }
    if arguments.host_accounts {
        return print(HOST_ACCOUNTS);
    }
    let mut documents = vec![manifests::DEFINITION, manifests::RIGHTS];
    documents.extend(arguments.hosts.then_some(manifests::RIGHTS_FOR_HOSTS));
    documents.extend(arguments.prune.then_some(manifests::RIGHT_TO_PRUNE));
    print(documents.join("---\n"))
}
