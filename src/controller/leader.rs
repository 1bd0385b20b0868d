//! One leader, by a Lease.

use std::time::Duration;

use hyper::Method;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::info;

use super::Controller;
use crate::{
    cluster::{ApiError, paths},
    model::{lease::Lease, meta::Metadata},
    plan::{
        adoption::StalenessTimer,
        election::{TERM, held_by, is_open},
    },
    runtime::{systemd::WatchdogHandle, timing::jittered},
};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "hostlet-controller";
const ACTION: &str = "take part in the election";
const INTERVAL: Duration = Duration::from_secs(3);
/// A leader that cannot renew stops this long before another may start.
const MARGIN: Duration = Duration::from_secs(5);

fn path() -> String {
    format!("{}/{NAME}", paths::leases(NAMESPACE))
}

struct Candidate<'a> {
    controller: &'a Controller,
    staleness: StalenessTimer,
    pulse: WatchdogHandle,
}

pub async fn while_leading<F: Future<Output = ()>>(controller: &Controller, work: impl Fn() -> F) {
    let mut candidate = Candidate {
        controller,
        staleness: StalenessTimer::default(),
        pulse: controller.monitor.watchdog.pulse(),
    };
    let mut announced = false;
    loop {
        match candidate.claim().await {
            Some(Ok(since)) => {
                info!("This controller leads.");
                tokio::select! {
                    () = candidate.hold(since) => {}
                    () = Box::pin(work()) => {}
                }
                info!("This controller has stopped leading.");
                controller
                    .monitor
                    .board
                    .retain(|topic| !topic.starts_with("watch") && !topic.starts_with("keep"));
            }
            Some(Err(leader)) if !std::mem::replace(&mut announced, true) => {
                info!("Standing by: {leader} leads.")
            }
            _ => {}
        }
        sleep(jittered(INTERVAL, 0.5..1.0)).await;
    }
}

impl Candidate<'_> {
    /// Returns when the term has run out, or another has the Lease.
    async fn hold(&mut self, mut since: Instant) {
        loop {
            let next = async {
                sleep(jittered(INTERVAL, 0.8..1.0)).await;
                self.claim().await
            };
            match timeout_at(since + TERM - MARGIN, next).await {
                Ok(Some(Ok(renewed))) => since = renewed,
                Ok(None) => {}
                _ => return,
            }
        }
    }

    /// When the Lease became ours, or else whose it is. `None` if there is no telling.
    async fn claim(&mut self) -> Option<Result<Instant, String>> {
        let client = self.controller.client.with_deadline(INTERVAL);
        let holder = &self.controller.holder;
        let started = Instant::now();
        self.pulse.beat(TERM);
        let attempt = async {
            let (method, path, lease) = match client.find::<Lease>(&path()).await? {
                Some(lease)
                    if !is_open(&lease, holder, &mut self.staleness, started.into_std()) =>
                {
                    return Ok(Err(lease.spec.holder_identity));
                }
                Some(lease) => (Method::PUT, path(), lease),
                None => (
                    Method::POST,
                    paths::leases(NAMESPACE),
                    Lease { metadata: Metadata::named(NAME), ..Lease::default() },
                ),
            };
            client
                .write::<Lease>(method, &path, &held_by(&lease, holder, Timestamp::now()))
                .await
                .map(|_| Ok(started))
        };
        let result = attempt.await;
        match &result {
            Ok(_) | Err(ApiError::Conflict | ApiError::AlreadyExists) => {
                self.controller.monitor.board.clear(ACTION)
            }
            Err(failure) => {
                self.staleness = StalenessTimer::default();
                self.controller.report(ACTION, failure);
            }
        }
        result.ok()
    }
}

pub async fn resign(Controller { client, holder, .. }: &Controller) {
    let resigning = async {
        let lease = client
            .get::<Lease>(&path())
            .await
            .ok()
            .filter(|lease| lease.spec.holder_identity == *holder)?;
        client
            .write::<Lease>(Method::PUT, &path(), &held_by(&lease, "", Timestamp::now()))
            .await
            .ok()
    };
    // If this fails, the term runs out.
    let _ = timeout(INTERVAL, resigning).await;
}
