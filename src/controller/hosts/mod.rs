//! Agentless hosts. Each has a task of its own, and one watch of their Nodes serves them all.

mod host;

use std::{collections::HashMap, sync::Arc, time::Duration};

use hyper::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{
    sync::{Semaphore, mpsc, watch},
    time::sleep,
};
use tracing::info;

use self::host::HostHandle;
use super::context::{CONCURRENCY, Controller};
use crate::{
    cluster::{
        ApiError, paths,
        store::{Change, Store},
        watch::{WatchEvent, Watcher},
    },
    config::ControllerConfig,
    model::{node::Node, problem::Problem},
    plan::{adoption::is_agentless, keys::AGENTLESS_LABEL, prune::may_prune},
    runtime::{task::Task, timing::jittered},
};

/// How often a deletion that failed is tried again.
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

struct Fleet {
    controller: Controller,
    passes: Arc<Semaphore>,
    nodes: Store<Node>,
    hosts: HashMap<String, HostHandle>,
}

pub async fn run(controller: &Controller, mut config: watch::Receiver<Arc<ControllerConfig>>) {
    // A controller with no hosts needs none of the rights for them.
    let _ = config.wait_for(|config| !config.hosts.is_empty() || config.prune > 0).await;
    let (sender, mut events) = mpsc::channel(CONCURRENCY);
    let _watch = Task::spawn(watch_nodes(controller.clone(), sender));
    let prune_problem = controller.health.problem_slot();
    let mut fleet = Fleet {
        controller: controller.clone(),
        passes: Arc::new(Semaphore::new(CONCURRENCY)),
        nodes: Store::default(),
        hosts: HashMap::new(),
    };
    if let Some(first_list) = events.recv().await {
        fleet.apply_event(first_list);
    }
    loop {
        let current = config.borrow_and_update().clone();
        fleet.configure(&current);
        prune_problem.record_result(fleet.prune(current.prune).await);
        let mut next_prune = std::pin::pin!(sleep(jittered(PRUNE_INTERVAL, 0.9..1.1)));
        loop {
            tokio::select! {
                Some(event) = events.recv() => fleet.apply_event(event),
                Ok(()) = config.changed() => break,
                () = &mut next_prune => break,
            }
        }
    }
}

async fn watch_nodes(controller: Controller, events: mpsc::Sender<WatchEvent<Node>>) {
    let problem = controller.health.problem_slot();
    let path = paths::with_query(paths::NODES, &[("labelSelector", AGENTLESS_LABEL)]);
    let mut watcher = Watcher::new(controller.client.clone(), &path, String::new());
    loop {
        let event = controller.next_event(&mut watcher, &problem, "watch agentless hosts").await;
        if events.send(event).await.is_err() {
            return;
        }
    }
}

impl Fleet {
    fn apply_event(&mut self, event: WatchEvent<Node>) {
        match self.nodes.apply(event) {
            Change::None => {}
            Change::Relisted => {
                for (name, host) in &self.hosts {
                    host.node_changed(self.nodes.get(name));
                }
            }
            Change::Object { name, .. } => {
                if let Some(host) = self.hosts.get(&name) {
                    host.node_changed(self.nodes.get(&name));
                }
            }
        }
    }

    fn configure(&mut self, config: &ControllerConfig) {
        let mut earlier = std::mem::take(&mut self.hosts);
        for host in &config.hosts {
            let name = host.name.to_string();
            let handle = earlier.remove(&name).unwrap_or_else(|| {
                HostHandle::start(
                    &self.controller,
                    &self.passes,
                    host.clone(),
                    self.nodes.get(&name).cloned(),
                )
            });
            handle.configure(host);
            self.hosts.insert(name, handle);
        }
    }

    /// Deletes the Nodes of hosts that have left the configuration, if `cap` allows that many.
    async fn prune(&self, cap: usize) -> Result<(), Problem> {
        let is_dropped =
            |node: &&Node| is_agentless(node) && !self.hosts.contains_key(&node.metadata.name);
        let dropped: Vec<&Node> = self.nodes.objects().values().filter(is_dropped).collect();
        let mut names: Vec<&str> = dropped.iter().map(|node| node.metadata.name.as_str()).collect();
        names.sort_unstable();
        if !may_prune(&names, self.hosts.len(), cap)? {
            return Ok(());
        }
        let mut result = Ok(());
        for Node { metadata, .. } in dropped {
            let name = &metadata.name;
            let options = json!({"preconditions": {"uid": metadata.uid, "resourceVersion": metadata.resource_version}});
            match self
                .controller
                .client
                .write(Method::DELETE, &format!("{}/{name}", paths::NODES), &options)
                .await
            {
                Ok(IgnoredAny) => {
                    info!("Deleted Node {name}, whose host has left the configuration.")
                }
                Err(ApiError::NotFound | ApiError::Conflict) => {}
                Err(error) => {
                    result = Err(self.controller.explain(&format!("delete Node {name}"), &error))
                }
            }
        }
        result
    }
}
