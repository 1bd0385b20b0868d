//! hostlet's own registry, as a server for tests.

use std::{
    ops::Deref,
    sync::{Mutex, MutexGuard},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hostlet::{
    cluster::Connection, model::signing::CLIENT_SIGNER, pki::issue::PrivateKey,
    registry::database::Database, runtime::state::StateDir,
};
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming};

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

    /// A new token.
    pub fn token(&self) -> String {
        self.join_command().split(' ').nth(3).unwrap().into()
    }

    /// The file that `registry kubeconfig ARGUMENTS` prints.
    pub fn issue(&self, arguments: &str) -> std::path::PathBuf {
        let file = self.file(&format!("issued-{}", serial()));
        std::fs::write(&file, self.command(&format!("kubeconfig {arguments}"))).unwrap();
        file
    }
}

/// A request for the client certificate of `node`, as `hostlet join` makes it.
pub fn signing_request(node: &str, key: &PrivateKey) -> Value {
    let pem = key.request(&node.parse().unwrap(), &[]).unwrap();
    let spec = json!({
        "request": BASE64_STANDARD.encode(pem),
        "signerName": CLIENT_SIGNER,
        "usages": ["digital signature", "client auth"],
    });
    json!({"metadata": {"generateName": "request-"}, "spec": spec})
}

impl Api {
    /// One request with a JSON body, on a new connection. A PATCH is a merge patch.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Answer {
        let media =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header("content-type", media);
        self.raw(None, request.body(body.to_string().into()).unwrap())
    }

    /// Starts a GET on a new connection, and leaves its answer unread.
    pub fn open(&self, path: &str) -> OpenAnswer {
        let connection = RUNTIME.block_on(self.connect(None)).unwrap();
        let request = self.signed(Request::get(path).body(Default::default()).unwrap());
        let answer = RUNTIME.block_on(connection.send(request)).unwrap();
        OpenAnswer { answer, _connection: connection }
    }
}

pub struct OpenAnswer {
    pub answer: Response<Incoming>,
    _connection: Connection,
}

impl OpenAnswer {
    /// All that arrives before the answer ends or breaks off.
    pub fn rest(mut self) -> String {
        let mut bytes = Vec::new();
        let read = async {
            while let Some(Ok(frame)) = self.answer.frame().await {
                bytes.extend(frame.into_data().unwrap_or_default());
            }
        };
        RUNTIME.block_on(async { tokio::time::timeout(SOON, read).await }).expect("it goes on");
        String::from_utf8_lossy(&bytes).into()
    }
}
