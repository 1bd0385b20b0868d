//! Tells systemd that the service is ready, what it is doing, and that its loops still turn.

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use sd_notify::NotifyState;
use tokio::time::Instant;

use super::{signals, task::lock, timing::jittered, vitals::Monitor};
use crate::model::{problem::Problem, text::one_line};

/// Does nothing outside systemd. A failure is for systemd's own timeouts to notice.
fn notify(state: NotifyState) {
    let _ = sd_notify::notify(&[state]);
}

pub fn ready() {
    notify(NotifyState::Ready);
}

pub fn stopping() {
    notify(NotifyState::Stopping);
}

pub fn status(line: &str) {
    notify(NotifyState::Status(&one_line(line, 1024)));
}

/// Runs `work` until SIGTERM or SIGINT, as a service that is ready, and that shows `headline` and
/// its first problem as its status.
pub async fn serve_until_stopped(
    headline: &str,
    monitor: &Monitor,
    work: impl Future<Output = ()>,
) -> Result<(), Problem> {
    let stop = signals::stop_requested()?;
    let show_status = async {
        let mut board = monitor.board.subscribe();
        loop {
            status(
                &monitor
                    .board
                    .problems()
                    .first()
                    .map_or(headline.to_owned(), |problem| format!("{headline}. {problem}")),
            );
            let _ = board.changed().await;
        }
    };
    ready();
    tokio::select! {
        () = stop => {}
        () = work => {}
        () = show_status => {}
        () = monitor.watchdog.clone().feed() => {}
    }
    stopping();
    Ok(())
}

/// Knows when each loop has promised to come round again.
#[derive(Debug, Clone, Default)]
pub struct Watchdog(Arc<Mutex<Vec<Weak<Mutex<Instant>>>>>);

/// One loop's promise. Dropping it releases the loop from the watchdog.
#[derive(Debug)]
pub struct WatchdogHandle(Arc<Mutex<Instant>>);

impl WatchdogHandle {
    /// Longer than the deadlines of all the work in one turn of any loop.
    const WORK: Duration = Duration::from_secs(120);

    /// Promises another beat after a wait of at most `wait` and the work that follows it.
    pub fn beat(&self, wait: Duration) {
        *lock(&self.0) = Instant::now() + wait + Self::WORK;
    }
}

impl Watchdog {
    pub fn pulse(&self) -> WatchdogHandle {
        let pulse = WatchdogHandle(Arc::new(Mutex::new(Instant::now() + WatchdogHandle::WORK)));
        let mut pulses = lock(&self.0);
        pulses.retain(|pulse| pulse.strong_count() > 0);
        pulses.push(Arc::downgrade(&pulse.0));
        pulse
    }

    pub fn all_turning(&self) -> bool {
        lock(&self.0).iter().filter_map(Weak::upgrade).all(|due| Instant::now() < *lock(&due))
    }

    /// Feeds systemd's watchdog for as long as no loop is overdue. Never returns.
    pub async fn feed(self) {
        let Some(limit) = sd_notify::watchdog_enabled() else {
            return std::future::pending().await;
        };
        loop {
            if self.all_turning() {
                notify(NotifyState::Watchdog);
            }
            tokio::time::sleep(jittered(limit, 0.4..0.5)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_stuck_loop_starves_the_watchdog() {
        let watchdog = Watchdog::default();
        let sleeping = watchdog.pulse();
        let stuck = watchdog.pulse();
        sleeping.beat(Duration::from_secs(3600));
        assert!(watchdog.all_turning());
        tokio::time::advance(WatchdogHandle::WORK).await;
        assert!(!watchdog.all_turning());
        drop(stuck);
        assert!(watchdog.all_turning());
    }
}
