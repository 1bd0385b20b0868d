//! The registry beside kube-apiserver with etcd.

use std::{
    sync::{Arc, Mutex},
    thread::sleep,
    time::Instant,
};

use hostlet::{
    cluster::{Client, paths, watch::Watcher},
    model::meta::Partial,
    node::lease::Renewer,
    runtime::timing::jittered,
};
use hyper::Method;

use crate::{load::*, report::*, support::*};

fn list_time(api: &Api) -> f64 {
    let connection = RUNTIME.block_on(api.connect(None)).unwrap();
    // Each piece is dropped as it comes, so that the time is the server's.
    let list = async || {
        let mut answer = connection
            .send(hyper::Request::get(paths::NODES).body(Default::default()).unwrap())
            .await
            .unwrap();
        assert_eq!(answer.status(), 200);
        while http_body_util::BodyExt::frame(&mut answer).await.transpose().unwrap().is_some() {}
    };
    median(9, |_| timed(|| RUNTIME.block_on(list())))
}

pub fn beside_kubernetes(report: &mut Report) {
    let registry = Registry::start();
    let kubernetes = Kubernetes::start();
    let apis = [&registry.admin, &kubernetes.admin];
    let ours = || megabytes(&registry.host(), "VmRSS");
    let grow = |numbers: std::ops::Range<usize>| {
        apis.map(|api| create_nodes(&api.client, numbers.clone()))
    };
    grow(0..100);
    report.versus("Registry: list 100 Nodes", "ms", apis.map(list_time), 1.0);
    grow(100..500);
    let small_list = list_time(apis[0]);
    let small_memory = ours();
    report.versus(
        "Registry: durable Node creates",
        "/s",
        grow(500..5000).map(|ms| 4500.0 / ms * 1000.0),
        5.0,
    );
    sleep(seconds(10));
    let theirs = megabytes(kubernetes.api_server.lock().unwrap().as_ref().unwrap(), "VmRSS")
        + megabytes(kubernetes.etcd.lock().unwrap().as_ref().unwrap(), "VmRSS");
    report.versus("Registry: memory with 5,000 Nodes", "MB", [ours(), theirs], 10.0);
    report.at_most(
        "Registry: memory, 5,000 Nodes against 500",
        "times",
        ours() / small_memory,
        None,
        10.0,
    );
    let large_list = apis.map(list_time);
    report.versus("Registry: list 5,000 Nodes", "ms", large_list, 1.0);
    report.at_most(
        "Registry: list time, 5,000 Nodes against 500",
        "times",
        large_list[0] / small_list,
        None,
        10.0,
    );
    let patch = |n| {
        (
            Method::PATCH,
            format!("{}/n{n}", paths::NODES),
            json!({"metadata": {"labels": {"patched": "1"}}}),
        )
    };
    report.versus(
        "Registry: durable Node patches",
        "/s",
        apis.map(|api| 5000.0 / write_many(&api.client, (5000, 16), patch) * 1000.0),
        5.0,
    );
    report.note(
        "`registry backup`, 5,000 Nodes",
        "ms",
        timed(|| registry.command(&format!("backup {}", registry.file("backup").display()))),
    );
    report.note("Registry: restart with 5,000 Nodes", "ms", timed(|| registry.restart()));
}

/// What one idle agent asks of its server, through the agent's own client code.
async fn idle_agent(client: Client, name: String, renewals: Arc<Mutex<Vec<f64>>>) {
    let pause = |length| tokio::time::sleep(jittered(seconds(length), 0.96..1.04));
    tokio::time::sleep(jittered(seconds(10), 0.0..1.0)).await;
    let path = format!("{}/{name}", paths::NODES);
    let node: Partial = client.get(&path).await.unwrap();
    let watch = async |path, field| {
        let mut watcher = Watcher::<Partial>::new(client.clone(), path, format!("{field}={name}"));
        loop {
            watcher.next().await.unwrap();
        }
    };
    let renew = async {
        let mut renewer = Renewer::new(node.metadata.reference("Node"), name.clone());
        loop {
            let started = Instant::now();
            renewer.renew(&client).await.unwrap();
            renewals.lock().unwrap().push(ms(started.elapsed()));
            pause(10).await;
        }
    };
    let resync = async {
        for minute in fastrand::u32(..5).. {
            pause(60).await;
            client.get::<Partial>(&path).await.unwrap();
            if minute % 5 == 0 {
                let ready = json!({
                    "type": "Ready",
                    "status": "True",
                    "lastHeartbeatTime": jiff::Timestamp::now(),
                });
                client
                    .write::<Partial>(
                        Method::PATCH,
                        &format!("{path}/status"),
                        &json!({"status": {"conditions": [ready]}}),
                    )
                    .await
                    .unwrap();
            }
        }
    };
    tokio::join!(
        watch(paths::NODES, "metadata.name"),
        watch(paths::PODS, "spec.nodeName"),
        renew,
        resync
    );
}

