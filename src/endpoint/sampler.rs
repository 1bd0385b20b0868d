//! Samples the host only when someone asks, and once for all who ask together.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, timeout};

use crate::runtime::{pool::Pool, task::lock};

/// Counted from when the sampling began, so that what is served is under a second old.
const FRESH_FOR: Duration = Duration::from_millis(800);
const READ_LIMIT: Duration = Duration::from_secs(8);

type Read<T> = dyn FnMut() -> Option<T> + Send;

pub struct Sampler<T> {
    read: Arc<Mutex<Read<T>>>,
    pool: Pool,
    /// Held while sampling, so that those who ask meanwhile wait and then share the result.
    turn: tokio::sync::Mutex<()>,
    last: Mutex<Option<(Instant, T)>>,
}

impl<T: Clone + Send + 'static> Sampler<T> {
    /// `read` may block.
    pub fn new(read: impl FnMut() -> Option<T> + Send + 'static) -> Self {
        Self {
            read: Arc::new(Mutex::new(read)),
            pool: Pool::new(1),
            turn: tokio::sync::Mutex::default(),
            last: Mutex::default(),
        }
    }

    /// `None` if the host cannot be read.
    pub async fn get(&self) -> Option<T> {
        let asked = Instant::now();
        let fresh = || {
            let last = lock(&self.last);
            last.as_ref()
                .filter(|(began, _)| asked < *began + FRESH_FOR)
                .map(|(_, sample)| sample.clone())
        };
        if let Some(sample) = fresh() {
            return Some(sample);
        }
        let _turn = timeout(READ_LIMIT, self.turn.lock()).await.ok()?;
        if let Some(sample) = fresh() {
            return Some(sample);
        }

        let read = self.read.clone();
        let began = Instant::now();
        let sample = self.pool.run(READ_LIMIT, move || lock(&read)()).await.ok()??;
        *lock(&self.last) = Some((began, sample.clone()));
        Some(sample)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_sample_is_shared_and_never_a_second_old() {
        let mut count = 0;
        let sampler = Sampler::new(move || {
            count += 1;
            Some(count)
        });
        assert_eq!(tokio::join!(sampler.get(), sampler.get()), (Some(1), Some(1)));
        tokio::time::advance(Duration::from_millis(900)).await;
        assert_eq!(sampler.get().await, Some(2));
    }
}
