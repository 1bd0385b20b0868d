//! NodeSets: two watches feed one cache, and each set has a reconciler of its own that acts on it.

mod cache;
mod index;
mod reconciler;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use hyper::{Method, StatusCode};
use serde::de::IgnoredAny;
use tokio::time::Instant;
use tracing::info;

use self::{cache::Cache, reconciler::Shared};
use super::{context::Controller, manifests};
use crate::{
    cluster::{
        ApiError, paths,
        watch::{WatchEvent, Watcher},
    },
    model::{
        nodeset::NodeSet,
        problem::{Problem, Reason},
    },
    runtime::task::{Task, lock},
};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// How long a new CRD may take to be served.
const INSTALL_DEADLINE: Duration = Duration::from_secs(10);

pub async fn run(controller: &Controller) {
    let shared = Arc::new(Shared {
        controller: controller.clone(),
        cache: Mutex::new(Cache::default()),
        node_locks: Default::default(),
    });
    let problem = controller.health.problem_slot();
    let mut watcher =
        Watcher::<NodeSet>::new(controller.client.clone(), paths::NODE_SETS, String::new());
    let mut reconcilers = HashMap::new();
    let mut node_watch = None;
    // A CRD that someone deletes later is not put back.
    let mut install_until = Instant::now() + INSTALL_DEADLINE;
    loop {
        match watcher.next_reporting(Some(&problem)).await {
            Ok(event) => {
                install_until = Instant::now();
                apply_set_event(&shared, event, &mut reconcilers);
                // A cluster with no sets pays nothing for its Nodes.
                if !reconcilers.is_empty() {
                    node_watch.get_or_insert_with(|| Task::spawn(watch_nodes(shared.clone())));
                }
            }
            // An unknown resource is answered with a Status, and an unknown API group in plain text.
            Err(
                ApiError::NotFound
                | ApiError::Unavailable { code: Some(StatusCode::NOT_FOUND), .. },
            ) => {
                if Instant::now() < install_until {
                    install_definition(controller).await;
                } else {
                    let remedy = "As an administrator, run: hostlet manifests | kubectl apply -f -";
                    problem.raise(Problem::new(
                        Reason::NoDefinition,
                        "The cluster does not serve NodeSets",
                        remedy,
                    ));
                }
            }
            Err(error) => problem.raise(controller.explain("watch NodeSets", &error)),
        }
    }
}

/// Also keeps one task in `reconcilers` for each set.
fn apply_set_event(
    shared: &Arc<Shared>,
    event: WatchEvent<NodeSet>,
    reconcilers: &mut HashMap<String, Task>,
) {
    let name = |set: &NodeSet| set.metadata.name.clone();
    let names = match &event {
        WatchEvent::Listed(sets) => {
            sets.iter().map(name).chain(reconcilers.keys().cloned()).collect()
        }
        WatchEvent::Changed(set) | WatchEvent::Deleted(set) => vec![name(set)],
    };
    let mut cache = lock(&shared.cache);
    cache.apply_set_event(event);
    for name in names {
        if let Some(trigger) = cache.trigger(&name) {
            reconcilers.entry(name.clone()).or_insert_with(|| {
                Task::spawn(reconciler::reconcile(shared.clone(), name, trigger))
            });
        } else {
            reconcilers.remove(&name);
        }
    }
}

/// If it exists already or may not be created, the watch will tell.
async fn install_definition(controller: &Controller) {
    let definition: serde_json::Value =
        serde_saphyr::from_str(manifests::DEFINITION).unwrap_or_default();
    if let Ok(IgnoredAny) = controller.client.write(Method::POST, DEFINITIONS, &definition).await {
        info!("Installed the definition of NodeSets.");
    }
}

async fn watch_nodes(shared: Arc<Shared>) {
    let controller = &shared.controller;
    let problem = controller.health.problem_slot();
    let mut watcher = Watcher::new(controller.client.clone(), paths::NODES, String::new());
    loop {
        let event = controller.next_event(&mut watcher, &problem, "watch Nodes").await;
        lock(&shared.cache).apply_node_event(event);
    }
}
