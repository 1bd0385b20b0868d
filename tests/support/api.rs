//! A blocking client for any HTTPS server that a test has started.

use std::{
    path::Path,
    sync::mpsc,
    time::{Duration, Instant},
};

pub use hostlet::model::node::Node;
use hostlet::{
    cluster::{
        ApiError, Client, Connection, Credential, CredentialFiles, Server, kubeconfig,
        watch::{WatchEvent, Watcher},
    },
    pki::tls,
};
use http_body_util::BodyExt;
use hyper::{HeaderMap, Method, Request, body::Bytes};
use serde_json::{Value, json};

use super::{RUNTIME, SOON, wait_for};

#[derive(Clone)]
pub struct Api {
    pub client: Client,
}

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

impl Api {
    pub fn of(kubeconfig: &Path) -> Self {
        Self::with(kubeconfig::load(kubeconfig, &mut CredentialFiles::default()).unwrap())
    }

    pub fn with(credential: Credential) -> Self {
        Self { client: Client::new(credential) }
    }

    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        RUNTIME.block_on(self.client.write(method, path, body))
    }

    pub fn try_get(&self, path: &str) -> Result<Value, ApiError> {
        RUNTIME.block_on(self.client.get(path))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.try_get(path).unwrap()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) -> Value {
        self.send(Method::POST, path, &object).unwrap()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.send(Method::PATCH, path, &patch).unwrap()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.send(Method::DELETE, path, &json!({})).unwrap();
    }

    /// One request on a new connection to `server`, whose certificate is not checked if it is
    /// another than this credential's own.
    pub fn raw(&self, server: Option<&str>, request: Request<Bytes>) -> Answer {
        RUNTIME.block_on(async {
            let connection = self.connect(server).await.unwrap();
            let (head, body) = connection.send(self.signed(request)).await.unwrap().into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let body = String::from_utf8_lossy(&body).into_owned();
            Answer { code: head.status.as_u16(), headers: head.headers, body }
        })
    }

    pub async fn connect(&self, server: Option<&str>) -> Result<Connection, ApiError> {
        let credential = self.client.credential();
        let identity = credential.identity.as_ref();
        match server {
            None => {
                Connection::open(
                    &credential.server,
                    tls::client(&credential.roots, identity).unwrap(),
                )
                .await
            }
            Some(server) => {
                let tls = tls::client_with_verifier(identity, |_| true).unwrap();
                Connection::open(&Server::parse(server, None).unwrap(), tls).await
            }
        }
    }

    pub fn signed(&self, mut request: Request<Bytes>) -> Request<Bytes> {
        if let Some(token) = &self.client.credential().token {
            let value = format!("Bearer {}", token.expose()).parse().unwrap();
            request.headers_mut().insert("authorization", value);
        }
        request
    }

    pub fn fetch(&self, path: &str) -> Answer {
        self.raw(None, Request::get(path).body(Bytes::new()).unwrap())
    }

    /// Asks the endpoint on a loopback `port`.
    pub fn fetch_from(&self, port: u16, path: &str) -> Answer {
        self.raw(Some(&format!("127.0.0.1:{port}")), Request::get(path).body(Bytes::new()).unwrap())
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        RUNTIME.block_on(self.client.find(&format!("/api/v1/nodes/{name}"))).ok().flatten()
    }

    #[track_caller]
    pub fn patch_node(&self, name: &str, patch: Value) {
        self.patch(&format!("/api/v1/nodes/{name}"), patch);
    }

    /// Changes a Node as a careful client does, under its resourceVersion.
    pub fn edit_node(&self, name: &str, subresource: &str, edit: impl Fn(&mut Node)) {
        wait_for("an edit to go through", SOON, || {
            let before = self.node(name)?;
            let mut after = before.clone();
            edit(&mut after);
            let patch = hostlet::plan::write::patch(&before, &after);
            self.send(Method::PATCH, &format!("/api/v1/nodes/{name}{subresource}"), &patch).ok()
        });
    }

    #[track_caller]
    pub fn wait_for_node(&self, name: &str, what: &str, holds: impl Fn(&Node) -> bool) -> Node {
        wait_for(&format!("Node {name} {what}"), SOON, || self.node(name).filter(&holds))
    }

    #[track_caller]
    pub fn wait_for_label(&self, name: &str, key: &str, value: Option<&str>) -> Node {
        self.wait_for_node(name, &format!("to have {key}={value:?}"), |node| {
            node.metadata.labels.get(key).map(String::as_str) == value
        })
    }

    #[track_caller]
    pub fn wait_for_condition(&self, name: &str, kind: &str, status: Option<bool>) -> Node {
        self.wait_for_node(name, &format!("to have {kind}={status:?}"), |node| {
            node.condition(kind).is_some_and(|condition| condition.is_true() == status)
        })
    }

    /// Does what `kubectl certificate approve` does.
    pub fn approve(&self, request: &str) {
        let path = format!("{}/{request}", hostlet::cluster::paths::SIGNING_REQUESTS);
        let mut request = self.get(&path);
        request["status"]["conditions"] = json!([{"type": "Approved", "status": "True"}]);
        self.send(Method::PUT, &format!("{path}/approval"), &request).unwrap();
    }

    pub fn lease(&self, name: &str) -> Option<Value> {
        self.try_get(&hostlet::cluster::paths::node_lease(name)).ok()
    }

    /// Waits for `count` more renewals, and returns the last Lease.
    #[track_caller]
    pub fn wait_for_renewals(&self, name: &str, count: usize) -> Value {
        let mut lease = wait_for("a Lease", SOON, || self.lease(name));
        for _ in 0..count {
            let renewed = |next: &Value| next["spec"]["renewTime"] != lease["spec"]["renewTime"];
            lease = wait_for("a renewal", SOON, || self.lease(name).filter(renewed));
        }
        lease
    }

    pub fn events(&self, subject: &str, reason: &str) -> Vec<Value> {
        let selector = format!("involvedObject.name={subject},reason={reason}");
        let list = self.get(&format!("/api/v1/namespaces/default/events?fieldSelector={selector}"));
        list["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_event(&self, subject: &str, reason: &str) -> Value {
        wait_for(&format!("a {reason} Event"), SOON, || self.events(subject, reason).pop())
    }

    /// Returns once the watch is established.
    pub fn watch_node(&self, name: &str) -> Watch {
        let selector = format!("metadata.name={name}");
        let mut watcher = Watcher::<Node>::new(self.client.clone(), "/api/v1/nodes", selector);
        wait_for("a watch", SOON, || RUNTIME.block_on(watcher.next()).ok());
        let (sender, versions) = mpsc::channel();
        let task = RUNTIME.spawn(async move {
            loop {
                let nodes = match watcher.next().await {
                    Ok(WatchEvent::Changed(node)) => vec![node],
                    Ok(WatchEvent::Listed(nodes)) => nodes,
                    _ => continue,
                };
                nodes.into_iter().for_each(|node| drop(sender.send((Instant::now(), node))));
            }
        });
        Watch { versions, task }
    }
}

/// Every version of a Node, with when it arrived.
pub struct Watch {
    versions: mpsc::Receiver<(Instant, Node)>,
    task: tokio::task::JoinHandle<()>,
}

impl Watch {
    /// When the first version that `holds` arrived.
    #[track_caller]
    pub fn until(&self, limit: Duration, holds: impl Fn(&Node) -> bool) -> Instant {
        let deadline = Instant::now() + limit;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let (at, node) = self.versions.recv_timeout(left).expect("the Node to change");
            if holds(&node) {
                return at;
            }
        }
    }

    pub fn so_far(&self) -> Vec<Node> {
        self.versions.try_iter().map(|(_, node)| node).collect()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}
