//! `hostlet check`.

use std::path::PathBuf;

use super::{CommandResult, Failed, Options, options::Setup, print};
use crate::{
    agent::insight::discover_once,
    cluster::{CredentialFiles, kubeconfig},
    config::{JoinConfig, ServingCertificate, Settings, TokenSource, Trust},
    model::{check::Probe, text::abbreviate_list},
    plan::refusal::is_restricted_label,
};

pub fn run(options: &Options) -> CommandResult {
    let Setup { name, configuration, .. } = options.setup()?;
    let settings = &configuration.settings;
    let declared = &configuration.settings.declared;
    if let Some(path) = &settings.kubeconfig {
        kubeconfig::load(path, &mut CredentialFiles::default()).map_err(Failed::Configuration)?;
    }
    if let (_, Some(problem)) = discover_once(settings) {
        return Err(Failed::Configuration(problem));
    }
    let files = match abbreviate_list(configuration.files().paths().map(|path| path.display())) {
        none if none.is_empty() => "The default configuration".to_owned(),
        files => files,
    };
    print(format!(
        "{files}: valid. Node {name}; labels {}, annotations {}, taints {}, resources {}, checks \
         {}.\n",
        declared.labels.len(),
        declared.annotations.len(),
        declared.taints.len() + declared.registration_taints.len(),
        declared.resources.len(),
        settings.checks.len(),
    ))?;
    for path in named_files(settings).filter(|path| path.try_exists().is_ok_and(|exists| !exists)) {
        print(format!("Note: {} does not exist.\n", path.display()))?;
    }
    match abbreviate_list(declared.labels.keys().filter(|key| is_restricted_label(key.as_str()))) {
        none if none.is_empty() => Ok(()),
        keys => print(format!("Note: a node's own credential may not set {keys}.\n")),
    }
}

/// They may be put in place later, so a missing one is no error.
fn named_files(settings: &Settings) -> impl Iterator<Item = &PathBuf> {
    let mut files: Vec<&PathBuf> =
        settings.label_commands.iter().map(|job| &job.command.program).collect();
    for check in &settings.checks {
        if let Probe::Command(command, _) = &check.probe {
            files.push(&command.program);
        }
    }
    files.retain(|program| program.components().count() > 1);
    if let Some(endpoint) = &settings.endpoint {
        files.extend(&endpoint.client_ca);
        if let ServingCertificate::Files { certificate, key } = &endpoint.certificate {
            files.extend([certificate, key]);
        }
    }
    if let Some(JoinConfig { token: TokenSource::File(file), .. }) = &settings.join {
        files.push(file);
    }
    if let Some(JoinConfig { trust: Trust::File(file), .. }) = &settings.join {
        files.push(file);
    }
    files.dedup();
    files.into_iter()
}
