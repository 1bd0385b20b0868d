//! The loops that end credentials, expire objects and renew the registry's own certificates.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rustls::ServerConfig;
use tokio::{
    sync::watch,
    task::{JoinSet, yield_now},
    time::{Instant, sleep, timeout},
};

use super::{
    authenticator::{Credential, TOKEN_USER_PREFIX},
    certificates::{self, Certificates},
    context::Registry,
    database::Database,
    kinds,
    store::Store,
};
use crate::{
    host::network::AddressMonitor,
    model::problem::Problem,
    runtime::{pool::Pool, problems::ProblemSlot, state::StateDir, timing::jittered},
};

/// How soon a revocation takes effect.
pub const ROUND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub async fn revocation_loop(registry: Registry, problem: ProblemSlot) {
    loop {
        sleep(ROUND).await;
        problem.record_result(registry.authenticator.refresh().await);
        registry.accounts.sweep(|credential| registry.authenticator.accepts(credential));
    }
}

/// Runs each minute, and as soon as a token has ended.
pub async fn expiry_loop(Registry { store, authenticator, .. }: Registry) {
    let has_ended = |owner: &str| {
        owner.strip_prefix(TOKEN_USER_PREFIX).is_some_and(|id| authenticator.token(id).is_none())
    };
    loop {
        let due = Instant::now() + jittered(MINUTE, 0.9..1.1);
        let mut tokens = authenticator.tokens();
        expire(&store, has_ended).await;
        while Instant::now() < due
            && tokens.iter().all(|token| authenticator.token(token.id()).is_some())
        {
            tokens = authenticator.tokens();
            sleep(ROUND).await;
        }
    }
}

/// Deletes the objects that are too old, and those whose owner `has_ended`.
async fn expire(store: &Store, has_ended: impl Fn(&str) -> bool) {
    for &kind in kinds::ALL {
        let Some(expiry) = &kind.expiry else { continue };
        for batch in store.all(kind).chunks(128) {
            let mut removals = JoinSet::new();
            for stored in batch {
                let age = stored.since.elapsed();
                let is_old = age >= expiry.after && !(expiry.is_kept)(&stored.json, age);
                if is_old || kind.is_private && stored.owner.as_deref().is_some_and(&has_ended) {
                    let store = store.clone();
                    let stored = stored.clone();
                    removals.spawn(async move { store.remove(kind, &stored).await });
                }
            }
            removals.join_all().await;
            yield_now().await;
        }
    }
}

/// Renews the registry's certificates and the administrator's kubeconfig: as they age, when the
/// host's addresses or name change, when the clock steps, and when that file is revoked.
pub struct Renewer {
    pub registry: Registry,
    pub folder: StateDir,
    /// The names that are configured, beside the host's own.
    pub names: Vec<String>,
    pub addresses: Option<AddressMonitor>,
    pub tls: watch::Sender<Arc<ServerConfig>>,
    /// What the administrator's kubeconfig holds. `None` if it could not be written.
    pub admin: Option<Credential>,
    pub problem: ProblemSlot,
}

impl Renewer {
    pub async fn run(mut self) {
        let pool = Pool::new(1);
        loop {
            self.wait_until_due().await;
            let registry = self.registry.clone();
            let folder = self.folder.clone();
            let names = self.names.clone();
            let result = pool.run(MINUTE, move || renew(&registry, &folder, &names)).await;
            let result = result.unwrap_or_else(|stalled| Err(self.folder.problem(&stalled.into())));
            self.admin = self.problem.record_result(result);
            self.tls.send_replace(self.registry.certificates.borrow().tls.clone());
        }
    }

    async fn wait_until_due(&mut self) {
        let pause = if self.admin.is_some() { MINUTE } else { RETRY_INTERVAL };
        let due = Instant::now() + jittered(pause, 0.9..1.1);
        loop {
            match &mut self.addresses {
                Some(addresses) => {
                    if timeout(ROUND, addresses.changed()).await.is_ok() {
                        return;
                    }
                }
                None => sleep(ROUND).await,
            }
            let Registry { authenticator, certificates, .. } = &self.registry;
            if Instant::now() >= due
                || !certificates.borrow().are_current(Timestamp::now())
                || self.admin.as_ref().is_some_and(|admin| !authenticator.accepts(admin))
            {
                return;
            }
        }
    }
}

/// Blocks.
#[expect(clippy::disallowed_methods, reason = "runs in the pool for certificates")]
fn renew(
    registry: &Registry,
    folder: &StateDir,
    configured: &[String],
) -> Result<Credential, Problem> {
    let names = certificates::names(registry.address.ip(), configured);
    let mut own = registry.certificates.borrow().clone();
    if own.names != names || !own.are_current(Timestamp::now()) {
        let authority = Database::open(folder)?.authority()?;
        own = Arc::new(Certificates::issue(authority, registry.address, names)?);
        registry.certificates.send_replace(own.clone());
    }
    own.publish(folder, &registry.authenticator)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::store;

    const HOUR: Duration = Duration::from_hours(1);

    #[tokio::test(start_paused = true)]
    async fn an_event_lasts_an_hour_and_a_pending_request_a_day() {
        let kinds = [&kinds::EVENTS, &kinds::SIGNING_REQUESTS];
        let (store, _folder) = store::holding(&kinds).await;
        for (wait, left) in [(HOUR / 2, [1, 1]), (HOUR, [0, 1]), (HOUR * 24, [0, 0])] {
            tokio::time::advance(wait).await;
            expire(&store, |_| false).await;
            assert_eq!(kinds.map(|kind| store.all(kind).len()), left);
        }
    }
}
