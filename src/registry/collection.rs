//! The objects of one kind, in memory, with their recent changes and who is watching them.
//!
//! Only the history owns a change. Watchers and lists hold weak references, so a reader that
//! stalls keeps no object in memory.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::{Arc, Mutex, OnceLock, Weak},
};

use tokio::sync::Notify;

use super::stored::{Key, Stored};
use crate::runtime::task::lock;

const HISTORY_CHANGES: usize = 4096;
const HISTORY_BYTES: usize = 4 << 20;
/// The history grows to this while a watcher still waits for its oldest change.
const AWAITED_HISTORY_BYTES: usize = 16 << 20;
/// A watcher that falls this many changes behind is dropped.
const BACKLOG: usize = 1024;

#[derive(Debug)]
pub struct Change {
    pub before: Option<Arc<Stored>>,
    /// After a deletion, the object's last state under the deletion's version.
    pub after: Arc<Stored>,
    pub deleted: bool,
    /// The cells of its row in a Table, which the first watcher that needs them works out.
    pub cells: OnceLock<String>,
}

impl Change {
    fn bytes(&self) -> usize {
        self.before.as_ref().map_or(0, |before| before.json.len()).max(self.after.json.len())
    }
}

/// The changes that one watcher has yet to be sent.
#[derive(Debug)]
pub struct Subscription {
    /// The one name that it watches or else nothing, and a serial number.
    id: (String, u64),
    /// `None` once it has fallen too far behind.
    queue: Mutex<Option<VecDeque<Weak<Change>>>>,
    backlog: usize,
    pub changed: Notify,
}

pub enum Next {
    Change(Arc<Change>),
    UpToDate,
    TooFarBehind,
}

impl Subscription {
    fn push(&self, change: &Arc<Change>) {
        let mut queue = lock(&self.queue);
        queue.take_if(|queue| queue.len() >= self.backlog);
        if let Some(queue) = &mut *queue {
            queue.push_back(Arc::downgrade(change));
        }
        self.changed.notify_one();
    }

    pub fn is_up_to_date(&self) -> bool {
        lock(&self.queue).as_ref().is_some_and(VecDeque::is_empty)
    }

    pub fn pop(&self) -> Next {
        let mut queue = lock(&self.queue);
        let Some(changes) = &mut *queue else { return Next::TooFarBehind };
        let Some(oldest) = changes.pop_front() else { return Next::UpToDate };
        let Some(change) = oldest.upgrade() else {
            *queue = None;
            return Next::TooFarBehind;
        };
        Next::Change(change)
    }
}

#[derive(Debug, Default)]
pub struct Collection {
    objects: BTreeMap<Arc<Key>, Arc<Stored>>,
    /// The version of the last change.
    pub version: u64,
    /// The objects whose writes are on their way to the disk.
    pub saving: HashSet<Arc<Key>>,
    bytes: usize,
    bytes_by_owner: HashMap<Box<str>, usize>,
    history: VecDeque<Arc<Change>>,
    history_bytes: usize,
    /// The history has every change after this version.
    complete_after: u64,
    /// Sorted by the name that they watch, so that 5,000 agents do not each look at every change.
    watchers: BTreeMap<(String, u64), Arc<Subscription>>,
    subscriptions: u64,
}

impl Collection {
    pub fn starting_at(version: u64) -> Self {
        Self { version, complete_after: version, ..Self::default() }
    }

