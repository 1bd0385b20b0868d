//! Reads the host's facts, on request and whenever its addresses change.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    cluster::Server,
    config::AgentConfig,
    host::{self, facts::Group, network::AddressMonitor},
    model::{
        declared::Mode,
        facts::Facts,
        names::NodeName,
        problem::{Problem, Reason},
        text::abbreviate_list,
    },
    plan::{
        addresses::{self, Choice},
        conditions::Pressure,
        desired_node::capacity,
        inputs::{Advertised, Host, Role},
    },
    runtime::{
        pool::{Pool, READ_DEADLINE},
        sink::Sink,
    },
};

/// How often a host is read while that fails, or while it has no name for its Node.
const POLL: Duration = Duration::from_secs(1);
/// After this the server's last addresses are used, so that silent DNS delays no fact for long.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq)]
pub struct HostRequest {
    pub id: u64,
    /// The route to it picks the Node's address.
    pub server: Option<Server>,
    /// Whether the Node has no name yet.
    pub awaits_name: bool,
}

#[derive(Debug, Clone)]
pub struct HostUpdate {
    pub id: u64,
    /// `None` until it is known which machine this is.
    pub facts: Option<Facts>,
    /// Names what hangs. Those facts are as they were last read.
    pub problem: Option<Problem>,
}

/// The host as last read, and what follows from that.
#[derive(Debug, Clone, Default)]
pub struct HostSnapshot {
    pub facts: Facts,
    pressure: Pressure,
    /// `None` if the interfaces could not be read.
    pub choice: Option<Result<Choice, Problem>>,
}

impl HostSnapshot {
    /// What takes this snapshot's place after a new reading.
    pub fn next(&self, facts: Facts, config: &AgentConfig) -> Self {
        let choice = facts
            .network
            .as_ref()
            .map(|network| addresses::choose(&config.node.addresses, network));
        Self { pressure: self.pressure.next(&facts), choice, facts }
    }

    /// The addresses to advertise.
    pub fn addresses(&self) -> &[IpAddr] {
        match &self.choice {
            Some(Ok(choice)) => &choice.addresses,
            _ => &[],
        }
    }

    pub fn role(
        &self,
        config: &AgentConfig,
        endpoint: Advertised,
        last_boot_id: Option<String>,
    ) -> Role {
        if config.node.mode == Mode::Companion {
            return Role::Companion;
        }
        let present = self.facts.network.iter().flat_map(|network| &network.addresses);
        let host = Host {
            system: self.facts.system.clone(),
            capacity: capacity(&self.facts),
            present_addresses: present.map(|address| address.ip).collect(),
            addresses: self.choice.as_ref().map(|_| self.addresses().to_vec()),
            pressure: self.pressure,
            endpoint,
            last_boot_id,
            recreate: config.node.recreate,
        };
        Role::Owner(host.into())
    }
}

pub struct HostReader {
    pools: [(Group, Pool); 5],
    facts: Option<Facts>,
    server_addresses: Vec<SocketAddr>,
}

impl Default for HostReader {
    fn default() -> Self {
        Self {
            pools: Group::ALL.map(|group| (group, Pool::new(1))),
            facts: None,
            server_addresses: Vec::new(),
        }
    }
}

impl HostReader {
    /// Sends an update after each reading. It ends when `requests` is closed.
    pub async fn run(
        mut self,
        mut requests: watch::Receiver<HostRequest>,
        updates: Sink<HostUpdate>,
    ) {
        // Without netlink, the resync timer still brings every change.
        let mut monitor = AddressMonitor::open().ok();
        loop {
            let request = requests.borrow_and_update().clone();
            let problem = self.refresh(request.server.as_ref()).await.err();
            let awaits_name = request.awaits_name
                && self
                    .facts
                    .as_ref()
                    .is_some_and(|facts| NodeName::is_placeholder(&facts.system.host_name));
            let needs_poll = problem.is_some() || awaits_name;
            updates.send(HostUpdate { id: request.id, facts: self.facts.clone(), problem });
            let addresses_changed = async {
                match &mut monitor {
                    Some(monitor) => monitor.changed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                changed = requests.changed() => if changed.is_err() { return },
                () = addresses_changed => {}
                () = sleep(POLL), if needs_poll => {}
            }
        }
    }

    pub async fn read(&mut self, server: Option<&Server>) -> Result<Facts, Problem> {
        self.refresh(server).await?;
        Ok(self.facts.clone().unwrap_or_default())
    }

    async fn refresh(&mut self, server: Option<&Server>) -> Result<(), Problem> {
        if let Some(server) = server {
            self.resolve(server).await;
        }
        let mut hanging = Vec::new();
        for (group, pool) in self.pools.clone() {
            let server = self.server_addresses.clone();
            let earlier = self.facts.clone().unwrap_or_default();
            #[expect(clippy::disallowed_methods, reason = "runs in the group's pool")]
            let read = move || host::facts::read(group, &server, earlier);
            if !pool.is_in_use()
                && let Ok(facts) = pool.run(READ_DEADLINE, read).await
            {
                self.facts = Some(facts);
                continue;
            }
            hanging.push(group);
            if self.facts.is_none() {
                break;
            }
        }
        if hanging.is_empty() {
            return Ok(());
        }
        let cause = format!("Reading {} hangs", abbreviate_list(hanging));
        Err(Problem::new(Reason::HostUnreadable, cause, "Look for a dead mount or a failing disk."))
    }

    async fn resolve(&mut self, server: &Server) {
        let deadline =
            if self.server_addresses.is_empty() { READ_DEADLINE } else { LOOKUP_DEADLINE };
        if let Ok(Ok(mut addresses)) = timeout(deadline, server.addresses()).await {
            // Round-robin DNS must not move the Node's address.
            addresses.sort();
            self.server_addresses = addresses;
        }
    }
}
