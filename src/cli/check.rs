//! `hostlet check`.

use std::{path::PathBuf, sync::Arc};

use super::{
    command::{CommandResult, Failed, block_on, print},
    options::{Options, Service, Setup},
};
use crate::{
    agent::snapshot,
    cluster::{CredentialFiles, kubeconfig},
    config::{AgentConfig, JoinConfig, RegistryConfig, ServingCertificate, TokenSource, Trust},
    model::{
        check::Probe,
        problem::{Problem, Reason},
        text::abbreviate_list,
    },
    plan::refusal::is_restricted_label,
};

pub fn run(options: &Options) -> CommandResult {
    let files = options.files()?;
    let config: AgentConfig = files.parse()?;
    files.parse::<RegistryConfig>()?;
    let node = match Setup::of(config.clone(), options.state(Service::Agent)?) {
        // The host may get its name later, and the file is right either way.
        Err(Problem { reason: Reason::NoHostName, .. }) => {
            "The Node has no name until the host has".to_owned()
        }
        setup => format!("Node {}", setup?.name),
    };
    let config = Arc::new(config);
    let declared = &config.declared;
    if let Some(path) = &config.kubeconfig {
        kubeconfig::load(path, &mut CredentialFiles::default()).map_err(Failed::Configuration)?;
    }
    if let Some(problem) = block_on(async { Ok(snapshot::check_label_files(&config).await) })? {
        return Err(Failed::Configuration(problem));
    }
    let files = match abbreviate_list(files.paths().map(|path| path.display())) {
        none if none.is_empty() => "The default configuration".to_owned(),
        files => files,
    };
    print(format!(
        "{files}: valid. {node}; labels {}, annotations {}, taints {}, resources {}, checks \
         {}.\n",
        declared.labels.len(),
        declared.annotations.len(),
        declared.taints.len() + declared.registration_taints.len(),
        declared.resources.len(),
        config.checks.len(),
    ))?;
    for path in named_files(&config).filter(|path| path.try_exists().is_ok_and(|exists| !exists)) {
        print(format!("Note: {} does not exist.\n", path.display()))?;
    }
    match abbreviate_list(declared.labels.keys().filter(|key| is_restricted_label(key.as_str()))) {
        none if none.is_empty() => Ok(()),
        keys => print(format!("Note: a node's own credential may not set {keys}.\n")),
    }
}

/// They may be put in place later, so a missing one is no error.
fn named_files(config: &AgentConfig) -> impl Iterator<Item = &PathBuf> {
    let mut files: Vec<&PathBuf> =
        config.label_commands.iter().map(|job| &job.command.program).collect();
    for check in &config.checks {
        if let Probe::Command(command, _) = &check.probe {
            files.push(&command.program);
        }
    }
    files.retain(|program| program.components().count() > 1);
    if let Some(endpoint) = &config.endpoint {
        files.extend(&endpoint.client_ca);
        if let ServingCertificate::Files { certificate, key } = &endpoint.certificate {
            files.extend([certificate, key]);
        }
    }
    if let Some(JoinConfig { token: TokenSource::File(file), .. }) = &config.join {
        files.push(file);
    }
    if let Some(JoinConfig { trust: Trust::File(file), .. }) = &config.join {
        files.push(file);
    }
    files.dedup();
    files.into_iter()
}
