//! A registry of Nodes that speaks the Kubernetes API. `docs/registry.md` gives its scope.
//!
//! [`api`] takes a request through [`policy`] to [`reads`], [`watch`] or [`writes`]. Those know no
//! kind but through [`kinds`], and keep objects in the [`store`], over the [`database`].

mod admission;
mod api;
mod authenticator;
pub mod certificates;
mod collection;
mod context;
pub mod database;
mod discovery;
mod field;
mod kind;
mod kinds;
mod liveness;
mod metadata;
pub mod policy;
mod protobuf;
mod proxy;
mod reads;
mod request;
mod scale;
mod schema;
mod signer;
mod status;
mod store;
mod table;
mod watch;
mod writes;

use std::{fs::File, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    net::TcpListener,
    sync::watch::Sender,
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::warn;

use self::{
    authenticator::Authenticator, certificates::Certificates, context::Registry,
    database::Database, liveness::Liveness, store::Store,
};
use crate::{
    host::network::AddressMonitor,
    https::{self, Limits},
    model::problem::Problem,
    runtime::{pool::Pool, state::StateDir, supervisor::Health, task::Task, timing::jittered},
};

const LIMITS: Limits = Limits { connections: 20_000, strangers: 2048 };
const MINUTE: Duration = Duration::from_secs(60);
/// How soon a revocation takes effect.
pub const ROUND: Duration = Duration::from_secs(1);

/// The folder, within a state folder, that holds a registry.
pub fn folder(state: &StateDir) -> StateDir {
    StateDir::at(state.file("registry"))
}

/// Serves until it is dropped.
pub struct Running {
    registry: Arc<Registry>,
    _tasks: [Task; 5],
    _lock: File,
}

impl Running {
    /// `listen` is called once the folder is ours. `names` are any beside the host's own.
    pub fn start(
        folder: &StateDir,
        listen: impl FnOnce() -> Result<TcpListener, Problem>,
        names: Vec<String>,
        health: &Health,
    ) -> Result<Self, Problem> {
        let _lock = folder.lock()?;
        let (store, committer) =
            Store::open(Database::open_or_create(folder)?, health.problem_slot())?;
        let listener = listen()?;
        let address = listener.local_addr().map_err(|error| folder.problem(&error))?;
        // Opened first, so that no address can arrive unseen after the names have been read.
        let changes = if address.ip().is_loopback() { None } else { open_address_monitor() };
        let own = Certificates::issue(folder, address, certificates::names(address.ip(), &names))?;
        let tls = Sender::new(own.tls.clone());
        let authenticator = Authenticator::new(Database::open(folder)?);
        let registry = Arc::new(Registry {
            address,
            store,
            authenticator,
            certificates: Sender::new(Arc::new(own)),
        });
        let _tasks = [
            Task::spawn(committer),
            Task::spawn(https::serve(listener, tls.subscribe(), LIMITS, registry.clone())),
            Task::spawn(registry.clone().node_lifecycle_loop(health.clone())),
            Task::spawn(registry.clone().expiry_loop()),
            Task::spawn(registry.clone().certificate_loop(
                folder.clone(),
                names,
                changes,
                tls,
                health.clone(),
            )),
        ];
        Ok(Self { registry, _tasks, _lock })
    }

    pub fn address(&self) -> SocketAddr {
        self.registry.address
    }

    pub fn certificates(&self) -> Arc<Certificates> {
        self.registry.certificates.borrow().clone()
    }
}

impl Registry {
    async fn node_lifecycle_loop(self: Arc<Self>, health: Health) {
        let watchdog = health.watchdog.register();
        let mut liveness = Liveness::new();
        let mut marking = JoinSet::new();
        loop {
            watchdog.feed(ROUND);
            sleep(ROUND).await;
            self.authenticator.read_revocations();
            for write in liveness.round(&self.store) {
                let store = self.store.clone();
                marking.spawn(async move { store.write(write).await });
            }
            // What fails is due again in the next round.
            while marking.join_next().await.is_some() {}
        }
    }

    async fn expiry_loop(self: Arc<Self>) {
        loop {
            sleep(jittered(MINUTE, 0.9..1.1)).await;
            expire(&self.store).await;
        }
    }

    /// Issues the certificates again as they age, and when the host's addresses or name change.
    async fn certificate_loop(
        self: Arc<Self>,
        folder: StateDir,
        configured: Vec<String>,
        mut changes: Option<AddressMonitor>,
        tls: Sender<Arc<rustls::ServerConfig>>,
        health: Health,
    ) {
        let pool = Pool::new(1);
        let problem = health.problem_slot();
        loop {
            let pause = jittered(MINUTE, 0.9..1.1);
            match &mut changes {
                Some(changes) => drop(timeout(pause, changes.changed()).await),
                None => sleep(pause).await,
            }
            let own = self.certificates.borrow().clone();
            let address = self.address;
            let configured = configured.clone();
            let state = folder.clone();
            let renew = move || {
                let names = certificates::names(address.ip(), &configured);
                if own.serves(&names, jiff::Timestamp::now()) {
                    return Ok(None);
                }
                Certificates::issue(&state, address, names).map(Some)
            };
            let renewal = async {
                pool.run(MINUTE, renew).await.map_err(|stalled| folder.problem(&stalled.into()))?
            };
            if let Some(own) = problem.record_result(renewal.await).flatten() {
                tls.send_replace(own.tls.clone());
                self.certificates.send_replace(Arc::new(own));
            }
        }
    }
}

fn open_address_monitor() -> Option<AddressMonitor> {
    let opened = AddressMonitor::open();
    if let Err(error) = &opened {
        warn!("Cannot follow address changes: {error}. They are looked for every minute.");
    }
    opened.ok()
}

async fn expire(store: &Store) {
    let mut removals = JoinSet::new();
    for &kind in kinds::ALL {
        let Some(expiry) = &kind.expiry else { continue };
        for stored in store.all(kind) {
            let age = stored.since.elapsed();
            if age >= expiry.after && !(expiry.is_kept)(&stored.json, age) {
                let store = store.clone();
                removals.spawn(async move { writes::remove(&store, kind, &stored).await });
            }
        }
    }
    removals.join_all().await;
    kinds::ALL
        .iter()
        .for_each(|kind| store.with(kind, |collection, _| collection.forget_departed_watchers()));
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[tokio::test(start_paused = true)]
    async fn an_event_lasts_an_hour_and_a_pending_request_a_day() {
        let kinds = [&kinds::EVENTS, &kinds::SIGNING_REQUESTS];
        let (store, _folder) = store::holding(&kinds).await;
        for (wait, left) in [(HOUR / 2, [1, 1]), (HOUR, [0, 1]), (HOUR * 24, [0, 0])] {
            tokio::time::advance(wait).await;
            expire(&store).await;
            assert_eq!(kinds.map(|kind| store.all(kind).len()), left);
        }
    }
}
