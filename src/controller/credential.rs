//! The controller's credential: a kubeconfig, or else its pod's service account.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};
use tracing::info;

use super::Controller;
use crate::{
    cluster::{Credential, CredentialFiles, credential_watcher, kubeconfig},
    config::Settings,
    model::problem::{Problem, Reason},
    runtime::{
        blocking::{READ_LIMIT, Worker},
        timing::jittered,
    },
};

const POLL: Duration = Duration::from_secs(10);

pub fn load(settings: &Settings) -> Result<Credential, Problem> {
    let none = || {
        Problem::new(
            Reason::NotConfigured,
            "The controller has no credential",
            "Set controller.kubeconfig, or run it in a pod.",
        )
    };
    match settings.controller.kubeconfig.as_ref().or(settings.kubeconfig.as_ref()) {
        Some(path) => kubeconfig::load(path, &mut CredentialFiles::default()),
        None => kubeconfig::in_cluster(&mut CredentialFiles::default()).ok_or_else(none)?,
    }
}

/// Picks up replaced files. Never returns.
pub async fn follow(
    Controller { client, monitor, .. }: &Controller,
    settings: watch::Receiver<Arc<Settings>>,
) {
    let mut worker = Worker::default();
    loop {
        sleep(jittered(POLL, 0.9..1.1)).await;
        let settings = settings.borrow().clone();
        let Some(loaded) = worker.run(READ_LIMIT, move || load(&settings)).await else { continue };
        let adopt = async {
            let new = loaded?;
            let old = client.credential();
            if new.server != old.server {
                return Err(Problem::new(
                    Reason::RestartNeeded,
                    "The controller's server has changed",
                    "Restart it.",
                ));
            }
            if new != *old {
                credential_watcher::trial(&Arc::new(new.clone()), &old, None).await?;
                info!("Authenticating as {new}.");
                client.replace_credential(new.into());
            }
            Ok(())
        };
        monitor.board.check("credential", adopt.await);
    }
}
