//! The three loops of one agentless host: its probe, its Node and its Lease.

use std::{sync::Arc, time::Duration};

use hyper::Method;
use serde_json::json;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout},
};
use tracing::info;

use crate::{
    checks::{Ticker, network},
    cluster::{ApiError, paths, retry::Retry},
    controller::Controller,
    model::{
        check::Outcome,
        declared::AgentlessHost,
        lease::RENEW_INTERVAL,
        meta::Metadata,
        node::Node,
        problem::{Problem, Reason},
    },
    node::{lease::Renewer, writer::Writer},
    plan::{
        agentless::{self, is_agentless},
        debounce::Debouncer,
        desired::Desired,
    },
    runtime::timing::jittered,
};

/// How often a name that is another's is tried again.
const TAKEN_POLL: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Slot {
    pub host: Arc<AgentlessHost>,
    pub server_version: Arc<str>,
    pub probe: Option<Outcome>,
    pub node: Option<Node>,
    /// Of the last deletion that was seen.
    pub deleted: Metadata,
}

impl Slot {
    /// The answer to a write of ours can overtake the watch.
    pub fn see(&mut self, node: Node, deleted: bool) {
        let newest = self.node.as_ref().map_or(&self.deleted, |known| &known.metadata);
        match (node.metadata.is_older_than(newest), deleted) {
            (true, _) => {}
            (_, true) => {
                (self.node, self.deleted) = (
                    None,
                    Metadata {
                        resource_version: node.metadata.resource_version,
                        ..Metadata::default()
                    },
                )
            }
            (_, false) => self.node = Some(node),
        }
    }

    fn answers(&self) -> bool {
        self.probe == Some(Outcome::Pass)
    }

    fn desired(&self) -> Desired {
        agentless::desired(
            &self.host,
            self.probe.as_ref(),
            self.node.as_ref(),
            &self.server_version,
        )
    }

    fn is_current(&self, writer: &mut Writer) -> bool {
        self.node.as_ref().map_or(!self.answers(), |node| {
            is_agentless(node) && writer.is_current(&self.desired(), node)
        })
    }
}

pub fn action(name: &str) -> String {
    format!("keep Node {name}")
}

pub struct Keeper {
    pub controller: Controller,
    /// Hands out turns in the order in which they were asked for.
    pub turns: Arc<Semaphore>,
    pub slot: watch::Sender<Slot>,
}

impl Keeper {
    pub async fn run(self) {
        tokio::join!(self.probe(), self.keep_true(), self.keep_alive());
    }

    async fn probe(&self) {
        let mut ticker = Ticker::default();
        let mut verdict = Debouncer::default();
        loop {
            let interval = self.slot.borrow().host.schedule.interval;
            ticker.turn(interval).await;
            let host = self.slot.borrow().host.clone();
            let outcome = Box::pin(network::probe(&host.probe, host.schedule.timeout)).await;
            if let Some(state) = verdict.observe(outcome, &host.schedule, Instant::now().into_std())
            {
                if let (Outcome::Fail(why), false) =
                    (state, matches!(self.slot.borrow().probe, Some(Outcome::Fail(_))))
                {
                    info!("Host {} does not answer: {why}.", host.name);
                }
                self.slot.send_modify(|slot| slot.probe = Some(state.clone()));
            }
        }
    }

    async fn keep_true(&self) {
        let mut changes = self.slot.subscribe();
        let mut writer = Writer::default();
        let mut retry = Retry::default();
        let name = self.slot.borrow().host.name.clone();
        let board = &self.controller.monitor.board;
        let action = action(name.as_str());
        loop {
            if changes.borrow_and_update().is_current(&mut writer) {
                let left = writer.retry_at().map_or(Duration::MAX, |at| at - Instant::now());
                let _ = timeout(left, changes.changed()).await;
                continue;
            }
            let turn = self.turns.acquire().await;
            let result = Box::pin(self.sync(&mut writer)).await;
            drop(turn);
            match result {
                Ok(true) => {
                    retry.reset();
                    board.set(&action, writer.problem(&self.slot.borrow().desired()));
                }
                Ok(false) => {
                    let cause = format!(
                        "Node {name} is an agent's, a kubelet's or an administrator's, so it is \
                         left alone"
                    );
                    board.raise(
                        &action,
                        Problem::new(
                            Reason::NameTaken,
                            cause,
                            "Remove or rename its entry in [[hosts]].",
                        ),
                    );
                    sleep(jittered(TAKEN_POLL, 0.9..1.1)).await;
                }
                Err(failure) => {
                    if !matches!(failure, ApiError::Conflict | ApiError::NotFound) {
                        self.controller.report(&action, &failure);
                    }
                    retry.wait(&self.controller.client, &failure).await;
                }
            }
        }
    }

    /// Works from the slot as it is now that its turn has come. Returns false if the Node is
    /// another's.
    async fn sync(&self, writer: &mut Writer) -> Result<bool, ApiError> {
        let slot = self.slot.borrow().clone();
        let client = &self.controller.client;
        let desired = slot.desired();
        let path = paths::node(&slot.host.name);
        let result = match slot.node.clone() {
            None if !slot.answers() => return Ok(true),
            None => writer
                .create(client, &desired, &[])
                .await
                .inspect(|_| info!("Registered {} as a Node.", desired.name)),
            Some(mut node) if is_agentless(&node) => {
                writer.update(client, &desired, &[], &mut node, false).await.map(|()| node)
            }
            // An agent has taken it, and may not remove this label itself.
            Some(node) => {
                let patch = json!({
                    "metadata": {
                        "resourceVersion": node.metadata.resource_version,
                        "labels": {agentless::LABEL: null},
                    },
                });
                client.write(Method::PATCH, &path, &patch).await
            }
        };
        writer.done.clear();
        let node = match result {
            Err(ApiError::AlreadyExists | ApiError::Conflict | ApiError::NotFound) => {
                client.find::<Node>(&path).await?
            }
            written => Some(written?),
        };
        let is_anothers =
            node.as_ref().is_some_and(|node| !node.metadata.labels.contains_key(agentless::LABEL));
        self.slot.send_modify(|slot| match node {
            Some(node) => slot.see(node, is_anothers),
            None => slot.node = None,
        });
        Ok(!is_anothers)
    }

    async fn keep_alive(&self) {
        const ACTION: &str = "keep the Leases of agentless hosts";
        let mut renewer = None;
        // Spread over the interval, and behind the creates.
        sleep(jittered(RENEW_INTERVAL, 0.3..1.3)).await;
        loop {
            let next = sleep(jittered(RENEW_INTERVAL, 0.96..1.04));
            let alive = |slot: &Slot| {
                Some(
                    slot.node
                        .as_ref()
                        .filter(|node| slot.answers() && is_agentless(node))?
                        .metadata
                        .reference("Node"),
                )
            };
            let node = alive(&self.slot.borrow());
            if let Some(node) = node {
                renewer.take_if(|(of, _)| *of != node);
                let (_, renewer) = renewer.get_or_insert_with(|| {
                    (node.clone(), Renewer::new(node, agentless::HOLDER.into()))
                });
                match Box::pin(renewer.renew(&self.controller.client)).await {
                    Ok(())
                    | Err(ApiError::Conflict | ApiError::NotFound | ApiError::AlreadyExists) => {
                        self.controller.monitor.board.clear(ACTION)
                    }
                    Err(failure) => self.controller.report(ACTION, &failure),
                }
            }
            next.await;
        }
    }
}
