//! Makes the planned writes to one Node, so that a refused entry holds back no other.

use std::{collections::BTreeMap, time::Duration};

use hyper::Method;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    cluster::{ApiError, Client, paths},
    model::{node::Node, problem::Problem},
    plan::{
        conditions,
        desired::Desired,
        entry::{Entry, Key, Part},
        record::{Record, Source},
        refusal::{self, Refusal},
        write::{self, Change},
    },
    runtime::timing::Backoff,
};

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(600);
/// How many refused writes one update may spend on finding the entries at fault.
const SEARCH_BUDGET: u32 = 48;

pub struct Writer {
    refusals: BTreeMap<Key, Refusal>,
    backoff: Backoff,
    retry_at: Instant,
    /// The record as last seen, and its Node's uid, in case someone deletes the annotation.
    remembered: (String, Record),
    /// What has been written since this was last taken.
    pub done: Vec<Change>,
}

impl Default for Writer {
    fn default() -> Self {
        let (refusals, remembered, done) = Default::default();
        let backoff = Backoff::starting_at(FIRST_RETRY);
        Self { refusals, backoff, retry_at: Instant::now(), remembered, done }
    }
}

impl Writer {
    /// Creates the Node, with as much of `desired` as the server allows.
    pub async fn create(
        &self,
        client: &Client,
        desired: &Desired,
        unapplied: &[Problem],
    ) -> Result<Node, ApiError> {
        let desired = self.with_synced(desired, unapplied);
        let now = Timestamp::now();
        let mut tried = None;
        let mut result = Err(ApiError::NotFound);
        for include in refusal::CREATE_ATTEMPTS {
            let manifest = Some(write::creation(&desired, include, now).manifest());
            if manifest != tried {
                result = client.write(Method::POST, paths::NODES, &manifest).await;
                tried = manifest;
            }
            if !matches!(result, Err(ApiError::Refused { .. })) {
                break;
            }
        }
        result
    }

    /// Brings `node` in line with `desired`, and leaves in it the server's last answer.
    /// With `heartbeat`, conditions are written even if they have not changed.
    pub async fn update(
        &mut self,
        client: &Client,
        desired: &Desired,
        unapplied: &[Problem],
        node: &mut Node,
        heartbeat: bool,
    ) -> Result<(), ApiError> {
        let retrying = self.retry_at().is_some_and(|at| at <= Instant::now());
        let refused_before = self.refusals.len();
        let mut budget = SEARCH_BUDGET;
        // The last round only brings HostletSynced up to date with the one before it.
        for (part, first) in [(Part::Main, true), (Part::Status, true), (Part::Status, false)] {
            let desired = self.with_synced(desired, unapplied);
            let mut batch = write::changes(&desired, node, &self.owned(node));
            batch.retain(|change| change.key().part() == part);
            self.refusals.retain(|key, old| key.part() != part || batch.contains(&old.change));
            if !(retrying && first) {
                batch.retain(|change| !self.refusals.contains_key(&change.key()));
            }
            if heartbeat && first && part == Part::Status {
                batch.extend(write::restated_conditions(&desired, node));
            }
            let record_lost = Record::read(node).unwrap_or_default() != self.owned(node);
            if !batch.is_empty() || (record_lost && part == Part::Main) {
                self.write(client, &desired, part, batch, node, &mut budget).await?;
            }
        }
        if self.refusals.len() > refused_before {
            self.backoff.reset();
        }
        if retrying || self.refusals.len() > refused_before {
            self.retry_at = Instant::now() + self.backoff.next(LONGEST_RETRY);
        }
        Ok(())
    }

    /// Whether an update would write nothing.
    pub fn is_current(&mut self, desired: &Desired, node: &Node) -> bool {
        let changes = write::changes(&self.with_synced(desired, &[]), node, &self.owned(node));
        let waits = |change: &Change| {
            self.refusals.get(&change.key()).is_some_and(|refusal| refusal.change == *change)
        };
        changes.len() == self.refusals.len()
            && changes.iter().all(waits)
            && self.retry_at().is_none_or(|at| at > Instant::now())
    }

    /// Writes `batch`, splitting it wherever it is refused.
    async fn write(
        &mut self,
        client: &Client,
        desired: &Desired,
        part: Part,
        batch: Vec<Change>,
        node: &mut Node,
        budget: &mut u32,
    ) -> Result<(), ApiError> {
        let path = paths::node(&desired.name) + if part == Part::Status { "/status" } else { "" };
        let mut batches = vec![batch];
        while let Some(batch) = batches.pop() {
            let wanted = write::apply(node, &self.owned(node), &batch, Timestamp::now());
            match client.write(Method::PATCH, &path, &write::patch(node, &wanted)).await {
                Ok(written) => {
                    let before = std::mem::replace(node, written);
                    self.remembered.1 = Record::read(node).unwrap_or_default();
                    batch.into_iter().for_each(|change| self.accepted(change, &before, node));
                }
                Err(ApiError::Refused { .. }) if batch.len() > 1 && *budget > 0 => {
                    *budget -= 1;
                    batches.extend(refusal::split(batch).into_iter().rev());
                }
                Err(ApiError::Refused { message, .. }) => {
                    batch.into_iter().for_each(|change| self.refused(change, &message));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    fn accepted(&mut self, change: Change, before: &Node, after: &Node) {
        if !change.is_done_on(after) {
            // Writing it again at once would only start a loop.
            return self.refused(change, "an admission policy changed the write");
        }
        self.refusals.remove(&change.key());
        if !change.is_done_on(before) {
            self.done.push(change);
        }
    }

    fn refused(&mut self, change: Change, message: &str) {
        self.refusals.insert(change.key(), Refusal { change, message: message.to_owned() });
    }

    fn owned(&mut self, node: &Node) -> Record {
        let record = Record::read(node);
        if record.is_some() || self.remembered.0 != node.metadata.uid {
            self.remembered = (node.metadata.uid.clone(), record.unwrap_or_default());
        }
        self.remembered.1.clone()
    }

    fn with_synced(&self, desired: &Desired, unapplied: &[Problem]) -> Desired {
        let problems: Vec<_> = unapplied.iter().cloned().chain(self.problem(desired)).collect();
        let mut desired = desired.clone();
        desired.add(&Source::Hostlet, [Entry::Condition(conditions::synced(&problems))]);
        desired
    }

    /// What has been refused, and how to get it applied.
    pub fn problem(&self, desired: &Desired) -> Option<Problem> {
        refusal::problem(&desired.name, &self.refusals.values().collect::<Vec<_>>())
    }

    /// When refused entries are next tried, if there are any.
    pub fn retry_at(&self) -> Option<Instant> {
        (!self.refusals.is_empty()).then_some(self.retry_at)
    }

    /// Has the next update try refused entries again, as after a reload or a new credential.
    pub fn retry_now(&mut self) {
        self.retry_at = Instant::now();
    }
}
