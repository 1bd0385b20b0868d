//! One leader, by a Lease.

use std::time::Duration;

use hyper::Method;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::info;

use super::context::Controller;
use crate::{
    cluster::{ApiError, paths},
    model::{lease::Lease, meta::Metadata},
    plan::{
        adoption::StalenessTimer,
        election::{TERM, held_by, is_open},
    },
    runtime::{problems::ProblemSlot, timing::jittered, watchdog::WatchdogHandle},
};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "hostlet-controller";
const INTERVAL: Duration = Duration::from_secs(3);
/// A leader that cannot renew stops this long before another may start.
const MARGIN: Duration = Duration::from_secs(5);

fn path() -> String {
    format!("{}/{NAME}", paths::leases(NAMESPACE))
}

struct Candidate<'a> {
    controller: &'a Controller,
    staleness: StalenessTimer,
    watchdog: WatchdogHandle,
    problem: ProblemSlot,
}

enum Leader {
    /// With when the request that renewed the Lease was sent.
    Us(Instant),
    Other(String),
    Unknown,
}

pub async fn while_leading<F: Future<Output = ()>>(controller: &Controller, work: impl Fn() -> F) {
    let mut candidate = Candidate {
        controller,
        staleness: StalenessTimer::default(),
        watchdog: controller.health.watchdog.register(),
        problem: controller.health.problem_slot(),
    };
    let mut logged_standby = false;
    loop {
        match candidate.claim().await {
            Leader::Us(since) => {
                info!("This controller leads.");
                tokio::select! {
                    () = candidate.hold(since) => {}
                    () = Box::pin(work()) => {}
                }
                info!("This controller has stopped leading.");
            }
            Leader::Other(leader) if !logged_standby => {
                info!("Standing by: {leader} leads.");
                logged_standby = true;
            }
            Leader::Other(_) | Leader::Unknown => {}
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
                Ok(Leader::Us(renewed)) => since = renewed,
                Ok(Leader::Unknown) => {}
                Ok(Leader::Other(_)) | Err(_) => return,
            }
        }
    }

    async fn claim(&mut self) -> Leader {
        self.watchdog.feed(TERM);
        let result = self.try_claim().await;
        match &result {
            Ok(_) | Err(ApiError::Conflict | ApiError::AlreadyExists) => self.problem.resolve(),
            Err(error) => {
                self.staleness = StalenessTimer::default();
                self.problem.raise(self.controller.explain("take part in the election", error));
            }
        }
        result.unwrap_or(Leader::Unknown)
    }

    async fn try_claim(&mut self) -> Result<Leader, ApiError> {
        let client = self.controller.client.with_deadline(INTERVAL);
        let holder = &self.controller.holder;
        let started = Instant::now();
        let (method, path, lease) = match client.find::<Lease>(&path()).await? {
            Some(lease) if !is_open(&lease, holder, &mut self.staleness, started.into_std()) => {
                return Ok(Leader::Other(lease.spec.holder_identity));
            }
            Some(lease) => (Method::PUT, path(), lease),
            None => {
                let lease = Lease { metadata: Metadata::named(NAME), ..Lease::default() };
                (Method::POST, paths::leases(NAMESPACE), lease)
            }
        };
        client.write::<Lease>(method, &path, &held_by(&lease, holder, Timestamp::now())).await?;
        Ok(Leader::Us(started))
    }
}

/// Lets another copy lead at once. If this fails, the term runs out.
pub async fn resign(Controller { client, holder, .. }: &Controller) {
    let resigning = async {
        let lease: Lease = client.get(&path()).await?;
        if lease.spec.holder_identity != *holder {
            return Ok(lease);
        }
        client.write(Method::PUT, &path(), &held_by(&lease, "", Timestamp::now())).await
    };
    let _ = timeout(INTERVAL, resigning).await;
}
