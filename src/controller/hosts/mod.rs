//! Agentless hosts. Each has one slot that holds the newest of everything about it, and a loop that
//! queues for a turn to write whenever the slot shows work.

mod keeper;

use std::{collections::HashMap, sync::Arc, time::Duration};

use hyper::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{
    sync::{Semaphore, mpsc, watch},
    time::sleep,
};
use tracing::info;

use self::keeper::{Keeper, Slot};
use super::{CONCURRENCY, Controller};
use crate::{
    cluster::{
        ApiError, paths,
        watch::{WatchEvent, Watcher},
    },
    config::Settings,
    model::node::Node,
    plan::agentless,
    runtime::{task::Task, timing::jittered},
};

const ACTION: &str = "watch agentless hosts";
const PRUNING: &str = "keep to controller.prune";
/// How often the server's version is asked for, and a failed deletion tried again.
const ROUND: Duration = Duration::from_secs(60);

struct Fleet {
    controller: Controller,
    turns: Arc<Semaphore>,
    server_version: Arc<str>,
    listed: HashMap<String, (watch::Sender<Slot>, Task)>,
    /// The controller's Nodes that the configuration does not list.
    unlisted: HashMap<String, Node>,
}

pub async fn run(controller: &Controller, mut settings: watch::Receiver<Arc<Settings>>) {
    // Until then it needs none of the rights.
    let _ = settings
        .wait_for(|settings| !settings.controller.hosts.is_empty() || settings.controller.prune > 0)
        .await;
    let (sender, mut news) = mpsc::channel(CONCURRENCY);
    let _watch = Task::spawn(watch_nodes(controller.clone(), sender));
    let (server_version, listed, unlisted) = Default::default();
    let mut fleet = Fleet {
        controller: controller.clone(),
        turns: Arc::new(Semaphore::new(CONCURRENCY)),
        server_version,
        listed,
        unlisted,
    };
    news.recv().await.into_iter().for_each(|first_list| fleet.see(first_list));
    loop {
        let current = settings.borrow_and_update().clone();
        let pause = match controller.client.version().await {
            Ok(version) => {
                fleet.server_version = version.into();
                fleet.follow(&current);
                fleet.prune(current.controller.prune).await;
                ROUND
            }
            Err(_) => ROUND / 20,
        };
        let mut next_round = std::pin::pin!(sleep(jittered(pause, 0.9..1.1)));
        loop {
            tokio::select! {
                Some(seen) = news.recv() => fleet.see(seen),
                Ok(()) = settings.changed() => break,
                () = &mut next_round => break,
            }
        }
    }
}

async fn watch_nodes(controller: Controller, news: mpsc::Sender<WatchEvent<Node>>) {
    let path = paths::with_query(paths::NODES, &[("labelSelector", agentless::LABEL)]);
    let mut watcher = Watcher::new(controller.client.clone(), &path, String::new());
    while news.send(controller.news(&mut watcher, ACTION).await).await.is_ok() {}
}

impl Fleet {
    fn see(&mut self, seen: WatchEvent<Node>) {
        let (node, deleted) = match seen {
            WatchEvent::Changed(node) => (node, false),
            WatchEvent::Deleted(node) => (node, true),
            WatchEvent::Listed(nodes) => {
                self.unlisted =
                    nodes.into_iter().map(|node| (node.metadata.name.clone(), node)).collect();
                return self.listed.iter().for_each(|(name, (slot, _))| {
                    slot.send_modify(|slot| slot.node = self.unlisted.remove(name))
                });
            }
        };
        match self.listed.get(&node.metadata.name) {
            Some((slot, _)) => slot.send_modify(|slot| slot.see(node, deleted)),
            None if deleted => drop(self.unlisted.remove(&node.metadata.name)),
            None => drop(self.unlisted.insert(node.metadata.name.clone(), node)),
        }
    }

    fn follow(&mut self, settings: &Settings) {
        let mut earlier = std::mem::take(&mut self.listed);
        for host in &settings.controller.hosts {
            let name = host.name.to_string();
            let server_version = self.server_version.clone();
            let entry = earlier.remove(&name).unwrap_or_else(|| {
                let slot = watch::Sender::new(Slot {
                    host: host.clone(),
                    server_version: server_version.clone(),
                    probe: None,
                    deleted: Default::default(),
                    node: self.unlisted.remove(&name),
                });
                let keeper = Keeper {
                    controller: self.controller.clone(),
                    turns: self.turns.clone(),
                    slot: slot.clone(),
                };
                (slot, Task::spawn(keeper.run()))
            });
            entry.0.send_if_modified(|slot| {
                let changed = (&slot.host, &slot.server_version) != (host, &server_version);
                slot.host = host.clone();
                slot.server_version = server_version;
                changed
            });
            self.listed.insert(name, entry);
        }
        for (name, (slot, _)) in earlier {
            self.controller.monitor.board.clear(&keeper::action(&name));
            self.unlisted.extend(slot.borrow().node.clone().map(|node| (name, node)));
        }
    }

    async fn prune(&self, cap: usize) {
        let client = &self.controller.client;
        let board = &self.controller.monitor.board;
        let dropped: Vec<&Node> =
            self.unlisted.values().filter(|node| agentless::is_agentless(node)).collect();
        let mut names: Vec<&str> = dropped.iter().map(|node| node.metadata.name.as_str()).collect();
        names.sort_unstable();
        if board.check(PRUNING, agentless::may_prune(&names, self.listed.len(), cap)) != Some(true)
        {
            return;
        }
        for Node { metadata, .. } in dropped {
            let options = json!({
                "preconditions": {
                    "uid": metadata.uid,
                    "resourceVersion": metadata.resource_version,
                },
            });
            match client
                .write(Method::DELETE, &format!("{}/{}", paths::NODES, metadata.name), &options)
                .await
            {
                Ok(IgnoredAny) => {
                    info!("Deleted Node {}, whose host has left the configuration.", metadata.name)
                }
                Err(ApiError::NotFound | ApiError::Conflict) => {}
                Err(failure) => self.controller.report(PRUNING, &failure),
            }
        }
    }
}
