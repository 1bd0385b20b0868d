//! The only way for a service to run work that can block, such as a read of a dead mount.
//!
//! Each kind of work has a pool of its own, so a kind that hangs starves no other. `clippy.toml`
//! bans blocking calls, and a function that makes one says in an `expect` which pool it runs in.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::timeout};

/// How long a read of the host or of a file may block before a service goes on without it.
pub const READ_DEADLINE: Duration = Duration::from_secs(5);

/// A bound on the threads that one kind of work can hold. Clones share the bound.
#[derive(Debug, Clone)]
pub struct Pool {
    free: Arc<Semaphore>,
    threads: usize,
}

/// The job outlasted its deadline, or earlier jobs held all of the pool's threads until then.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it did not answer in time")]
pub struct Stalled;

impl From<Stalled> for std::io::Error {
    fn from(stalled: Stalled) -> Self {
        Self::new(std::io::ErrorKind::TimedOut, stalled)
    }
}

impl Pool {
    pub fn new(threads: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(threads)), threads }
    }

    /// For a caller that awaits each job, this means that an earlier one still hangs.
    pub fn is_in_use(&self) -> bool {
        self.free.available_permits() < self.threads
    }

    /// A job cannot be cancelled: one that stalls keeps its thread until it ends.
    #[expect(clippy::disallowed_methods, reason = "the one place that starts blocking work")]
    pub async fn run<T: Send + 'static>(
        &self,
        deadline: Duration,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Stalled> {
        let queued = async {
            let permit = self.free.clone().acquire_owned().await.or(Err(Stalled))?;
            let running = tokio::task::spawn_blocking(move || {
                let _held_until_the_job_ends = permit;
                job()
            });
            running.await.or(Err(Stalled))
        };
        timeout(deadline, queued).await.unwrap_or(Err(Stalled))
    }

    /// For a job that leaves its thread unfit for other work. The caller sets the deadline.
    #[expect(clippy::disallowed_methods, reason = "the one place that starts blocking work")]
    pub async fn run_on_new_thread<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> std::io::Result<T> {
        let permit = self.free.clone().acquire_owned().await.or(Err(Stalled))?;
        let (sender, result) = tokio::sync::oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            let _held_until_the_job_ends = permit;
            let _ = sender.send(job());
        })?;
        Ok(result.await.or(Err(Stalled))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BRIEF: Duration = Duration::from_millis(10);
    const LONG: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn a_stuck_job_holds_its_own_pool_and_no_other() {
        let (release, stuck) = std::sync::mpsc::channel::<()>();
        let disk = Pool::new(1);
        assert_eq!(disk.run(BRIEF, move || stuck.recv().is_ok()).await, Err(Stalled));
        assert_eq!(disk.run(BRIEF, || true).await, Err(Stalled));
        assert_eq!(Pool::new(1).run(LONG, || true).await, Ok(true));

        drop(release);
        assert_eq!(disk.run(LONG, || true).await, Ok(true));
    }
}
