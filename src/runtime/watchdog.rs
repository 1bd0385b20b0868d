//! Knows whether a service's loops still turn.

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::time::Instant;

use super::task::lock;

/// Longer than the deadlines of all the work in one turn of any loop.
const LONGEST_TURN: Duration = Duration::from_secs(120);

/// Holds the time by which each loop is due to come round again.
#[derive(Debug, Clone, Default)]
pub struct Watchdog(Arc<Mutex<Vec<Weak<Mutex<Instant>>>>>);

/// Dropping it releases its loop from the watchdog.
#[derive(Debug)]
pub struct WatchdogHandle(Arc<Mutex<Instant>>);

impl WatchdogHandle {
    /// The loop has come round, and will again after a wait of at most `wait` and its work.
    pub fn feed(&self, wait: Duration) {
        *lock(&self.0) = Instant::now() + wait + LONGEST_TURN;
    }
}

impl Watchdog {
    pub fn register(&self) -> WatchdogHandle {
        let due = Arc::new(Mutex::new(Instant::now() + LONGEST_TURN));
        let mut loops = lock(&self.0);
        loops.retain(|due| due.strong_count() > 0);
        loops.push(Arc::downgrade(&due));
        WatchdogHandle(due)
    }

    pub fn is_fed(&self) -> bool {
        lock(&self.0).iter().filter_map(Weak::upgrade).all(|due| Instant::now() < *lock(&due))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_stuck_loop_starves_the_watchdog() {
        let watchdog = Watchdog::default();
        let sleeping = watchdog.register();
        let stuck = watchdog.register();
        sleeping.feed(Duration::from_secs(3600));
        assert!(watchdog.is_fed());
        tokio::time::advance(LONGEST_TURN).await;
        assert!(!watchdog.is_fed());
        drop(stuck);
        assert!(watchdog.is_fed());
    }
}
