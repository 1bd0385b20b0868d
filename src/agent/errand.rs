//! Slow work that the main loop starts and does not wait for, such as getting a certificate.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, Notify},
    time::sleep,
};

use crate::{
    model::problem::{Problem, Severity},
    runtime::{
        board::Board,
        task::Task,
        timing::{Backoff, RateLimit},
    },
};

const MINUTE: Duration = Duration::from_secs(60);

/// Works toward one aim at a time, and shows on the board why it has not reached it.
pub struct Errand<Aim> {
    waiting: Waiting,
    /// Wakes the main loop, to pick up what an errand has stored.
    done: Arc<Notify>,
    /// A CA near its end cuts every certificate short, so that the next is due at once.
    starts: Arc<Mutex<RateLimit>>,
    running: Option<(Aim, Task)>,
}

/// Lets an attempt say what it is waiting for.
#[derive(Clone)]
pub struct Waiting(&'static str, Board);

impl Waiting {
    pub fn on(&self, problem: Problem) {
        self.1.raise(self.0, problem);
    }
}

impl<Aim: PartialEq + Clone + Send + 'static> Errand<Aim> {
    pub fn new(topic: &'static str, board: &Board, done: &Arc<Notify>) -> Self {
        let starts = Arc::new(Mutex::new(RateLimit::new(10, MINUTE)));
        Self { waiting: Waiting(topic, board.clone()), done: done.clone(), starts, running: None }
    }

    /// Repeats `attempt` until it succeeds or the aim changes.
    pub fn pursue<F>(
        &mut self,
        aim: Option<Aim>,
        attempt: impl Fn(Aim, Waiting) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), Problem>> + Send,
    {
        if self
            .running
            .as_ref()
            .is_some_and(|(old, task)| Some(old) == aim.as_ref() && !task.is_finished())
        {
            return;
        }
        let waiting = self.waiting.clone();
        let done = self.done.clone();
        let starts = self.starts.clone();
        waiting.1.clear(waiting.0);
        let work = |aim: Aim| async move {
            starts.lock().await.acquire().await;
            let mut backoff = Backoff::starting_at(MINUTE / 60);
            while let Err(problem) = Box::pin(attempt(aim.clone(), waiting.clone())).await {
                let longest =
                    if problem.severity == Severity::Passing { MINUTE / 6 } else { MINUTE };
                waiting.on(problem);
                sleep(backoff.next(longest)).await;
            }
            waiting.1.clear(waiting.0);
            done.notify_one();
            // Leaves the main loop time to see the result, before it could start this again.
            sleep(MINUTE).await;
        };
        self.running = aim.map(|aim| (aim.clone(), Task::spawn(work(aim))));
    }
}

impl<Aim> Drop for Errand<Aim> {
    fn drop(&mut self) {
        self.waiting.1.clear(self.waiting.0);
    }
}
