//! Carries out the plans for one set.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex},
    time::Duration,
};

use hyper::Method;
use serde_json::{Value, json};
use tokio::{sync::Notify, task::JoinSet, time::timeout};
use tracing::{info, warn};

use super::cache::Cache;
use crate::{
    cluster::{ApiError, paths, retry::Retry},
    controller::{CONCURRENCY, Controller},
    model::{
        nodeset::{FINALIZER, NodeSet, SetStatus},
        text::abbreviate_list,
    },
    plan::placement::{Plan, summary::Edit},
    runtime::{task::lock, timing::RateLimit},
};

/// Of one round, so that a large set is planned again from time to time.
const MAX_EDITS: usize = 1000;
const CONFLICT_RETRIES: usize = 4;

pub struct Shared {
    pub controller: Controller,
    pub cache: Mutex<Cache>,
    /// A Node always takes the same lane, so that sets do not race each other to write it.
    pub node_locks: [tokio::sync::Mutex<()>; CONCURRENCY],
}

/// Never returns.
pub async fn keep(shared: Arc<Shared>, uid: String, trigger: Arc<Notify>) {
    let mut retry = Retry::default();
    let mut last_error = None::<String>;
    // Slows a fight with a writer that keeps removing an entry.
    let mut limit = RateLimit::new(200, Duration::from_secs(1));
    loop {
        let planned = lock(&shared.cache).plan(&uid, last_error.as_deref());
        let result = match planned {
            Some((set, plan)) => shared.carry_out(set, plan).await,
            None => Ok(false),
        };
        match result {
            Ok(false) => {
                retry.reset();
                trigger.notified().await;
            }
            Ok(true) => {
                last_error = None;
                limit.acquire().await;
            }
            Err(failure @ ApiError::Unavailable { .. }) => {
                last_error = Some(failure.to_string());
                retry.wait(&shared.controller.client, &failure).await;
            }
            // A Node that is refused must not delay what another Node's change calls for.
            Err(failure) => {
                if !matches!(failure, ApiError::Conflict | ApiError::NotFound) {
                    last_error = Some(failure.to_string());
                    limit.acquire().await;
                }
                let _ = timeout(retry.delay(&failure), trigger.notified()).await;
            }
        }
    }
}

impl Shared {
    /// Returns whether it wrote anything.
    async fn carry_out(
        self: &Arc<Self>,
        set: NodeSet,
        Plan { status, mut edits }: Plan,
    ) -> Result<bool, ApiError> {
        let deleting = set.metadata.deletion_timestamp.is_some();
        let mut finalizers = set.metadata.finalizers.clone();
        let guarded = finalizers.extract_if(.., |name| name == FINALIZER).count() > 0;
        let needs_guard = !deleting && !guarded;
        let is_cleaned_up = deleting && guarded && status.applied.is_empty();
        if needs_guard || is_cleaned_up {
            finalizers.extend(needs_guard.then(|| FINALIZER.into()));
            return self
                .write_set(&set, "", json!({"metadata": {"finalizers": finalizers}}))
                .await
                .map(|()| true);
        }
        let is_news = status != set.status;
        let has_edits = !edits.is_empty();
        if is_news {
            self.write_set(&set, "/status", json!({"status": status})).await?;
            log(&set, &status);
        }
        // Those that only lose entries go first, so that a counted set is not above its number
        // meanwhile.
        edits.sort_by_key(|edit| !edit.add.is_empty());
        edits.truncate(MAX_EDITS);
        let (leaving, joining) = edits.into_iter().partition(|edit| edit.add.is_empty());
        self.edit_all(leaving)
            .await
            .and(self.edit_all(joining).await)
            .map(|()| is_news || has_edits)
    }

    async fn write_set(
        &self,
        set: &NodeSet,
        subresource: &str,
        mut patch: Value,
    ) -> Result<(), ApiError> {
        const ACTION: &str = "keep the status of NodeSets";
        patch["metadata"]["resourceVersion"] = set.metadata.resource_version.as_str().into();
        let path = format!("{}/{}{subresource}", paths::NODE_SETS, set.metadata.name);
        match self.controller.client.write(Method::PATCH, &path, &patch).await {
            Ok(written) => {
                self.controller.monitor.board.clear(ACTION);
                lock(&self.cache).set_written(written);
                Ok(())
            }
            Err(failure @ (ApiError::Conflict | ApiError::NotFound)) => Err(failure),
            Err(failure) => {
                self.controller.report(ACTION, &failure);
                Err(failure)
            }
        }
    }

    /// A Node that is refused holds back no other. A server that is struggling is left alone.
    async fn edit_all(self: &Arc<Self>, edits: Vec<Edit>) -> Result<(), ApiError> {
        let mut edits = edits.into_iter();
        let mut running = JoinSet::new();
        let mut result = Ok(());
        loop {
            let room = if matches!(result, Err(ApiError::Unavailable { .. })) {
                0
            } else {
                CONCURRENCY - running.len()
            };
            for edit in edits.by_ref().take(room) {
                running.spawn(self.clone().edit(edit));
            }
            match running.join_next().await {
                Some(ended) => result = result.and(ended.unwrap_or(Ok(()))),
                None => return result,
            }
        }
    }

    async fn edit(self: Arc<Self>, edit: Edit) -> Result<(), ApiError> {
        let shard = BuildHasherDefault::<DefaultHasher>::default().hash_one(&edit.node) as usize
            % CONCURRENCY;
        let _turn = self.node_locks[shard].lock().await;
        let client = &self.controller.client;
        let path = format!("{}/{}", paths::NODES, edit.node);
        let patch = || lock(&self.cache).node(&edit.node).and_then(|node| node.patch(&edit));
        for _ in 0..CONFLICT_RETRIES {
            let Some(needed) = patch() else { return Ok(()) };
            let (node, accepted) = match client.write(Method::PATCH, &path, &needed).await {
                Err(ApiError::Conflict) => (client.get(&path).await?, false),
                written => (written?, true),
            };
            lock(&self.cache).node_written(node);
            if accepted && patch().is_some() {
                return Err(ApiError::Refused {
                    code: 200,
                    message: format!("an admission policy changed the write to {}", edit.node),
                });
            }
        }
        Err(ApiError::Conflict)
    }
}

fn log(set: &NodeSet, new: &SetStatus) {
    let name = &set.metadata.name;
    let old = &set.status;
    for (verb, from, to) in
        [("lets go of", &old.members, &new.members), ("takes", &new.members, &old.members)]
    {
        if !from.is_subset(to) {
            info!("NodeSet {name} {verb} {}.", abbreviate_list(from.difference(to)));
        }
    }
    for ready in new.conditions.iter().filter(|new| {
        new.is_true() == Some(false) && old.conditions.iter().all(|old| old.reason != new.reason)
    }) {
        if !["Applying", "Deleting"].contains(&ready.reason.as_str()) {
            warn!(reason = ready.reason, "NodeSet {name} is not Ready: {}.", ready.message);
        }
    }
}
