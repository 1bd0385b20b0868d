//! Clocks, jitter, backoff and rate limits, so that a fleet never acts in step.

use std::{ops::Range, sync::LazyLock, time::Duration};

use nix::time::ClockId;
use tokio::time::{Instant, sleep_until};

use crate::model::uptime::Uptime;

pub fn uptime() -> Uptime {
    // Every kernel that can run hostlet has this clock.
    Uptime::BOOT + ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default()
}

/// Paces a loop. The first tick comes at once.
#[derive(Default)]
pub struct Ticker(Option<Instant>);

impl Ticker {
    pub async fn tick(&mut self, interval: Duration) {
        if let Some(last) = self.0 {
            sleep_until(last + jittered(interval, 0.9..1.1)).await;
        }
        self.0 = Some(Instant::now());
    }

    /// Ticks at multiples of `interval` since the process started, so that all such loops share one
    /// wake-up. A wake-up costs more than a cheap probe. The jitter is drawn once for the process.
    pub async fn tick_together(&mut self, interval: Duration) {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        static JITTER: LazyLock<f64> = LazyLock::new(|| 0.95 + fastrand::f64() / 10.0);
        let period = interval.mul_f64(*JITTER);
        let elapsed_periods = START.elapsed().div_duration_f64(period);
        if self.0.is_some() {
            sleep_until(*START + period.mul_f64(elapsed_periods.floor() + 1.0)).await;
        }
        self.0 = Some(Instant::now());
    }
}

/// `duration` times a random factor from `factors`.
pub fn jittered(duration: Duration, factors: Range<f64>) -> Duration {
    duration.mul_f64(factors.start + fastrand::f64() * (factors.end - factors.start))
}

/// A duration as a person would say it, to the second.
pub fn human_duration(duration: Duration) -> String {
    let seconds = i64::try_from(duration.as_secs()).unwrap_or(i64::MAX);
    format!("{:#}", jiff::SignedDuration::from_secs(seconds))
}

/// Delays that double after each failure.
#[derive(Debug, Clone)]
pub struct Backoff {
    first: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn starting_at(first: Duration) -> Self {
        Self { first, failures: 0 }
    }

    /// Counts a failure, and returns how long to wait: `longest` at most.
    pub fn next(&mut self, longest: Duration) -> Duration {
        let delay = self.first.saturating_mul(2_u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        jittered(delay.min(longest), 0.5..1.0)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Allows a burst, and after that one use an interval.
#[derive(Debug, Clone)]
pub struct RateLimit {
    interval: Duration,
    burst: u32,
    /// When the whole burst is available again.
    refilled_at: Instant,
}

impl RateLimit {
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self { interval, burst, refilled_at: Instant::now() }
    }

    /// How long until a turn is free.
    pub fn wait(&self) -> Duration {
        let owed = self.refilled_at.saturating_duration_since(Instant::now());
        (owed + self.interval).saturating_sub(self.interval * self.burst)
    }

    /// Takes a turn if one is free now.
    pub fn allow(&mut self) -> bool {
        let free = self.wait().is_zero();
        if free {
            self.force();
        }
        free
    }

    /// Takes a turn even if none is free, at the cost of those who wait for one.
    pub fn force(&mut self) {
        self.refilled_at = self.refilled_at.max(Instant::now()) + self.interval;
    }

    pub async fn acquire(&mut self) {
        while !self.allow() {
            tokio::time::sleep(self.wait()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn backoff_grows_to_its_limit_and_resets() {
        let mut backoff = Backoff::starting_at(SECOND);
        for ceiling in [1, 2, 4].into_iter().chain([5; 100]) {
            let delay = backoff.next(5 * SECOND);
            assert!((ceiling * SECOND / 2..=ceiling * SECOND).contains(&delay));
        }
        backoff.reset();
        assert!(backoff.next(5 * SECOND) <= SECOND);
    }

    #[tokio::test(start_paused = true)]
    async fn a_rate_limit_allows_its_burst_and_then_its_rate() {
        let mut limit = RateLimit::new(3, SECOND);
        let start = Instant::now();
        assert_eq!([(); 4].map(|()| limit.allow()), [true, true, true, false]);
        limit.acquire().await;
        limit.acquire().await;
        assert_eq!(start.elapsed().as_secs(), 2);
    }
}
