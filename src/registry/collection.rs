//! The objects of one kind, in memory, with their recent changes and who is watching them.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use hyper::body::Bytes;
use serde::de::DeserializeOwned;
use tokio::{sync::mpsc, time::Instant};

const HISTORY_CHANGES: usize = 4096;
const HISTORY_BYTES: usize = 4 << 20;
/// A watcher that falls this many changes behind is dropped.
const BACKLOG: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

/// An object, kept as the JSON that is served: a parsed one takes many times the memory.
#[derive(Debug)]
pub struct Stored {
    pub key: Key,
    pub version: u64,
    pub json: Bytes,
    /// When it was written, or else when the registry started.
    pub since: Instant,
}

impl Stored {
    pub fn parse<T: DeserializeOwned + Default>(&self) -> T {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }
}

#[derive(Debug, Clone)]
pub struct Change {
    pub before: Option<Arc<Stored>>,
    /// After a deletion, the object's last state under the deletion's version.
    pub after: Arc<Stored>,
    pub deleted: bool,
}

#[derive(Debug, Default)]
pub struct Collection {
    pub objects: BTreeMap<Key, Arc<Stored>>,
    history: VecDeque<Change>,
    history_bytes: usize,
    /// The history has every change after this version.
    pub complete_after: u64,
    /// By the one name that they watch, so that 5,000 agents do not each look at every change.
    watchers: HashMap<Option<String>, Vec<mpsc::Sender<Change>>>,
}

impl Collection {
    pub fn publish(&mut self, after: Arc<Stored>, deleted: bool) {
        let before = match deleted {
            true => self.objects.remove(&after.key),
            false => self.objects.insert(after.key.clone(), after.clone()),
        };
        let change = Change { before, after, deleted };
        for name in [None, Some(change.after.key.name.clone())] {
            if let Some(watchers) = self.watchers.get_mut(&name) {
                watchers.retain(|watcher| watcher.try_send(change.clone()).is_ok());
            }
        }
        self.history_bytes += change.after.json.len();
        self.history.push_back(change);
        while (self.history.len() > HISTORY_CHANGES || self.history_bytes > HISTORY_BYTES)
            && let Some(oldest) = self.history.pop_front()
        {
            self.history_bytes -= oldest.after.json.len();
            self.complete_after = oldest.after.version;
        }
    }

    /// `None` if some of them have been forgotten.
    pub fn changes_after(&self, version: u64) -> Option<impl Iterator<Item = &Change>> {
        let start = self.history.partition_point(|change| change.after.version <= version);
        (version >= self.complete_after).then(|| self.history.range(start..))
    }

    pub fn subscribe(&mut self, name: Option<&str>) -> mpsc::Receiver<Change> {
        let (sender, changes) = mpsc::channel(BACKLOG);
        self.watchers.entry(name.map(str::to_owned)).or_default().push(sender);
        changes
    }

    pub fn forget_departed_watchers(&mut self) {
        self.watchers.retain(|_, watchers| {
            watchers.retain(|watcher| !watcher.is_closed());
            !watchers.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_bounded_and_a_slow_watcher_is_dropped() {
        let mut collection = Collection::default();
        let slow = collection.subscribe(None);
        let other = collection.subscribe(Some("other"));
        for version in 1..=5000 {
            collection.publish(
                Arc::new(Stored {
                    key: Key::new("", "a"),
                    version,
                    json: Bytes::new(),
                    since: Instant::now(),
                }),
                false,
            );
        }
        assert!(slow.is_closed() && !other.is_closed() && other.is_empty());
        assert_eq!(
            [903, 904, 4999].map(|version| collection.changes_after(version).map(Iterator::count)),
            [None, Some(4096), Some(1)]
        );
    }
}
