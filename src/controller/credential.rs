//! The controller's credential: a kubeconfig, or else its pod's service account.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tracing::info;

use super::context::Controller;
use crate::{
    cluster::{
        Credential, CredentialFiles, Server,
        credential_watcher::{CredentialWatcher, Request, Update},
        kubeconfig,
    },
    config::ControllerConfig,
    model::problem::{Problem, Reason},
    runtime::{sink::Sink, task::Worker},
};

const POLL: Duration = Duration::from_secs(10);

#[expect(
    clippy::disallowed_methods,
    reason = "runs at the start, or in the credential watcher's pool"
)]
pub fn load(config: &ControllerConfig, files: &mut CredentialFiles) -> Result<Credential, Problem> {
    if let Some(path) = &config.kubeconfig {
        return kubeconfig::load(path, files);
    }
    kubeconfig::in_cluster(files).unwrap_or_else(|| {
        let remedy = "Set controller.kubeconfig, or run it in a pod.";
        Err(Problem::new(Reason::NotConfigured, "The controller has no credential", remedy))
    })
}

/// Picks up replaced files. Never returns.
pub async fn follow(controller: &Controller, mut config: watch::Receiver<Arc<ControllerConfig>>) {
    let in_use = controller.client.credential();
    let client = controller.client.clone();
    let problem = controller.health.problem_slot();
    let updates = Sink::new(move |update: Update| {
        problem.set(update.problem);
        if let Some(new) = update.credential.filter(|new| *new != client.credential()) {
            info!("Authenticating as {new}.");
            client.replace_credential(new);
        }
    });
    let mut watcher = Worker::default();
    for id in 0.. {
        let current = config.borrow_and_update().clone();
        let server = in_use.server.clone();
        #[expect(clippy::disallowed_methods, reason = "runs in the credential watcher's pool")]
        let load = Arc::new(move |files: &mut CredentialFiles| {
            for_server(load(&current, files)?, &server)
        });
        watcher.send(Request { id, load, node: None, interval: POLL }, |requests| {
            CredentialWatcher::new(Some(in_use.clone())).run(requests, updates.clone())
        });
        if config.changed().await.is_err() {
            return;
        }
    }
}

/// The caches and the election are those of one cluster.
fn for_server(credential: Credential, server: &Server) -> Result<Credential, Problem> {
    if credential.server != *server {
        return Err(Problem::new(
            Reason::RestartNeeded,
            "The controller's server has changed",
            "Restart it.",
        ));
    }
    Ok(credential)
}