/// A registry with 5,000 Nodes, each with an idle agent.
pub struct Fleet {
    pub registry: Registry,
    agents: Vec<tokio::task::JoinHandle<()>>,
    renewals: Arc<Mutex<Vec<f64>>>,
}

impl Fleet {
    /// Returns once every agent has connected and renewed.
    pub fn start() -> Self {
        let registry = Registry::start();
        let renewals = Arc::default();
        create_nodes(&registry.admin.client, 0..5000);
        let clients: Vec<_> = (0..5000)
            .map(|n| registry.user(&format!("system:node:n{n}"), "system:nodes").client)
            .collect();
        let start =
            |(n, client)| RUNTIME.spawn(idle_agent(client, format!("n{n}"), Arc::clone(&renewals)));
        let agents = clients.into_iter().enumerate().map(start).collect();
        sleep(seconds(25));
        Self { registry, agents, renewals }
    }

    /// The milliseconds of each renewal since the last call, the fastest first.
    pub fn take_renewals(&self) -> Vec<f64> {
        let mut renewals = std::mem::take(&mut *self.renewals.lock().unwrap());
        renewals.sort_by(f64::total_cmp);
        renewals
    }

    pub fn failed(&self) -> usize {
        self.agents.iter().filter(|agent| agent.is_finished()).count()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.agents.iter().for_each(|agent| agent.abort());
    }
}

pub fn heartbeats(report: &mut Report) {
    let fleet = Fleet::start();
    fleet.take_renewals();
    let before = fleet.registry.host().cpu_time();
    sleep(seconds(60));
    let cpu = fleet.registry.host().cpu_time() - before;
    let renewals = fleet.take_renewals();
    report.at_most(
        "Registry, 5,000 agents: those that met an error",
        "",
        fleet.failed() as f64,
        None,
        0.0,
    );
    report.note(
        "Registry, 5,000 agents: 99th percentile of a renewal",
        "ms",
        renewals[renewals.len() * 99 / 100],
    );
    report.at_most("Registry, 5,000 agents: CPU", "cores", cpu.as_secs_f64() / 60.0, None, 2.0);
    let memory = megabytes(&fleet.registry.host(), "VmRSS");
    report.at_most("Registry, 5,000 agents: memory", "MB", memory, None, 186.0);
}

/// The cost of ten times the work. Half as much again allows for caches and for sorted maps.
pub fn growth(report: &mut Report) {
    const LIMIT: f64 = 15.0;
    let registry = Registry::start();
    let admin = &registry.admin;
    let select = || median(9, |_| timed(|| admin.get("/api/v1/nodes?labelSelector=rack=none")));
    create_nodes(&admin.client, 0..5000);
    let usual = select();
    report.note("Registry: a selector over 5,000 Nodes", "ms", usual);
    create_nodes(&admin.client, 5000..49_990);
    report.at_most(
        "Registry: a selector, 50,000 Nodes against 5,000",
        "times",
        select() / usual,
        None,
        LIMIT,
    );

    let patch_time = |count: usize| {
        let name = format!("sized-{count}");
        let keys = (0..count).map(|n| format!("example.com/key-{n}"));
        let labels: serde_json::Map<_, _> = keys.clone().map(|key| (key, json!("v"))).collect();
        let metadata =
            json!({"name": name, "labels": labels, "finalizers": keys.collect::<Value>()});
        admin.create(paths::NODES, json!({"metadata": metadata}));
        let patch = |n: usize| json!({"metadata": {"labels": {"n": n.to_string()}}});
        median(21, |n| timed(|| admin.patch_node(&name, patch(n))))
    };
    let ratio = patch_time(1000) / patch_time(100);
    report.at_most(
        "Registry: a patch, 1,000 labels and finalizers against 100",
        "times",
        ratio,
        None,
        LIMIT,
    );
}
