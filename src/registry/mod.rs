//! A registry of Nodes that speaks the Kubernetes API. `docs/registry.md` gives its scope.
//!
//! [`api`] takes a request through its caller's [`budget`] and the [`policy`] to [`reads`],
//! [`watch`] or [`writes`]. Those treat every kind alike, through the hooks of its [`kind`], and
//! keep objects in the [`store`], over the [`database`].

mod admission;
mod api;
mod authenticator;
mod body;
mod budget;
pub mod certificates;
mod collection;
mod context;
pub mod database;
mod discovery;
mod field;
pub mod integrity;
mod kind;
mod kinds;
mod limits;
mod liveness;
mod metadata;
pub mod policy;
mod protobuf;
mod proxy;
mod reads;
mod request;
mod reviews;
mod scale;
mod schema;
mod signer;
mod status;
mod store;
mod stored;
mod table;
mod upkeep;
mod view;
mod watch;
mod writes;

use std::{fs::File, net::SocketAddr, sync::Arc};

use nix::sys::resource::{Resource, getrlimit};
use tokio::{net::TcpListener, sync::watch::Sender};
use tracing::warn;

pub use self::upkeep::ROUND;
use self::{
    authenticator::Authenticator,
    certificates::Certificates,
    context::Registry,
    database::Database,
    store::{Opened, Store},
    upkeep::Renewer,
};
use crate::{
    host::network::AddressMonitor,
    https::{self, Limits},
    model::problem::Problem,
    runtime::{pool::Pool, state::StateDir, supervisor::Health, task::Task},
};

const LIMITS: Limits = Limits { connections: 20_000, strangers: 2048 };

/// The folder, within a state folder, that holds a registry.
pub fn folder(state: &StateDir) -> StateDir {
    StateDir::at(state.file("registry"))
}

/// Serves until it is dropped.
pub struct Running {
    registry: Registry,
    _tasks: [Task; 6],
    _lock: File,
}

impl Running {
    /// `listen` is called once the folder is ours. `names` are any beside the host's own. Blocks.
    #[expect(clippy::disallowed_methods, reason = "nothing is served yet")]
    pub fn start(
        folder: &StateDir,
        listen: impl FnOnce() -> Result<TcpListener, Problem>,
        names: Vec<String>,
        health: &Health,
    ) -> Result<Self, Problem> {
        let lock = folder.lock()?;
        let mut database = Database::open_or_create(folder)?;
        let authority = database.authority()?;
        let authenticator = Authenticator::new(Database::open(folder)?, Database::open(folder)?)?;
        let Opened { store, committer, damaged } = Store::open(database, health.problem_slot())?;
        for damage in damaged {
            warn!(
                "The row {damage} of {} is damaged, and is not served. Create that object again, \
                 or restore a backup.",
                database::FILE
            );
        }
        let listener = listen()?;
        let address = listener.local_addr().map_err(|error| folder.problem(&error))?;
        // Opened first, so that no address can arrive unseen after the names have been read.
        let addresses = if address.ip().is_loopback() { None } else { open_address_monitor() };
        let own =
            Certificates::issue(authority, address, certificates::names(address.ip(), &names))?;
        let problem = health.problem_slot();
        // On a full disk this fails, and the registry serves all the same.
        let admin = problem.record_result(own.publish(folder, &authenticator));
        let tls = Sender::new(own.tls.clone());
        let registry = Registry {
            address,
            store,
            authenticator,
            accounts: Arc::default(),
            certificates: Sender::new(Arc::new(own)),
            parsing: Pool::new(1),
            signing: Pool::new(1),
        };
        let server = https::serve(
            listener,
            tls.subscribe(),
            connection_limits(),
            Arc::new(registry.clone()),
        );
        let renewer = Renewer {
            registry: registry.clone(),
            folder: folder.clone(),
            names,
            addresses,
            tls,
            admin,
            problem,
        };
        let tasks = [
            Task::spawn(committer.run()),
            Task::spawn(server),
            Task::spawn(liveness::run(registry.store.clone(), health.clone())),
            Task::spawn(upkeep::revocation_loop(registry.clone(), health.problem_slot())),
            Task::spawn(upkeep::expiry_loop(registry.clone())),
            Task::spawn(renewer.run()),
        ];
        Ok(Self { registry, _tasks: tasks, _lock: lock })
    }

    pub fn address(&self) -> SocketAddr {
        self.registry.address
    }

    pub fn certificates(&self) -> Arc<Certificates> {
        self.registry.certificates.borrow().clone()
    }
}

/// A quarter of the file descriptors is kept for the database, the proxy and the controller.
fn connection_limits() -> Limits {
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    let connections = usize::try_from(descriptors / 4 * 3).unwrap_or(usize::MAX);
    if connections >= LIMITS.connections {
        return LIMITS;
    }
    tracing::info!(
        "With {descriptors} file descriptors, the registry takes at most {connections} \
         connections. For more hosts than that, raise LimitNOFILE."
    );
    Limits { connections, strangers: LIMITS.strangers.min(connections / 2) }
}

fn open_address_monitor() -> Option<AddressMonitor> {
    let opened = AddressMonitor::open();
    if let Err(error) = &opened {
        warn!("Cannot follow address changes: {error}. They are looked for every minute.");
    }
    opened.ok()
}
