//! Remembers the API server's verdicts for a while, in bounded memory.

use std::{collections::HashMap, hash::Hash, sync::Mutex, time::Duration};

use tokio::time::Instant;

use crate::runtime::task::lock;

const CAPACITY: usize = 512;
const DENIAL_TTL: Duration = Duration::from_secs(30);

/// A verdict of `None` is a no.
pub struct Cache<K, V> {
    grant_ttl: Duration,
    entries: Mutex<HashMap<K, (Option<V>, Instant)>>,
}

pub enum Lookup<V> {
    Fresh(Option<V>),
    /// It was a yes, and must be asked again.
    Expired,
    Unknown,
}

impl<K: Eq + Hash + Clone, V: Clone> Cache<K, V> {
    pub fn new(grant_ttl: Duration) -> Self {
        Self { grant_ttl, entries: Mutex::default() }
    }

    pub fn get(&self, key: &K) -> Lookup<V> {
        match lock(&self.entries).get(key) {
            Some((verdict, until)) if Instant::now() < *until => Lookup::Fresh(verdict.clone()),
            Some((Some(_), _)) => Lookup::Expired,
            _ => Lookup::Unknown,
        }
    }

    /// When full, a no goes first, so a flood of bad tokens cannot push out the good ones.
    pub fn put(&self, key: K, verdict: Option<V>) {
        let mut entries = lock(&self.entries);
        if entries.len() >= CAPACITY && !entries.contains_key(&key) {
            let least =
                entries.iter().min_by_key(|(_, (verdict, until))| (verdict.is_some(), *until));
            if let Some(least) = least.map(|(key, _)| key.clone()) {
                entries.remove(&least);
            }
        }
        let ttl = if verdict.is_some() { self.grant_ttl } else { DENIAL_TTL };
        entries.insert(key, (verdict, Instant::now() + ttl));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_bounded_and_verdicts_expire() {
        let cache = Cache::new(Duration::from_secs(120));
        cache.put(0, Some(()));
        (1..2000).for_each(|key| cache.put(key, None));
        assert_eq!(lock(&cache.entries).len(), CAPACITY);
        assert!(matches!(cache.get(&0), Lookup::Fresh(Some(()))));
        assert!(matches!(cache.get(&1999), Lookup::Fresh(None)));
        tokio::time::advance(Duration::from_secs(120)).await;
        assert!(matches!((cache.get(&0), cache.get(&1999)), (Lookup::Expired, Lookup::Unknown)));
    }
}
