//! Deals with pods that were bound to a Node that runs none.

use std::collections::HashSet;

use hyper::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use tracing::{info, warn};

use super::{context::Context, events::Recorder};
use crate::{
    cluster::{
        ApiError, paths,
        retry::Retry,
        watch::{WatchEvent, Watcher},
    },
    model::{
        event::Event,
        meta::{Metadata, Partial},
    },
    runtime::problems::ProblemSlot,
};

/// A pod is never marked Failed: its controller would only make another, as fast as it can.
pub async fn watch_pods(context: Context, recorder: Recorder) {
    let problem = context.health.problem_slot();
    let selector = format!("spec.nodeName={}", context.name);
    let mut watcher = Watcher::new(context.client.clone(), paths::PODS, selector);
    let mut warned = HashSet::new();
    loop {
        let pods = match context.next_event(&mut watcher, &problem, "watch this Node's pods").await
        {
            WatchEvent::Listed(pods) => {
                warned.retain(|uid| pods.iter().any(|pod| pod.metadata.uid == *uid));
                pods
            }
            WatchEvent::Changed(pod) => vec![pod],
            WatchEvent::Deleted(pod) => {
                warned.remove(&pod.metadata.uid);
                continue;
            }
        };
        for Partial { metadata: pod } in pods {
            if pod.deletion_timestamp.is_some() {
                finish_deleting(&context, &pod, &problem).await;
            } else if warned.insert(pod.uid.clone()) {
                warn_about(&context, &pod, &recorder);
            }
        }
    }
}

fn warn_about(context: &Context, pod: &Metadata, recorder: &Recorder) {
    let message = format!(
        "Pod {}/{} is bound to {}, a hostlet Node that runs no pods, and will stay Pending. \
         Remove its nodeName.",
        pod.namespace, pod.name, context.name
    );
    warn!(reason = "NodeRunsNoPods", "{message}");
    recorder.record(pod.reference("Pod"), Event::warning("NodeRunsNoPods", &message));
}

/// Does a kubelet's part in a deletion, without which `kubectl drain` would wait for ever.
async fn finish_deleting(context: &Context, pod: &Metadata, problem: &ProblemSlot) {
    let path = format!("{}/{}", paths::namespaced(&pod.namespace, "pods"), pod.name);
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}});
    let name = format!("{}/{}", pod.namespace, pod.name);
    let mut retry = Retry::default();
    loop {
        match context.client.write(Method::DELETE, &path, &options).await {
            Ok(IgnoredAny) => return info!("Finished deleting pod {name}, which never ran."),
            Err(ApiError::NotFound | ApiError::Conflict) => return,
            Err(failure @ ApiError::Refused { .. }) => {
                return problem
                    .raise(context.explain(&format!("finish deleting pod {name}"), &failure));
            }
            Err(failure) => retry.wait(&context.client, &failure).await,
        }
    }
}
