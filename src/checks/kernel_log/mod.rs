//! Follows the kernel's log, for conditions, for Events and for the checks that wait for a pattern.

mod follower;
mod progress;
mod reader;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use self::follower::Follower;
use crate::{
    host::mounts,
    model::{
        check::{Outcome, Pattern},
        event::Event,
        node::Condition,
        problem::Problem,
    },
    runtime::{state::StateDir, task::lock, timing::Backoff},
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// What following the log has found.
#[derive(Debug, Clone, PartialEq)]
pub enum Update {
    /// Every kernel condition. Sent once the backlog has been read, and then on each change.
    Conditions(Vec<Condition>),
    /// Why the log cannot be read. Sent after each failed try.
    Unreadable(String),
    /// The newest Event of one reason, and how many messages it stands for.
    Event(Event, u32),
    /// The result of reading or writing the file that says how far the log has been reported.
    Stored(Result<(), Problem>),
}

/// A handle that the follower of the log and the `kernel_log` checks share.
#[derive(Clone, Default)]
pub struct KernelLog(Arc<Mutex<Subscribers>>);

#[derive(Default)]
struct Subscribers {
    checks: Vec<(Pattern, mpsc::Sender<Outcome>)>,
    /// Why the log cannot be read.
    unreadable: Option<String>,
}

/// The messages that match one check's pattern.
pub struct Matches {
    outcomes: mpsc::Receiver<Outcome>,
    log: KernelLog,
}

impl KernelLog {
    /// Reports each message once, however often the process restarts. Never returns.
    pub async fn follow(
        self,
        path: PathBuf,
        state: StateDir,
        report: impl Fn(Update) + Send + Sync,
    ) {
        let follower = Follower::new(self.clone(), path, state, &report);
        let mut backoff = Backoff::starting_at(FIRST_RETRY);
        loop {
            let started = Instant::now();
            let Err(error) = follower.run().await;
            let why = format!("The kernel's log cannot be read: {error}");
            self.set_unreadable(Some(why.clone()));
            report(Update::Unreadable(why));
            mounts::stop_awaiting_kernel_log();
            if started.elapsed() > LONGEST_RETRY {
                backoff = Backoff::starting_at(FIRST_RETRY);
            }
            sleep(backoff.next(LONGEST_RETRY)).await;
        }
    }

    pub fn subscribe(&self, pattern: &Pattern) -> Matches {
        // The checks get a turn after each batch, so this holds every match.
        let (sender, outcomes) = mpsc::channel(2 * follower::BATCH);
        let mut subscribers = lock(&self.0);
        if let Some(why) = &subscribers.unreadable {
            let _ = sender.try_send(Outcome::Unknown(why.clone()));
        }
        subscribers.checks.retain(|(_, check)| !check.is_closed());
        subscribers.checks.push((pattern.clone(), sender));
        Matches { outcomes, log: self.clone() }
    }

    /// Fails each check whose pattern matches. Returns whether any did.
    fn offer(&self, message: &str) -> bool {
        let mut matched = false;
        for (pattern, check) in &lock(&self.0).checks {
            if pattern.0.is_match(message) {
                matched |= check.try_send(Outcome::Fail(message.into())).is_ok();
            }
        }
        matched
    }

    fn set_unreadable(&self, why: Option<String>) {
        let mut subscribers = lock(&self.0);
        if let Some(why) = &why {
            for (_, check) in &subscribers.checks {
                let _ = check.try_send(Outcome::Unknown(why.clone()));
            }
        }
        subscribers.unreadable = why;
    }
}

impl Matches {
    /// Fails as soon as a message matches, and passes after `quiet` without one.
    pub async fn next(&mut self, quiet: Duration) -> Outcome {
        if let Ok(Some(outcome)) = timeout(quiet, self.outcomes.recv()).await {
            return outcome;
        }
        lock(&self.log.0).unreadable.clone().map_or(Outcome::Pass, Outcome::Unknown)
    }
}
