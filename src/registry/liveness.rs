//! Turns a Node Unknown when its Lease stops, by this process's own clock.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    task::{JoinSet, yield_now},
    time::{Instant, sleep},
};

use super::{
    budget::SLICE,
    kinds,
    store::{Effect, Store, Write},
    stored::{Key, Stored},
    upkeep::ROUND,
};
use crate::{
    model::{
        lease::{self, NODE_NAMESPACE},
        node::{Condition, Node},
    },
    plan::{
        conditions::{PRESSURES, READY},
        entry::set_condition,
    },
    runtime::supervisor::Health,
};

/// A returning agent may write Ready just before its Lease, so a silent Node gets this long too.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(5);
/// A longer gap between rounds means that the registry was stopped, and could hear nobody.
const LONGEST_ROUND: Duration = Duration::from_secs(10);

const MARKS_PER_ROUND: usize = 2000;

pub async fn run(store: Store, health: Health) {
    let watchdog = health.watchdog.register();
    let mut liveness = Liveness::new();
    loop {
        watchdog.feed(ROUND);
        sleep(ROUND).await;
        let mut marking = JoinSet::new();
        for write in liveness.round(&store).await {
            let store = store.clone();
            marking.spawn(async move { store.write(write).await });
        }
        // What fails is due again in the next round.
        marking.join_all().await;
    }
}

struct Liveness {
    listening_since: Instant,
    last_round: Instant,
    silent: HashMap<Arc<Key>, Silent>,
}

#[derive(Clone, Copy)]
enum Silent {
    Since(Instant),
    /// This version of the Node says Unknown already.
    Marked(u64),
}

impl Liveness {
    fn new() -> Self {
        Self { listening_since: Instant::now(), last_round: Instant::now(), silent: HashMap::new() }
    }

    /// The writes that are due now.
    async fn round(&mut self, store: &Store) -> Vec<Write> {
        let now = Instant::now();
        if now - std::mem::replace(&mut self.last_round, now) > LONGEST_ROUND {
            self.listening_since = now;
        }
        let earlier = std::mem::take(&mut self.silent);
        let mut writes = Vec::new();
        let mut slice_start = now;
        for node in store.all(&kinds::NODES) {
            if slice_start.elapsed() >= SLICE {
                yield_now().await;
                slice_start = Instant::now();
            }
            let lease = store.get(&kinds::LEASES, &Key::new(NODE_NAMESPACE, &node.key.name));
            if now - lease.as_ref().unwrap_or(&node).since.max(self.listening_since)
                < lease::DURATION
            {
                continue;
            }
            let state = match earlier.get(&node.key) {
                Some(&Silent::Marked(version)) if version == node.version => {
                    Silent::Marked(version)
                }
                Some(&Silent::Since(since)) if now - since < BENEFIT_OF_DOUBT => {
                    Silent::Since(since)
                }
                // The rest wait for the next round, which bounds the memory of this one.
                Some(&Silent::Since(since)) if writes.len() >= MARKS_PER_ROUND => {
                    Silent::Since(since)
                }
                Some(&Silent::Since(since)) => match unknown(&node) {
                    Some(write) => {
                        writes.push(write);
                        Silent::Since(since)
                    }
                    None => Silent::Marked(node.version),
                },
                _ => Silent::Since(now),
            };
            self.silent.insert(node.key.clone(), state);
        }
        writes
    }
}

/// `None` if it is Unknown already.
fn unknown(stored: &Arc<Stored>) -> Option<Write> {
    let node: Node = stored.parse();
    if node.condition(READY).is_some_and(|ready| ready.status == "Unknown") {
        return None;
    }
    let mut conditions = node.status.conditions.clone();
    for kind in [READY].into_iter().chain(PRESSURES) {
        let condition =
            Condition::new(kind, None, "NodeStatusUnknown", "The host stopped renewing its Lease.");
        set_condition(&mut conditions, condition, Timestamp::now());
    }
    let mut object: Value = stored.parse();
    object["status"]["conditions"] = json!(conditions);
    Some(Write::over(
        &kinds::NODES,
        stored,
        Stored::new(&kinds::NODES, &object, 0),
        Effect::SaveIfPossible,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::store::holding;

    /// After how many seconds a write is due, if within `limit`.
    async fn due(liveness: &mut Liveness, store: &Store, limit: u64) -> Option<u64> {
        for second in 0..limit {
            if !liveness.round(store).await.is_empty() {
                return Some(second);
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        None
    }

    #[tokio::test(start_paused = true)]
    async fn silence_counts_only_while_the_registry_listens() {
        let (store, _folder) = holding(&[&kinds::NODES]).await;
        let mut liveness = Liveness::new();
        assert_eq!(due(&mut liveness, &store, 30).await, None);
        tokio::time::advance(Duration::from_secs(3600)).await;
        assert_eq!(due(&mut liveness, &store, 60).await, Some(45));
        store.write(liveness.round(&store).await.remove(0)).await.unwrap();
        assert_eq!(
            store.all(&kinds::NODES)[0].parse::<Node>().condition(READY).unwrap().status,
            "Unknown"
        );
        assert_eq!(due(&mut liveness, &store, 200).await, None);
    }
}
