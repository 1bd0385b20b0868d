//! What one busy node, token or reader costs 5,000 agents of the same registry.

use std::{sync::Arc, thread::sleep, time::Instant};

use hostlet::{
    cluster::{Connection, paths},
    pki::issue::PrivateKey,
};
use http_body_util::BodyExt;
use hyper::{Method, Request, body::Bytes};

use crate::{registry::Fleet, report::*, support::*};

const MEASURED_SECONDS: u64 = 20;

/// One kind of request, which a client keeps sending.
#[derive(Clone)]
struct Load {
    method: Method,
    path: String,
    /// They are sent in turn, so that each patch changes something.
    bodies: Vec<Bytes>,
    /// How many are open at once.
    concurrency: usize,
    /// If not, each request is sent once, and its answer is left open.
    reads_answers: bool,
    as_table: bool,
}

impl Load {
    fn get(concurrency: usize, path: impl Into<String>) -> Self {
        let bodies = vec![Bytes::new()];
        let path = path.into();
        Self {
            method: Method::GET,
            path,
            bodies,
            concurrency,
            reads_answers: true,
            as_table: false,
        }
    }

    fn write(concurrency: usize, method: Method, path: &str, body: impl Fn(u32) -> Value) -> Self {
        let bodies = (0..7).map(|n| body(n).to_string().into()).collect();
        Self { method, bodies, ..Self::get(concurrency, path) }
    }

    fn unread(self) -> Self {
        Self { reads_answers: false, ..self }
    }

    fn table(self) -> Self {
        Self { as_table: true, ..self }
    }

    /// Ignores Retry-After. Only a failure of the connection ends it.
    async fn send(self, api: Api, connection: Arc<Connection>) {
        let is_patch = self.method == Method::PATCH;
        let media = if is_patch { "application/merge-patch+json" } else { "application/json" };
        let accept = if self.as_table { "application/json;as=Table" } else { "application/json" };
        for body in self.bodies.iter().cycle() {
            let request = Request::builder().method(&self.method).uri(&self.path);
            let request = request.header("content-type", media).header("accept", accept);
            let request = api.signed(request.body(body.clone()).unwrap());
            let mut answer = connection.send(request).await.unwrap();
            let code = answer.status().as_u16();
            assert!(matches!(code, 200 | 201 | 429), "{} got {code}", self.path);
            if code == 200 && !self.reads_answers {
                return std::future::pending().await;
            }
            while answer.frame().await.transpose().unwrap().is_some() {}
        }
    }
}

fn measure(report: &mut Report, fleet: &Fleet, what: &str, api: &Api, loads: &[Load]) {
    let memory = || megabytes(&fleet.registry.host(), "VmRSS");
    let before = memory();
    // A runtime of its own, so that the busy client does not delay the agents on their side.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.unwrap();
    fleet.take_renewals();
    let mut senders = Vec::new();
    for load in loads {
        for first in (0..load.concurrency).step_by(16) {
            let connection = Arc::new(runtime.block_on(api.connect(None)).unwrap());
            for _ in first..load.concurrency.min(first + 16) {
                senders.push(runtime.spawn(load.clone().send(api.clone(), connection.clone())));
            }
        }
    }
    let started = Instant::now();
    let mut peak = before;
    while started.elapsed() < seconds(MEASURED_SECONDS) {
        sleep(seconds(1) / 10);
        peak = peak.max(memory());
    }
    let renewals = fleet.take_renewals();
    assert!(senders.iter().all(|sender| !sender.is_finished()), "the load has ended: {what}");
    let slow = renewals[renewals.len() * 99 / 100];
    report.at_most(&format!("{what}: 99th percentile of a renewal"), "ms", slow, None, 100.0);
    report.at_most(&format!("{what}: growth of memory"), "MB", peak - before, None, 100.0);
}

pub fn run(report: &mut Report) {
    let fleet = Fleet::start();
    let registry = &fleet.registry;
    report.at_most(
        "Registry, 5,000 idle agents: memory",
        "MB",
        megabytes(&registry.host(), "VmRSS"),
        None,
        186.0,
    );

    let node = registry.user("system:node:busy", "system:nodes");
    let labels: serde_json::Map<_, _> =
        (0..4000).map(|n| (format!("key-{n}"), json!("v"))).collect();
    let condition =
        |n| json!({"type": format!("C{n}"), "status": "True", "message": "x".repeat(1300)});
    let status = json!({"conditions": (0..1000).map(condition).collect::<Value>()});
    node.create(
        paths::NODES,
        json!({"metadata": {"name": "busy", "labels": labels}, "status": status}),
    );
    let own = "/api/v1/nodes/busy";
    let own_watch = "/api/v1/nodes?watch=1&fieldSelector=metadata.name=busy";
    let relabel = |n: u32| json!({"metadata": {"labels": {"n": n.to_string()}}});
    let event = |_| {
        let subject = json!({"kind": "Node", "name": "busy"});
        let message = "x".repeat(15_000);
        json!({"metadata": {"generateName": "e-"}, "involvedObject": subject, "message": message})
    };
    let loads = [
        Load::write(2, Method::PATCH, own, relabel),
        Load::get(2, own_watch).unread(),
        Load::get(2, own).table(),
        Load::write(56, Method::POST, "/api/v1/namespaces/default/events", event),
    ];
    measure(report, &fleet, "A node that rewrites a Node of 1.4 MB", &node, &loads);

    let token = registry.with_token(&registry.token());
    let request = |n| {
        let mut request =
            signing_request(&format!("joining-{n}"), &PrivateKey::generate().unwrap());
        request["metadata"]["annotations"] = json!({"a": "x".repeat(12_000)});
        request
    };
    let requests_watch = format!("{}?watch=1", paths::SIGNING_REQUESTS);
    let loads = [
        Load::write(256, Method::POST, paths::SIGNING_REQUESTS, request),
        Load::get(128, paths::SIGNING_REQUESTS),
        Load::get(128, requests_watch),
    ];
    measure(report, &fleet, "A token that requests certificates", &token, &loads);

    let reader = registry.user("busy", "hostlet:readers");
    let terms: String = (0..99).map(|n| format!("!absent-{n},")).collect();
    let loads = [
        Load::get(64, format!("/api/v1/nodes?labelSelector={terms}rack=7")),
        Load::get(32, paths::NODES),
        Load::get(32, paths::NODES).table(),
    ];
    measure(report, &fleet, "A reader that lists", &reader, &loads);

    let leases = "/apis/coordination.k8s.io/v1/leases?watch=1";
    let loads = [
        Load::get(64, leases),
        Load::get(64, leases).table(),
        Load::get(64, "/api/v1/nodes?watch=1").unread(),
        Load::get(64, paths::NODES).unread(),
    ];
    measure(report, &fleet, "A reader that watches, and leaves answers unread", &reader, &loads);
    report.at_most(
        "Beside those clients: agents that met an error",
        "",
        fleet.failed() as f64,
        None,
        0.0,
    );
}
