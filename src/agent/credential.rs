//! Follows the kubeconfig and the files that it names.

use std::{path::PathBuf, sync::Arc};

use super::READ_LIMIT;
use crate::{
    cluster::{Client, Credential, CredentialFiles, credential_watcher, kubeconfig},
    config::{ServingCertificate, Settings, TokenSource},
    identity::store,
    model::{
        names::NodeName,
        problem::{Problem, Reason},
    },
    runtime::{blocking::Worker, board::Board, state::StateDir},
};

pub(super) const TOPIC: &str = "credential";

pub enum Update {
    Keep,
    /// `hostlet leave` was run.
    Leave,
    Use(Box<Credential>),
}

enum Found {
    Left,
    Unchanged,
    Changed(CredentialFiles, Box<Result<Credential, Problem>>),
}

#[derive(Default)]
pub struct CredentialWatcher {
    sources: CredentialFiles,
    /// Read from the files, and not yet shown to work.
    candidate: Option<Box<Credential>>,
    worker: Worker<Found>,
}

pub fn path(settings: &Settings, state: &StateDir) -> PathBuf {
    settings.kubeconfig.clone().unwrap_or_else(|| store::path(state))
}

pub fn load(
    settings: &Settings,
    state: &StateDir,
    sources: &mut CredentialFiles,
) -> Result<Credential, Problem> {
    let path = path(settings, state);
    let loaded = kubeconfig::load(&path, sources);
    if settings.kubeconfig.is_none() && path.try_exists().is_ok_and(|exists| !exists) {
        if let Some(join_config) = &settings.join {
            let cause = format!("This host has not joined {} yet", join_config.server);
            return Err(Problem::new(Reason::Joining, cause, "hostlet keeps trying."));
        }
        let remedy =
            "Run `sudo hostlet join`, or set cluster.kubeconfig in the configuration and reload.";
        return Err(Problem::new(Reason::NotConfigured, "No cluster is configured", remedy));
    }
    loaded
}

pub fn left() -> Problem {
    Problem::new(
        Reason::Left,
        "This host has left its cluster",
        "To register again, run: sudo hostlet join",
    )
}

impl CredentialWatcher {
    /// Every file and folder that holds one of the agent's keys or tokens.
    pub fn secrets(&self, settings: &Settings, state: &StateDir) -> Arc<[PathBuf]> {
        let mut secrets = vec![state.path().to_owned(), path(settings, state)];
        secrets.extend(self.sources.secrets.iter().cloned());
        if let Some(TokenSource::File(file)) = settings.join.as_ref().map(|join| &join.token) {
            secrets.push(file.clone());
        }
        if let Some(ServingCertificate::Files { key, .. }) =
            settings.endpoint.as_ref().map(|endpoint| &endpoint.certificate)
        {
            secrets.push(key.clone());
        }
        secrets.into()
    }

    /// Has the next poll read the files, whose meaning a new configuration may have changed.
    pub fn forget(&mut self) {
        self.sources = CredentialFiles::default();
    }

    pub async fn poll(
        &mut self,
        settings: &Arc<Settings>,
        state: &StateDir,
        name: &NodeName,
        current: Option<&Client>,
        board: &Board,
    ) -> Update {
        let settings = settings.clone();
        let state = state.clone();
        let known = self.sources.clone();
        let read_if_changed = move || {
            if store::has_left(&state) {
                return Found::Left;
            }
            if known.are_unchanged() {
                return Found::Unchanged;
            }
            let mut sources = CredentialFiles::default();
            let loaded = load(&settings, &state, &mut sources);
            Found::Changed(sources, Box::new(loaded))
        };
        match self.worker.run(READ_LIMIT, read_if_changed).await {
            Some(Found::Left) => {
                (self.sources, self.candidate) = Default::default();
                board.raise(TOPIC, left());
                return Update::Leave;
            }
            Some(Found::Changed(sources, loaded)) => {
                self.sources = sources;
                let is_new =
                    |new: &Credential| current.is_none_or(|client| *client.credential() != *new);
                self.candidate = board.check(TOPIC, *loaded).filter(is_new).map(Box::new);
            }
            Some(Found::Unchanged) | None => {}
        }
        let Some(candidate) = self.candidate.take() else { return Update::Keep };
        let verdict = match current {
            Some(current) => {
                credential_watcher::trial(
                    &Arc::new(*candidate.clone()),
                    &current.credential(),
                    Some(name),
                )
                .await
            }
            None => Ok(()),
        };
        match verdict {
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
