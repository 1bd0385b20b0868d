//! Carries out the plans for one NodeSet.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex},
};

use hyper::Method;
use serde_json::{Value, json};
use tokio::{sync::Notify, task::JoinSet, time::timeout};
use tracing::{info, warn};

use super::cache::Cache;
use crate::{
    cluster::{ApiError, paths, retry::Retry, write_limit},
    controller::context::{CONCURRENCY, Controller},
    model::{
        meta::Object,
        nodeset::{FINALIZER, NodeSet, SetStatus},
        text::abbreviate_list,
    },
    plan::placement::{
        NotReady, Plan,
        summary::{Edit, NodeSummary},
    },
    runtime::{problems::ProblemSlot, task::lock},
};

/// Of one round, so that a large set is planned again from time to time.
const MAX_EDITS: usize = 1000;
const CONFLICT_RETRIES: usize = 4;

pub struct Shared {
    pub controller: Controller,
    pub cache: Mutex<Cache>,
    /// A Node's name picks one of these, so that sets do not race each other to write it.
    pub node_locks: [tokio::sync::Mutex<()>; CONCURRENCY],
}

/// Never returns.
pub async fn reconcile(shared: Arc<Shared>, name: String, trigger: Arc<Notify>) {
    let problem = shared.controller.health.problem_slot();
    let mut retry = Retry::default();
    let mut last_error = None::<String>;
    // It counts rounds, since one round may rightly write a thousand Nodes.
    let mut limit = write_limit();
    loop {
        let planned = lock(&shared.cache).plan(&name, last_error.as_deref());
        let result = match planned {
            Some((set, plan)) => shared.carry_out(set, plan, &problem).await,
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
            Err(error @ ApiError::Unavailable { .. }) => {
                last_error = Some(error.to_string());
                retry.wait(&shared.controller.client, &error).await;
            }
            Err(error) => {
                if !matches!(error, ApiError::Conflict | ApiError::NotFound) {
                    last_error = Some(error.to_string());
                }
                limit.acquire().await;
                // A Node that is refused must not delay what another Node's change calls for.
                let _ = timeout(retry.delay(&error), trigger.notified()).await;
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
        problem: &ProblemSlot,
    ) -> Result<bool, ApiError> {
        if let Some(finalizers) = changed_finalizers(&set, &status) {
            self.write_set(&set, "", json!({"metadata": {"finalizers": finalizers}}), problem)
                .await?;
            return Ok(true);
        }
        let status_changed = status != set.status;
        if status_changed {
            self.write_set(&set, "/status", json!({"status": status}), problem).await?;
            log_changes(&set, &status);
        }
        // Nodes that only lose entries go first, so that a set is never above its replicas.
        edits.sort_by_key(|edit| !edit.add.is_empty());
        edits.truncate(MAX_EDITS);
        let has_edits = !edits.is_empty();
        let (leaving, joining) = edits.into_iter().partition(|edit| edit.add.is_empty());
        let left = self.edit_all(leaving).await;
        let joined = self.edit_all(joining).await;
        left.and(joined).map(|()| status_changed || has_edits)
    }

    async fn write_set(
        &self,
        set: &NodeSet,
        subresource: &str,
        mut patch: Value,
        problem: &ProblemSlot,
    ) -> Result<(), ApiError> {
        let name = &set.metadata.name;
        let version = set.metadata.resource_version.as_str();
        patch["metadata"]["resourceVersion"] = version.into();
        let path = format!("{}/{name}{subresource}", paths::NODE_SETS);
        let written = self
            .controller
            .client
            .write(Method::PATCH, &path, &patch)
            .await
            .inspect_err(|error| {
                if !matches!(error, ApiError::Conflict | ApiError::NotFound) {
                    problem.raise(self.controller.explain(&format!("write NodeSet {name}"), error));
                }
            })?;
        problem.resolve();
        lock(&self.cache).apply_set_answer(written, version);
        Ok(())
    }

    /// A Node that is refused holds back no other. A server that is struggling is left alone.
    async fn edit_all(self: &Arc<Self>, edits: Vec<Edit>) -> Result<(), ApiError> {
        let mut edits = edits.into_iter();
        let mut running = JoinSet::new();
        let mut result = Ok(());
        loop {
            if !matches!(result, Err(ApiError::Unavailable { .. })) {
                for edit in edits.by_ref().take(CONCURRENCY - running.len()) {
                    running.spawn(self.clone().edit(edit));
                }
            }
            match running.join_next().await {
                Some(ended) => result = result.and(ended.unwrap_or(Ok(()))),
                None => return result,
            }
        }
    }

    async fn edit(self: Arc<Self>, edit: Edit) -> Result<(), ApiError> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&edit.node);
        let _locked = self.node_locks[hash as usize % CONCURRENCY].lock().await;
        let client = &self.controller.client;
        let path = format!("{}/{}", paths::NODES, edit.node);
        for _ in 0..CONFLICT_RETRIES {
            let planned = lock(&self.cache).node(&edit.node).and_then(|node| {
                Some((node.patch(&edit)?, node.metadata().resource_version.clone()))
            });
            let Some((patch, version)) = planned else { return Ok(()) };
            match client.write::<NodeSummary>(Method::PATCH, &path, &patch).await {
                Ok(written) => {
                    let is_done = written.patch(&edit).is_none();
                    lock(&self.cache).apply_node_answer(written, &version);
                    return if is_done { Ok(()) } else { Err(ApiError::Mutated) };
                }
                Err(ApiError::Conflict) => {
                    let current = client.get(&path).await?;
                    lock(&self.cache).apply_node_answer(current, &version);
                }
                Err(error) => return Err(error),
            }
        }
        Err(ApiError::Conflict)
    }
}

/// A set has our finalizer from before its first edit until its last entry is off the Nodes.
fn changed_finalizers(set: &NodeSet, planned: &SetStatus) -> Option<Vec<String>> {
    let is_deleting = set.metadata.deletion_timestamp.is_some();
    let mut finalizers = set.metadata.finalizers.clone();
    let has_ours = finalizers.iter().any(|name| name == FINALIZER);
    if !is_deleting && !has_ours {
        finalizers.push(FINALIZER.into());
    } else if is_deleting && has_ours && planned.applied.is_empty() {
        finalizers.retain(|name| name != FINALIZER);
    } else {
        return None;
    }
    Some(finalizers)
}

fn log_changes(set: &NodeSet, new: &SetStatus) {
    let name = &set.metadata.name;
    let old = &set.status;
    for (verb, from, to) in
        [("lets go of", &old.members, &new.members), ("takes", &new.members, &old.members)]
    {
        if !from.is_subset(to) {
            info!("NodeSet {name} {verb} {}.", abbreviate_list(from.difference(to)));
        }
    }
    for ready in &new.conditions {
        let is_new = old.conditions.iter().all(|old| old.reason != ready.reason);
        let is_routine = matches!(
            ready.reason.parse(),
            Ok(NotReady::Applying | NotReady::Deleting | NotReady::NoMembers)
        );
        if ready.is_true() == Some(false) && is_new && !is_routine {
            warn!(reason = ready.reason, "NodeSet {name} is not Ready: {}.", ready.message);
        }
    }
}
