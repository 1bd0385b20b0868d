//! The rest of `kubeadm join`'s flags, which people's scripts have. None is shown in the help.

use clap::{Arg, ArgAction, Args};

use crate::model::{
    names::NodeName,
    problem::{Problem, Reason},
};

/// About pods, the kubelet and kubeadm itself, so there is nothing to do for them.
const IGNORED: [&str; 7] = [
    "apiserver-advertise-address",
    "apiserver-bind-port",
    "cri-socket",
    "ignore-preflight-errors",
    "patches",
    "skip-phases",
    "vmodule",
];

pub fn ignored() -> impl Iterator<Item = Arg> {
    let flag = |name| Arg::new(name).long(name).hide(true).action(ArgAction::Append);
    IGNORED.into_iter().map(flag).chain([flag("v").short('v')])
}

#[derive(Debug, Args)]
pub struct KubeadmFlags {
    #[arg(long, hide = true)]
    discovery_token: Option<String>,
    #[arg(long, hide = true)]
    tls_bootstrap_token: Option<String>,
    #[arg(long, hide = true)]
    node_name: Option<String>,
    #[arg(long, hide = true)]
    discovery_file: Option<String>,
    #[arg(long, hide = true)]
    certificate_key: Option<String>,
    #[arg(long, hide = true)]
    rootfs: Option<String>,
    #[arg(long, hide = true)]
    control_plane: bool,
    #[arg(long, hide = true)]
    dry_run: bool,
    /// kubeadm still checks a hash that is given beside it, and hostlet requires one.
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    discovery_token_unsafe_skip_ca_verification: Option<bool>,
}

impl KubeadmFlags {
    /// The token that they give, or else what to do in place of one of them.
    pub fn token(&self, name: &NodeName) -> Result<Option<&str>, Problem> {
        let refuse = |cause: &str, remedy: &str| Err(Problem::new(Reason::Usage, cause, remedy));
        let two_tokens = self.discovery_token.as_ref().zip(self.tls_bootstrap_token.as_ref());
        if self.control_plane || self.certificate_key.is_some() {
            refuse(
                "A hostlet cannot be part of the control plane",
                "Remove --control-plane and --certificate-key.",
            )
        } else if self.dry_run {
            refuse(
                "hostlet join has no --dry-run",
                "To see the Node that it would register, run: hostlet render",
            )
        } else if self.rootfs.is_some() {
            refuse(
                "hostlet join has no --rootfs",
                "Use --state-dir and --config to name its files.",
            )
        } else if self.discovery_file.is_some() {
            refuse(
                "hostlet join has no --discovery-file",
                "If that file has a user, give it as --kubeconfig. If not, give the server, a token and --ca-file.",
            )
        } else if let Some(other) = self.node_name.as_ref().filter(|other| *other != name.as_str())
        {
            refuse(
                &format!("--node-name is {other:?}, but the agent would register as {name}"),
                &format!(
                    "Set node.name = {other:?} in the configuration, restart the agent, and join again."
                ),
            )
        } else if two_tokens.is_some_and(|(discovery, bootstrap)| discovery != bootstrap) {
            refuse(
                "hostlet joins with one token",
                "Give the TLS bootstrap token as --token, and the cluster's CA as --ca-file.",
            )
        } else {
            Ok(self.tls_bootstrap_token.as_deref().or(self.discovery_token.as_deref()))
        }
    }
}
