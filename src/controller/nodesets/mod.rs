//! NodeSets: two watches feed one cache, and each set has a loop of its own that acts on it.

mod cache;
mod reconciler;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use hyper::Method;
use serde::de::IgnoredAny;
use tokio::time::Instant;
use tracing::info;

use self::{cache::Cache, reconciler::Shared};
use super::{Controller, manifests};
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

const ACTION: &str = "watch NodeSets";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// How long a new CRD may take to be served.
const DEADLINE: Duration = Duration::from_secs(10);

pub async fn run(controller: &Controller) {
    let shared = Arc::new(Shared {
        controller: controller.clone(),
        cache: Mutex::new(Cache::default()),
        node_locks: Default::default(),
    });
    let mut watcher =
        Watcher::<NodeSet>::new(controller.client.clone(), paths::NODE_SETS, String::new());
    let mut reconcilers = HashMap::new();
    let mut nodes = None;
    let started = Instant::now();
    let mut was_served = false;
    loop {
        match watcher.next().await {
            Ok(seen) => {
                controller.monitor.board.clear(ACTION);
                was_served = true;
                let mut cache = lock(&shared.cache);
                cache.apply_set_event(seen);
                reconcilers.retain(|uid: &String, _| cache.has_set(uid));
                for (uid, trigger) in cache.triggers() {
                    let keep = || {
                        Task::spawn(reconciler::keep(shared.clone(), uid.clone(), trigger.clone()))
                    };
                    reconcilers.entry(uid.clone()).or_insert_with(keep);
                }
                // A cluster with no sets pays nothing for its Nodes.
                if !reconcilers.is_empty() {
                    nodes.get_or_insert_with(|| Task::spawn(watch_nodes(shared.clone())));
                }
            }
            // A CRD that someone has deleted is not put back.
            Err(failure)
                if is_unserved(&failure) && (was_served || started.elapsed() > DEADLINE) =>
            {
                let remedy = "As an administrator, run: hostlet manifests | kubectl apply -f -";
                controller.monitor.board.raise(
                    ACTION,
                    Problem::new(
                        Reason::NoDefinition,
                        "The cluster does not serve NodeSets",
                        remedy,
                    ),
                );
            }
            Err(failure) if is_unserved(&failure) => install(controller).await,
            Err(failure) => controller.report(ACTION, &failure),
        }
    }
}

/// An unknown API group is answered in plain text, and an unknown resource with a Status.
fn is_unserved(failure: &ApiError) -> bool {
    matches!(failure, ApiError::NotFound)
        || matches!(failure, ApiError::Unavailable { cause, .. } if cause.starts_with("404"))
}

/// If it exists already or may not be created, the watch will tell.
async fn install(controller: &Controller) {
    let definition: serde_json::Value =
        serde_saphyr::from_str(manifests::DEFINITION).unwrap_or_default();
    if let Ok(IgnoredAny) = controller.client.write(Method::POST, DEFINITIONS, &definition).await {
        info!("Installed the definition of NodeSets.");
    }
}

async fn watch_nodes(shared: Arc<Shared>) {
    let mut watcher = Watcher::new(shared.controller.client.clone(), paths::NODES, String::new());
    loop {
        let seen: WatchEvent<_> = shared.controller.news(&mut watcher, "watch Nodes").await;
        lock(&shared.cache).apply_node_event(seen);
    }
}
