//! hostlet's own registry, as a server for tests.

use std::{
    ops::Deref,
    sync::{Mutex, MutexGuard},
};

use hostlet::{registry::database::Database, runtime::state::StateDir};

use super::*;

pub struct Registry {
    host: Mutex<Agent>,
    cluster: Cluster,
}

impl Deref for Registry {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Registry {
    pub fn start() -> Self {
        Self::start_on(Agent::bare("registry"), "127.0.0.1")
    }

    /// A registry that is not on loopback dials a Node's own address, so it needs tests/bin/suite.
    pub fn start_on(mut host: Agent, ip: &str) -> Self {
        let port = free_port();
        host.write("hostlet.d/10-registry.toml", &format!("registry.listen = '{ip}:{port}'"));
        host.start_as("registry serve").wait_for_log("administrator's kubeconfig");
        let mut database = Database::open(&StateDir::at(host.file("state/registry"))).unwrap();
        let authority = Authority {
            certificate: String::from_utf8(database.authority().unwrap().roots.pem.to_vec())
                .unwrap(),
            key: database.setting("ca_key").unwrap().unwrap(),
        };
        let agent_listen = if ip == "127.0.0.1" { "127.0.0.1:0" } else { "0" };
        Self { cluster: Cluster::new(port, authority, agent_listen), host: Mutex::new(host) }
    }

    /// The process, and its folder.
    pub fn host(&self) -> MutexGuard<'_, Agent> {
        hostlet::runtime::task::lock(&self.host)
    }

    /// Kills it, and starts it again.
    pub fn restart(&self) {
        self.host().start_as("registry serve").wait_for_log("administrator's kubeconfig");
        wait_for("the registry", SOON, || self.admin.try_get("/version").ok());
    }

    /// Runs `hostlet registry ARGUMENTS`.
    #[track_caller]
    pub fn command(&self, arguments: &str) -> String {
        self.host().run(&format!("registry {arguments}")).ok()
    }

    /// The arguments after `hostlet`, with a new token.
    pub fn join_command(&self) -> String {
        self.command("token").trim().replacen("hostlet ", "", 1)
    }

    /// The file that `registry kubeconfig ARGUMENTS` prints.
    pub fn issue(&self, arguments: &str) -> std::path::PathBuf {
        let file = self.file(&format!("issued-{}", serial()));
        std::fs::write(&file, self.command(&format!("kubeconfig {arguments}"))).unwrap();
        file
    }
}
