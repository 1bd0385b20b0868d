//! Follows the kubeconfig and the files that it names.

use std::path::PathBuf;

use super::READ_LIMIT;
use crate::{
    cluster::{
        Client, Credential, Failure,
        kubeconfig::{self, Sources},
        paths,
    },
    config::Settings,
    model::{meta::Partial, names::NodeName, problem::Problem},
    service::{blocking::Worker, board::Board, state::StateDir},
};

const TOPIC: &str = "credential";
/// In the state folder.
const STORED: &str = "kubeconfig";

pub enum Update {
    Keep,
    Use(Box<Credential>),
}

type Loaded = (Sources, Result<Credential, Problem>);

#[derive(Default)]
pub struct CredentialFiles {
    sources: Sources,
    /// Read from the files, and not yet shown to work.
    candidate: Option<Box<Credential>>,
    worker: Worker<Option<Loaded>>,
}

pub fn path(settings: &Settings, state: &StateDir) -> PathBuf {
    settings.kubeconfig.clone().unwrap_or_else(|| state.file(STORED))
}

pub fn load(
    settings: &Settings,
    state: &StateDir,
    sources: &mut Sources,
) -> Result<Credential, Problem> {
    let path = path(settings, state);
    let loaded = kubeconfig::load(&path, sources);
    if settings.kubeconfig.is_none() && path.try_exists().is_ok_and(|exists| !exists) {
        let remedy = "Set cluster.kubeconfig in the configuration, and reload.";
        return Err(Problem::blocking("NotConfigured", "No cluster is configured", remedy));
    }
    loaded
}

impl CredentialFiles {
    pub async fn poll(
        &mut self,
        settings: &std::sync::Arc<Settings>,
        state: &StateDir,
        name: &NodeName,
        current: Option<&Client>,
        board: &Board,
    ) -> Update {
        let (settings, state, known) = (settings.clone(), state.clone(), self.sources.clone());
        let read_if_changed = move || {
            let mut sources = Sources::default();
            let changed = !known.are_current(&path(&settings, &state));
            changed.then(|| load(&settings, &state, &mut sources)).map(|loaded| (sources, loaded))
        };
        if let Some((sources, loaded)) =
            self.worker.run(READ_LIMIT, read_if_changed).await.flatten()
        {
            self.sources = sources;
            let is_new =
                |new: &Credential| current.is_none_or(|client| *client.credential() != *new);
            self.candidate = board.check(TOPIC, loaded).filter(is_new).map(Box::new);
        }
        let Some(candidate) = self.candidate.take() else { return Update::Keep };
        match trial(&candidate, current, name).await {
            Ok(()) => {
                board.clear(TOPIC);
                Update::Use(candidate)
            }
            Err(problem) => {
                board.raise(TOPIC, problem);
                self.candidate = Some(candidate);
                Update::Keep
            }
        }
    }
}

/// Half a token or half a CA bundle reads as a whole one, so only the server can tell whether a
/// candidate may displace the credential in use.
async fn trial(
    candidate: &Credential,
    current: Option<&Client>,
    name: &NodeName,
) -> Result<(), Problem> {
    let Some(current) = current else { return Ok(()) };
    let try_out = async |client: &Client| {
        client.with_deadline(READ_LIMIT).find::<Partial>(&paths::node(name)).await
    };
    let client = Client::new(candidate.clone());
    let Err(failure) = try_out(&client).await else { return Ok(()) };
    if try_out(current).await.is_err_and(|failure| !matches!(failure, Failure::Retry { .. })) {
        return Ok(());
    }
    let problem = client.explain(name.as_str(), &format!("read Node {name}"), &failure);
    Err(Problem {
        cause: format!("The new credential is not in use yet. {}", problem.cause),
        ..problem
    })
}
