//! The heartbeat. It waits on nothing but its own requests.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use hyper::Method;
use jiff::Timestamp;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use super::context::{Context, NodeEvent};
use crate::{
    cluster::{ApiError, Client, paths, retry::Retry},
    model::{
        lease::{self, Lease},
        meta::Reference,
        node::Node,
    },
    plan::{adoption, heartbeat},
    runtime::{
        task::{Task, lock},
        timing::jittered,
    },
};

/// Leaves time for a second attempt, on a new connection, within 20 s of the last renewal.
const DEADLINE: Duration = Duration::from_secs(5);
/// Above the longest `Retry-After` that is obeyed.
const LONGEST_WAIT: Duration = Duration::from_secs(90);

/// Renews the Lease of one Node.
pub struct Renewer {
    node: Reference,
    holder: String,
    /// As last written. While this is current, a renewal is one request.
    written: Option<Lease>,
    last_sent: Option<Timestamp>,
}

impl Renewer {
    pub fn new(node: Reference, holder: String) -> Self {
        Self { node, holder, written: None, last_sent: None }
    }

    /// Fails with [`ApiError::Conflict`] if another holder has the Node.
    pub async fn renew(&mut self, client: &Client) -> Result<(), ApiError> {
        if let Some(written) = self.written.take() {
            match self.write(client, Some(&written)).await {
                Err(ApiError::Conflict | ApiError::NotFound) => {}
                result => return result,
            }
        }
        let current: Option<Lease> = client.find(&paths::node_lease(&self.node.name)).await?;
        let theirs =
            current.as_ref().is_some_and(|lease| lease.spec.holder_identity != self.holder);
        // Before our first renewal, the Lease is bound to be the last holder's. After it, another
        // name there may mean that we have lost the Node.
        if theirs && self.last_sent.is_some() {
            let node: Node = client.get(&format!("{}/{}", paths::NODES, self.node.name)).await?;
            if adoption::holder(&node) != Some(&self.holder) {
                return Err(ApiError::Conflict);
            }
        }
        self.write(client, current.as_ref()).await
    }

    async fn write(&mut self, client: &Client, current: Option<&Lease>) -> Result<(), ApiError> {
        let now = Timestamp::now();
        let lease = heartbeat::renewed(current, &self.node, &self.holder, self.last_sent, now);
        self.last_sent = lease.spec.renew_time;
        let (method, path) = match current {
            Some(_) => (Method::PUT, paths::node_lease(&self.node.name)),
            None => (Method::POST, paths::leases(lease::NODE_NAMESPACE)),
        };
        self.written = Some(client.write(method, &path, &lease).await?);
        Ok(())
    }
}

/// Renews a Lease until it is dropped.
pub(super) struct LeaseLoop {
    shared: Arc<Shared>,
    _task: Task,
}

struct Shared {
    /// The last renewal, or else the start of the loop.
    alive_at: Mutex<Instant>,
    conflict: Notify,
}

impl LeaseLoop {
    pub fn start(context: &Context, node: Reference, delay: Duration) -> Self {
        let shared =
            Arc::new(Shared { alive_at: Mutex::new(Instant::now()), conflict: Notify::new() });
        Self {
            _task: Task::spawn(renew_for_ever(context.clone(), node, delay, shared.clone())),
            shared,
        }
    }

    /// Whether a rival would see the Lease as live.
    pub fn is_renewing(&self) -> bool {
        lock(&self.shared.alive_at).elapsed() < lease::DURATION
    }

    /// Ends when a renewal has found the Node gone, or another's.
    pub async fn conflict(&self) {
        self.shared.conflict.notified().await;
    }
}

async fn renew_for_ever(context: Context, node: Reference, delay: Duration, shared: Arc<Shared>) {
    let client = context.client.with_deadline(DEADLINE).urgent();
    let watchdog = context.health.watchdog.register();
    let problem = context.health.problem_slot();
    let mut renewer = Renewer::new(node, context.holder.clone());
    let mut retry = Retry::default();
    // Hosts that start or recover together are spread over the interval by their first wait.
    let mut is_spread = !delay.is_zero();
    if is_spread {
        sleep(delay).await;
    }
    loop {
        watchdog.feed(LONGEST_WAIT);
        let started = Instant::now();
        match Box::pin(renewer.renew(&client)).await {
            Ok(()) => {
                *lock(&shared.alive_at) = started;
                problem.resolve();
                context.events.send(NodeEvent::LeaseRenewed(started.into_std()));
                retry.reset();
                let factors = if is_spread { 1.0..1.04 } else { 0.1..1.0 };
                is_spread = true;
                sleep_until(started + jittered(lease::RENEW_INTERVAL, factors)).await;
            }
            Err(error) => {
                match error {
                    ApiError::Conflict | ApiError::NotFound | ApiError::AlreadyExists => {
                        shared.conflict.notify_one()
                    }
                    _ => problem.raise(context.explain("renew the Lease", &error)),
                }
                is_spread = false;
                retry.wait(&client, &error).await;
            }
        }
    }
}
