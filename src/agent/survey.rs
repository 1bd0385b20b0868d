//! The agent's picture of its host, and the Node that follows from it.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use tracing::info;

use super::READ_LIMIT;
use crate::{
    cluster::Server,
    config::Settings,
    host,
    model::{
        declared::Mode,
        facts::Facts,
        names::NodeName,
        problem::{Problem, Reason},
        text::abbreviate_list,
    },
    node::Goal,
    plan::{
        addresses::{self, Choice},
        conditions::Pressure,
        desired::{Advertised, Desired, Host},
    },
    runtime::{blocking::Worker, board::Board},
};

#[derive(Default)]
pub struct Survey {
    pub facts: Facts,
    pressure: Pressure,
    /// `None` until the interfaces have been read.
    choice: Option<Result<Choice, Problem>>,
    server_addresses: Vec<SocketAddr>,
    resolver: Worker<Vec<SocketAddr>>,
    reader: Worker<Facts>,
}

fn resolve(server: &Server) -> Vec<SocketAddr> {
    let mut addresses: Vec<_> =
        server.host_and_port().to_socket_addrs().into_iter().flatten().collect();
    // Round-robin DNS must not move the Node's address.
    addresses.sort();
    addresses
}

impl Survey {
    /// One reading, for a command that may block.
    pub fn once(server: Option<&Server>, settings: &Settings) -> Self {
        let mut survey = Self::default();
        let server = server.map(resolve).unwrap_or_default();
        survey.take_in(host::facts::read(&server, &Facts::default()), settings);
        survey
    }

    pub(super) async fn read_again(&mut self, server: Server, settings: &Settings, board: &Board) {
        let resolved = self.resolver.run(READ_LIMIT, move || resolve(&server)).await;
        if let Some(addresses) = resolved.filter(|addresses| !addresses.is_empty()) {
            self.server_addresses = addresses;
        }
        let server = self.server_addresses.clone();
        let earlier = self.facts.clone();
        let facts = self.reader.run(READ_LIMIT, move || host::facts::read(&server, &earlier)).await;
        let hang = || {
            Problem::new(
                Reason::HostUnreadable,
                "Reading the host hangs",
                "Check its root file system.",
            )
        };
        let facts = board.check("host", facts.ok_or_else(hang)).unwrap_or_else(|| Facts {
            system: host::facts::system(&self.facts.system),
            ..self.facts.clone()
        });
        let before = self.addresses().to_vec();
        self.take_in(facts, settings);
        if settings.node.mode == Mode::Owner {
            board.set("address", self.choice.clone().and_then(Result::err));
            if let Some(Ok(choice)) = self.choice.as_ref().filter(|_| self.addresses() != before) {
                info!(
                    "Advertising {}, because {}.",
                    abbreviate_list(&choice.addresses),
                    choice.why
                );
            }
        }
    }

    fn take_in(&mut self, facts: Facts, settings: &Settings) {
        self.pressure = self.pressure.next(&facts);
        self.choice =
            facts.network.as_ref().map(|n| addresses::choose(&settings.node.addresses, n));
        self.facts = facts;
    }

    /// The addresses to advertise.
    pub fn addresses(&self) -> &[IpAddr] {
        self.choice.iter().flatten().next().map_or(&[], |choice| &choice.addresses)
    }

    pub fn desired(&self, name: &NodeName, settings: &Settings, endpoint: Advertised) -> Desired {
        let mut desired = Desired::declared(name.clone(), &settings.declared);
        if settings.node.mode == Mode::Owner {
            let addresses = self.choice.as_ref().map(|_| self.addresses());
            desired.add_host(&Host {
                facts: &self.facts,
                addresses,
                pressure: self.pressure,
                endpoint,
            });
        }
        desired
    }

    pub(super) fn goal(
        &self,
        name: &NodeName,
        settings: &Settings,
        endpoint: Advertised,
        last_boot_id: Option<String>,
        reloads: u64,
    ) -> Goal {
        let present = self.facts.network.iter().flat_map(|network| &network.addresses);
        Goal {
            desired: self.desired(name, settings, endpoint),
            mode: settings.node.mode,
            recreate: settings.node.recreate,
            system: self.facts.system.clone(),
            addresses: present
                .map(|address| address.ip)
                .chain(self.addresses().iter().copied())
                .collect(),
            last_boot_id,
            reloads,
        }
    }
}
