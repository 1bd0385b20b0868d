//! Slow work that is tried until it succeeds, such as getting a certificate.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::sleep};

use super::{
    problems::{ProblemSink, ProblemSlot},
    task::Task,
    timing::{Backoff, RateLimit},
};
use crate::model::problem::{Problem, Severity};

const MINUTE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY_WHILE_TRANSIENT: Duration = Duration::from_secs(10);

/// Works toward one target at a time, and reports why it has not reached it.
pub struct RetryTask<Target> {
    problems: ProblemSink,
    /// Limits even work that succeeds. A CA near its expiry signs only short certificates, and
    /// rotation would otherwise ask for one after another.
    starts: Arc<Mutex<RateLimit>>,
    running: Option<(Target, Task)>,
}

impl<Target: PartialEq + Clone + Send + 'static> RetryTask<Target> {
    pub fn new(problems: &ProblemSink) -> Self {
        let starts = Arc::new(Mutex::new(RateLimit::new(10, MINUTE)));
        Self { problems: problems.clone(), starts, running: None }
    }

    pub fn cancel(&mut self) {
        self.running = None;
    }

    /// Repeats `attempt` until the target is changed or cancelled, which the owner does once it
    /// sees the result. An attempt can use the slot to say what it is waiting for.
    pub fn ensure_running<F>(
        &mut self,
        target: Target,
        attempt: impl Fn(Target, Arc<ProblemSlot>) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), Problem>> + Send,
    {
        if self.running.as_ref().is_some_and(|(old, _)| *old == target) {
            return;
        }
        let slot = Arc::new(ProblemSlot::new(&self.problems));
        let starts = self.starts.clone();
        let wanted = target.clone();
        let task = Task::spawn(async move {
            starts.lock().await.acquire().await;
            let mut backoff = Backoff::starting_at(FIRST_RETRY);
            loop {
                let problem = Box::pin(attempt(wanted.clone(), slot.clone())).await.err();
                let delay = match problem.as_ref().map(|problem| problem.severity) {
                    None => MINUTE,
                    Some(Severity::Transient) => backoff.next(LONGEST_RETRY_WHILE_TRANSIENT),
                    Some(_) => backoff.next(MINUTE),
                };
                slot.set(problem);
                sleep(delay).await;
            }
        });
        self.running = Some((target, task));
    }
}
