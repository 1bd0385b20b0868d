//! The open connections, and which of them must go to make room for another.

use std::{cmp::Reverse, collections::HashMap, net::IpAddr, sync::Arc};

use tokio::{
    task::{AbortHandle, Id},
    time::Instant,
};

use super::peer::Peer;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// How many of them may be strangers, which have made no authorized request.
    pub strangers: usize,
}

struct Accepted {
    peer: Arc<Peer>,
    since: Instant,
    task: AbortHandle,
}

pub struct Connections {
    limits: Limits,
    /// Some may have been authorized since they were last sorted.
    strangers: HashMap<Id, Accepted>,
    authorized: HashMap<Id, Accepted>,
}

impl Connections {
    pub fn new(limits: Limits) -> Self {
        Self { limits, strangers: HashMap::new(), authorized: HashMap::new() }
    }

    pub fn insert(&mut self, peer: Arc<Peer>, task: AbortHandle) {
        self.strangers.insert(task.id(), Accepted { peer, since: Instant::now(), task });
    }

    /// Closes the connection, if it is still open.
    pub fn remove(&mut self, id: Id) {
        if let Some(accepted) = self.strangers.remove(&id).or_else(|| self.authorized.remove(&id)) {
            accepted.task.abort();
        }
    }

    /// Closes one connection if a limit has been reached. Strangers go first.
    pub fn make_room(&mut self) {
        if self.strangers.len() >= self.limits.strangers {
            self.sort();
        }
        let is_full = self.strangers.len() >= self.limits.strangers
            || self.strangers.len() + self.authorized.len() >= self.limits.connections;
        if is_full
            && !self.evict_stranger()
            && let Some((&oldest, _)) = self.authorized.iter().min_by_key(|(_, open)| open.since)
        {
            self.remove(oldest);
        }
    }

    /// Closes the oldest stranger from the address that has the most. False if there is none.
    pub fn evict_stranger(&mut self) -> bool {
        self.sort();
        let mut counts: HashMap<IpAddr, usize> = HashMap::new();
        for accepted in self.strangers.values() {
            *counts.entry(accepted.peer.ip).or_default() += 1;
        }
        let rank = |open: &Accepted| (Reverse(counts.get(&open.peer.ip)), open.since);
        let Some((&id, _)) = self.strangers.iter().min_by_key(|(_, open)| rank(open)) else {
            return false;
        };
        self.remove(id);
        true
    }

    fn sort(&mut self) {
        self.authorized.extend(self.strangers.extract_if(|_, open| open.peer.is_authorized()));
    }
}
