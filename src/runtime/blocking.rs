//! Runs work that may block for ever, such as a read of a dead mount, at the cost of one thread.

use std::time::Duration;

use tokio::{task::JoinHandle, time::timeout};

/// How long a read of the host or of a file may block before a service goes on without it.
pub const READ_LIMIT: Duration = Duration::from_secs(5);

/// A place for one blocking job at a time.
#[derive(Debug)]
pub struct Worker<T>(Option<JoinHandle<T>>);

impl<T> Default for Worker<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Worker<T> {
    /// Gives a job whose caller has gone, or that was slow, up to `limit` to end.
    pub async fn settle(&mut self, limit: Duration) {
        if let Some(earlier) = &mut self.0
            && timeout(limit, earlier).await.is_ok()
        {
            self.0 = None;
        }
    }

    /// `None` if the job outlasts `limit`, or if an earlier one is still stuck.
    pub async fn run(
        &mut self,
        limit: Duration,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        if self.0.as_ref().is_some_and(|earlier| !earlier.is_finished()) {
            return None;
        }
        let running = self.0.insert(tokio::task::spawn_blocking(job));
        let result = timeout(limit, running).await.ok()?;
        self.0 = None;
        result.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stuck_job_holds_one_thread_until_it_ends() {
        let (release, stuck) = std::sync::mpsc::channel::<()>();
        let mut worker = Worker::default();
        let brief = Duration::from_millis(10);
        let long = Duration::from_secs(60);
        assert_eq!(worker.run(brief, move || stuck.recv().is_ok()).await, None);
        assert_eq!(worker.run(long, || true).await, None);
        drop(release);
        while worker.run(long, || true).await.is_none() {
            tokio::task::yield_now().await;
        }
    }
}
