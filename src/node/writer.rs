//! Makes the planned writes to one Node, so that a refused entry holds back no other.

use std::{collections::BTreeMap, time::Duration};

use hyper::Method;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use crate::{
    cluster::{ApiError, Client, paths},
    model::{names::NodeName, node::Node, problem::Problem},
    plan::{
        desired::Desired,
        entry::{Key, Part},
        record::Record,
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
    name: NodeName,
    refusals: BTreeMap<Key, Refusal>,
    backoff: Backoff,
    retry_at: Instant,
    /// The record as last seen, in case someone deletes the annotation.
    last_record: Record,
    /// The Node that `last_record` is of.
    last_uid: String,
    /// What has been written since this was last taken.
    pub done: Vec<Change>,
}

/// Gives the desired Node, from the observed one and from what the server has refused so far.
pub type Planner<'a> = &'a (dyn Fn(Option<&Node>, Option<Problem>) -> Desired + Sync);

/// The writes of one update, in order.
#[derive(Clone, Copy, PartialEq)]
enum Round {
    /// Labels come first, so that one that has lapsed is gone before Ready is back.
    Main,
    Status,
    /// Brings HostletSynced up to date with what the server has just refused or accepted.
    Synced,
}

impl Writer {
    pub fn new(name: NodeName) -> Self {
        Self {
            name,
            refusals: BTreeMap::new(),
            backoff: Backoff::starting_at(FIRST_RETRY),
            retry_at: Instant::now(),
            last_record: Record::default(),
            last_uid: String::new(),
            done: Vec::new(),
        }
    }

    /// Creates the Node, with as much of `desired` as the server allows.
    pub async fn create(&self, client: &Client, plan: Planner<'_>) -> Result<Node, ApiError> {
        let desired = plan(None, self.problem());
        let now = Timestamp::now();
        let manifest = |include| write::creation(&desired, include, now).manifest();
        let [everything, .., least] = refusal::CREATE_ATTEMPTS;
        let mut result = client.write(Method::POST, paths::NODES, &manifest(everything)).await;
        if !matches!(result, Err(ApiError::Refused { .. })) {
            return result;
        }

        // A server that is starting refuses everyone, and a Node that was created without its taints
        // could never get them. So entries are left out only once the server would take some Node.
        let dry_run = paths::with_query(paths::NODES, &[("dryRun", "All")]);
        let IgnoredAny = client.write(Method::POST, &dry_run, &manifest(least)).await?;
        let mut attempts = Vec::from(refusal::CREATE_ATTEMPTS.map(manifest));
        attempts.dedup();
        for attempt in attempts {
            result = client.write(Method::POST, paths::NODES, &attempt).await;
            if !matches!(result, Err(ApiError::Refused { .. })) {
                break;
            }
        }
        result
    }

    /// Brings `node` in line with the plan, and leaves in it the server's last answer.
    /// With `heartbeat`, conditions are written even if they have not changed.
    pub async fn update(
        &mut self,
        client: &Client,
        plan: Planner<'_>,
        node: &mut Node,
        heartbeat: bool,
    ) -> Result<(), ApiError> {
        let retrying = self.retry_at().is_some_and(|at| at <= Instant::now());
        let refused_before = self.refusals.len();
        let mut budget = SEARCH_BUDGET;
        for round in [Round::Main, Round::Status, Round::Synced] {
            let part = if round == Round::Main { Part::Main } else { Part::Status };
            let desired = plan(Some(node), self.problem());
            let mut batch = write::changes(&desired, node, &self.owned(node));
            batch.retain(|change| change.key().part() == part);
            self.refusals.retain(|key, old| key.part() != part || batch.contains(&old.change));
            if !retrying || round == Round::Synced {
                batch.retain(|change| !self.refusals.contains_key(&change.key()));
            }
            if heartbeat && round == Round::Status {
                batch.extend(write::restated_conditions(&desired, node));
            }
            let record_lost = Record::read(node).unwrap_or_default() != self.owned(node);
            if !batch.is_empty() || (record_lost && part == Part::Main) {
                self.write(client, part, batch, node, &mut budget).await?;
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

    /// Writes `batch`, splitting it wherever it is refused.
    async fn write(
        &mut self,
        client: &Client,
        part: Part,
        batch: Vec<Change>,
        node: &mut Node,
        budget: &mut u32,
    ) -> Result<(), ApiError> {
        let path = paths::node(&self.name) + if part == Part::Status { "/status" } else { "" };
        let mut batches = vec![batch];
        while let Some(batch) = batches.pop() {
            let wanted = write::apply(node, &self.owned(node), &batch, Timestamp::now());
            match client.write(Method::PATCH, &path, &write::patch(node, &wanted)).await {
                Ok(written) => {
                    let before = std::mem::replace(node, written);
                    self.last_record = Record::read(node).unwrap_or_default();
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
            return self.refused(change, &ApiError::Mutated.to_string());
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
        if record.is_some() || self.last_uid != node.metadata.uid {
            self.last_record = record.unwrap_or_default();
            self.last_uid.clone_from(&node.metadata.uid);
        }
        self.last_record.clone()
    }

    /// What has been refused, and how to get it applied.
    pub fn problem(&self) -> Option<Problem> {
        refusal::problem(&self.name, &self.refusals.values().collect::<Vec<_>>())
    }

    /// When refused entries are next tried, if there are any.
    pub fn retry_at(&self) -> Option<Instant> {
        if self.refusals.is_empty() { None } else { Some(self.retry_at) }
    }

    /// Has the next update try refused entries again, as after a reload or a new credential.
    pub fn retry_now(&mut self) {
        self.retry_at = Instant::now();
    }
}
