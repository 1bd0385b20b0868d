//! `hostlet check`.

use super::{Failed, Options, Outcome, options::Setup, print};
use crate::{
    agent::insight::discover_once,
    cluster::{Sources, kubeconfig},
    model::text::some_of,
    plan::refusal::is_restricted_label,
};

pub fn run(options: &Options) -> Outcome {
    let Setup { name, configuration, .. } = options.setup()?;
    let (settings, declared) = (&configuration.settings, &configuration.settings.declared);
    if let Some(path) = &settings.kubeconfig {
        kubeconfig::load(path, &mut Sources::default()).map_err(Failed::Configuration)?;
    }
    if let (_, Some(problem)) = discover_once(settings) {
        return Err(Failed::Configuration(problem));
    }
    let files = match some_of(configuration.files().paths().map(|path| path.display())) {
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
    match some_of(declared.labels.keys().filter(|key| is_restricted_label(key.as_str()))) {
        none if none.is_empty() => Ok(()),
        keys => print(format!("Note: a node's own credential may not set {keys}.\n")),
    }
}