    pub fn objects(&self) -> &BTreeMap<Arc<Key>, Arc<Stored>> {
        &self.objects
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn bytes_of(&self, owner: &str) -> usize {
        self.bytes_by_owner.get(owner).copied().unwrap_or(0)
    }

    /// Tells no watcher. Returns the object that it replaces.
    pub fn insert(&mut self, stored: Arc<Stored>) -> Option<Arc<Stored>> {
        let before = self.remove(&stored.key);
        self.bytes += stored.size();
        if let Some(owner) = &stored.owner {
            *self.bytes_by_owner.entry(owner.clone()).or_default() += stored.size();
        }
        self.objects.insert(stored.key.clone(), stored);
        before
    }

    fn remove(&mut self, key: &Key) -> Option<Arc<Stored>> {
        let stored = self.objects.remove(key)?;
        self.bytes -= stored.size();
        if let Some(owner) = &stored.owner
            && let Some(bytes) = self.bytes_by_owner.get_mut(owner)
        {
            *bytes -= stored.size();
            if *bytes == 0 {
                self.bytes_by_owner.remove(owner);
            }
        }
        Some(stored)
    }

    pub fn publish(&mut self, after: Arc<Stored>, deleted: bool) {
        self.version = after.version;
        let before = if deleted { self.remove(&after.key) } else { self.insert(after.clone()) };
        let change = Arc::new(Change { before, after, deleted, cells: OnceLock::new() });
        for name in ["", &change.after.key.name] {
            for (_, watcher) in self.watchers.range((name.into(), 0)..=(name.into(), u64::MAX)) {
                watcher.push(&change);
            }
        }
        self.history_bytes += change.bytes();
        self.history.push_back(change);
        self.trim_history();
    }

    fn trim_history(&mut self) {
        while let Some(oldest) = self.history.front() {
            let is_awaited = Arc::weak_count(oldest) > 0;
            let limit = if is_awaited { AWAITED_HISTORY_BYTES } else { HISTORY_BYTES };
            if self.history.len() <= HISTORY_CHANGES && self.history_bytes <= limit {
                return;
            }
            self.history_bytes -= oldest.bytes();
            self.complete_after = oldest.after.version;
            self.history.pop_front();
        }
    }

    /// To every change after `version`, or only to those of `name`. `None` if some of them have
    /// been forgotten.
    pub fn subscribe(&mut self, name: Option<&str>, version: u64) -> Option<Arc<Subscription>> {
        if version < self.complete_after {
            return None;
        }
        let start = self.history.partition_point(|change| change.after.version <= version);
        let missed: VecDeque<_> = self
            .history
            .range(start..)
            .filter(|change| name.is_none_or(|name| name == change.after.key.name))
            .map(Arc::downgrade)
            .collect();
        self.subscriptions += 1;
        let subscription = Arc::new(Subscription {
            id: (name.unwrap_or_default().into(), self.subscriptions),
            backlog: missed.len() + BACKLOG,
            queue: Mutex::new(Some(missed)),
            changed: Notify::new(),
        });
        self.watchers.insert(subscription.id.clone(), subscription.clone());
        Some(subscription)
    }

    pub fn unsubscribe(&mut self, subscription: &Subscription) {
        self.watchers.remove(&subscription.id);
        *lock(&subscription.queue) = None;
        self.trim_history();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::registry::kind::Kind;

    fn publish(collection: &mut Collection, count: u64, bytes: usize) {
        let object = json!({"metadata": {"name": "a"}, "data": "x".repeat(bytes)});
        let stored = Stored::new(&Kind::DEFAULT, &object, 0);
        for version in 1..=count {
            collection.publish(Arc::new(stored.at_version(version)), false);
        }
    }

    fn drain(subscription: Arc<Subscription>) -> usize {
        (0..).take_while(|_| matches!(subscription.pop(), Next::Change(_))).count()
    }

    #[test]
    fn history_is_bounded_and_a_slow_watcher_is_dropped() {
        let mut collection = Collection::default();
        let slow = collection.subscribe(None, 0).unwrap();
        let other = collection.subscribe(Some("other"), 0).unwrap();
        publish(&mut collection, 5000, 0);
        assert!(matches!(slow.pop(), Next::TooFarBehind));
        assert!(matches!(other.pop(), Next::UpToDate));
        let missed = [903, 904, 4999].map(|version| collection.subscribe(None, version).map(drain));
        assert_eq!(missed, [None, Some(4096), Some(1)]);
    }

    #[test]
    fn a_stalled_watcher_holds_a_bounded_history_and_only_while_it_is_there() {
        let mut collection = Collection::default();
        let stalled = collection.subscribe(Some("a"), 0).unwrap();
        publish(&mut collection, 40, 1 << 20);
        assert!((HISTORY_BYTES..=AWAITED_HISTORY_BYTES).contains(&collection.history_bytes));
        assert!(matches!(stalled.pop(), Next::TooFarBehind));
        collection.unsubscribe(&stalled);
        assert!(collection.history_bytes <= HISTORY_BYTES && collection.watchers.is_empty());
    }
}
