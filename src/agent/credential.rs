//! Where the agent's credential comes from.

use std::{path::PathBuf, sync::Arc};

use crate::{
    cluster::{Credential, CredentialFiles, kubeconfig},
    config::{AgentConfig, ServingCertificate, TokenSource},
    identity::store,
    model::problem::{Problem, Reason},
    runtime::state::StateDir,
};

fn path(config: &AgentConfig, state: &StateDir) -> PathBuf {
    config.kubeconfig.clone().unwrap_or_else(|| store::path(state))
}

/// The configured kubeconfig, or else the one that `join` stored.
#[expect(clippy::disallowed_methods, reason = "it is banned outside pools itself")]
pub fn load(
    config: &AgentConfig,
    state: &StateDir,
    files: &mut CredentialFiles,
) -> Result<Credential, Problem> {
    let path = path(config, state);
    let loaded = kubeconfig::load(&path, files);
    let has_not_joined =
        config.kubeconfig.is_none() && path.try_exists().is_ok_and(|exists| !exists);
    if !has_not_joined {
        return loaded;
    }
    Err(match &config.join {
        Some(join) => {
            let cause = format!("This host has not joined {} yet", join.server);
            Problem::new(Reason::Joining, cause, "hostlet keeps trying.")
        }
        None => {
            let remedy = "Run `sudo hostlet join`, or set cluster.kubeconfig in the configuration and reload.";
            Problem::new(Reason::NotConfigured, "No cluster is configured", remedy)
        }
    })
}

/// Like [`load`], but a host that has left its cluster has no credential.
#[expect(clippy::disallowed_methods, reason = "it is banned outside pools itself")]
pub fn load_unless_left(
    config: &AgentConfig,
    state: &StateDir,
    files: &mut CredentialFiles,
) -> Result<Credential, Problem> {
    if store::has_left(state, files) {
        let remedy = "To register again, run: sudo hostlet join";
        return Err(Problem::new(Reason::Left, "This host has left its cluster", remedy));
    }
    load(config, state, files)
}

/// Every file and folder that holds one of the agent's keys or tokens. `named` are those that the
/// kubeconfig names.
pub fn secrets(config: &AgentConfig, state: &StateDir, named: &[PathBuf]) -> Arc<[PathBuf]> {
    let mut secrets = vec![state.path().to_owned(), path(config, state)];
    secrets.extend_from_slice(named);
    if let Some(TokenSource::File(file)) = config.join.as_ref().map(|join| &join.token) {
        secrets.push(file.clone());
    }
    if let Some(ServingCertificate::Files { key, .. }) =
        config.endpoint.as_ref().map(|endpoint| &endpoint.certificate)
    {
        secrets.push(key.clone());
    }
    secrets.into()
}
