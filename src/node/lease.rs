//! The heartbeat. It waits on nothing but its own requests.

use std::time::Duration;

use hyper::Method;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::{Context, wake::Bell};
use crate::{
    cluster::{ApiError, Client, paths, retry::Retry},
    model::{
        lease::{self, Lease},
        meta::Reference,
        node::Node,
    },
    plan::{adoption, heartbeat},
    runtime::timing::jittered,
};

pub const TOPIC: &str = "lease";
/// Leaves time for a second attempt, on a new connection, within 20 s of the last renewal.
const DEADLINE: Duration = Duration::from_secs(5);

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
        // At first the Lease is the last holder's. Later, the Node must confirm that it is still
        // ours.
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

pub(super) async fn keep_alive(context: Context, node: Reference, bell: Bell) {
    let client = context.client.with_deadline(DEADLINE);
    let pulse = context.monitor.watchdog.pulse();
    let mut renewer = Renewer::new(node, context.holder.clone());
    let mut retry = Retry::default();
    // Hosts that start or recover together are spread over the interval by their first wait.
    let mut spread = true;
    loop {
        pulse.beat(Duration::from_secs(90));
        let started = Instant::now();
        match renewer.renew(&client).await {
            Ok(()) => {
                context.monitor.board.clear(TOPIC);
                context.monitor.vitals.send_modify(|vitals| vitals.last_heartbeat = Some(started));
                retry.reset();
                let factors = if std::mem::take(&mut spread) { 0.1..1.0 } else { 1.0..1.04 };
                sleep_until(started + jittered(lease::RENEW_INTERVAL, factors)).await;
            }
            Err(failure) => {
                match failure {
                    ApiError::Conflict | ApiError::NotFound | ApiError::AlreadyExists => {
                        bell.ring()
                    }
                    _ => context.report(TOPIC, "renew the Lease", &failure),
                }
                spread = true;
                retry.wait(&client, &failure).await;
            }
        }
    }
}
