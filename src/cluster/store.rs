//! A cache of one collection, which a watch keeps up to date.
//!
//! It never orders resourceVersions, since they start again from a lower one when etcd is restored.

use std::collections::HashMap;

use super::watch::WatchEvent;
use crate::model::meta::Object;

pub struct Store<T> {
    objects: HashMap<String, T>,
    /// For each object that is newer than the watch, the version at which the watch catches up.
    ahead: HashMap<String, String>,
    listed: bool,
}

/// What an event has done to a store.
#[derive(Debug, PartialEq)]
pub enum Change<T> {
    None,
    /// Any object may have changed.
    Relisted,
    /// The store has this object's new state, unless it was deleted.
    Object {
        name: String,
        old: Option<T>,
    },
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { objects: HashMap::new(), ahead: HashMap::new(), listed: false }
    }
}

impl<T: Object> Store<T> {
    /// Until then, an empty store does not mean that there are no objects.
    pub fn is_listed(&self) -> bool {
        self.listed
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.objects.get(name)
    }

    /// By name.
    pub fn objects(&self) -> &HashMap<String, T> {
        &self.objects
    }

    pub fn apply(&mut self, event: WatchEvent<T>) -> Change<T> {
        match event {
            WatchEvent::Listed(all) => {
                let named = |object: T| (object.metadata().name.clone(), object);
                let objects = all.into_iter().map(named).collect();
                *self = Self { objects, ahead: HashMap::new(), listed: true };
                Change::Relisted
            }
            WatchEvent::Changed(object) => {
                let metadata = object.metadata();
                let Some(awaited) = self.ahead.get(&metadata.name) else {
                    return self.insert(object);
                };
                if *awaited == metadata.resource_version {
                    self.ahead.remove(&metadata.name);
                }
                Change::None
            }
            WatchEvent::Deleted(object) => {
                let name = object.metadata().name.clone();
                let is_successor = |cached: &T| cached.metadata().uid != object.metadata().uid;
                if self.ahead.contains_key(&name) && self.get(&name).is_some_and(is_successor) {
                    return Change::None;
                }
                self.ahead.remove(&name);
                Change::Object { old: self.objects.remove(&name), name }
            }
        }
    }

    /// Takes the server's answer to a request, which can overtake the watch. `cached_before` is
    /// the version that the store had when the request was sent. If that has moved on, the watch
    /// may have brought something newer than the answer, which is then ignored.
    pub fn apply_answer(&mut self, object: T, cached_before: &str) -> Change<T> {
        let metadata = object.metadata();
        let cached =
            self.get(&metadata.name).map(|cached| cached.metadata().resource_version.as_str());
        if cached != Some(cached_before) || metadata.resource_version == cached_before {
            return Change::None;
        }
        self.ahead.insert(metadata.name.clone(), metadata.resource_version.clone());
        self.insert(object)
    }

    fn insert(&mut self, object: T) -> Change<T> {
        let name = object.metadata().name.clone();
        Change::Object { old: self.objects.insert(name.clone(), object), name }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::node::Node;

    fn node(version: usize) -> Node {
        let mut node = Node::named("a");
        node.metadata.resource_version = version.to_string();
        node
    }

    fn cached(store: &Store<Node>) -> usize {
        store.get("a").unwrap().metadata.resource_version.parse().unwrap()
    }

    #[test]
    fn a_list_replaces_the_cache_even_with_lower_versions() {
        let mut store = Store::default();
        store.apply(WatchEvent::Listed(vec![node(900)]));
        store.apply_answer(node(901), "900");
        store.apply(WatchEvent::Listed(vec![node(5)]));
        store.apply(WatchEvent::Changed(node(6)));
        assert_eq!(cached(&store), 6);
    }

    #[test]
    fn the_deletion_that_a_write_caused_is_not_skipped() {
        let mut store = Store::default();
        store.apply(WatchEvent::Listed(vec![node(1)]));
        store.apply_answer(node(2), "1");
        store.apply(WatchEvent::Deleted(node(3)));
        assert_eq!(store.get("a"), None);
    }

    #[test]
    fn however_answers_and_events_interleave_it_never_goes_back_and_ends_up_current() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut store = Store::default();
            store.apply(WatchEvent::Listed(vec![node(0)]));
            let mut server = 0;
            let mut delivered = 0;
            let mut in_flight = Vec::new();
            for _ in 0..60 {
                let before = cached(&store);
                match rng.u8(..4) {
                    0 => server += 1,
                    1 => in_flight.push((node(server), before.to_string())),
                    2 if !in_flight.is_empty() => {
                        let (answer, cached_before) =
                            in_flight.swap_remove(rng.usize(..in_flight.len()));
                        store.apply_answer(answer, &cached_before);
                    }
                    _ if delivered < server => {
                        delivered += 1;
                        store.apply(WatchEvent::Changed(node(delivered)));
                    }
                    _ => {}
                }
                assert!(cached(&store) >= before, "seed {seed}");
            }
            for version in delivered + 1..=server {
                store.apply(WatchEvent::Changed(node(version)));
            }
            assert_eq!(cached(&store), server, "seed {seed}");
        }
    }
}
