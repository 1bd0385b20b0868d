//! Tasks that end with their owner, and the lock that they share state under.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::{sync::watch, task::JoinHandle};

/// A background task that is cancelled when this is dropped.
#[derive(Debug)]
pub struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    pub fn id(&self) -> tokio::task::Id {
        self.0.id()
    }

    /// Waits for it to end by itself.
    pub async fn join(mut self) {
        let _ = (&mut self.0).await;
    }

    /// Returns once the task has let go of all that it holds.
    pub async fn cancel(self) {
        self.0.abort();
        self.join().await;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A task that works on the newest request that it has been sent. The first request starts it.
pub struct Worker<Request>(Option<(watch::Sender<Request>, Task)>);

impl<Request> Default for Worker<Request> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Request> Worker<Request> {
    pub fn send<F>(&mut self, request: Request, start: impl FnOnce(watch::Receiver<Request>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if let Some((requests, _)) = &self.0 {
            requests.send_replace(request);
        } else {
            let (requests, receiver) = watch::channel(request);
            self.0 = Some((requests, Task::spawn(start(receiver))));
        }
    }

    /// Closes the channel of requests, and waits for the task to end of that.
    pub async fn finish(self) {
        if let Some((requests, task)) = self.0 {
            drop(requests);
            task.join().await;
        }
    }
}

/// Ends when the sender of `requests` has gone.
pub async fn closed<Request>(mut requests: watch::Receiver<Request>) {
    while requests.changed().await.is_ok() {}
}

/// Locks `mutex`. A release build aborts on a panic, so no lock is ever left poisoned.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
