//! Hands the kernel's messages to the checks that wait for a pattern.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{sync::mpsc, time::timeout};

use crate::{
    model::check::{Outcome, Pattern},
    runtime::task::lock,
};

/// How many lines are read before other tasks get a turn.
pub const BATCH: usize = 64;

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
    pub fn subscribe(&self, pattern: &Pattern) -> Matches {
        // The checks get a turn after each batch, so this holds every match.
        let (sender, outcomes) = mpsc::channel(2 * BATCH);
        let mut subscribers = lock(&self.0);
        if let Some(why) = &subscribers.unreadable {
            let _ = sender.try_send(Outcome::Unknown(why.clone()));
        }
        subscribers.checks.retain(|(_, check)| !check.is_closed());
        subscribers.checks.push((pattern.clone(), sender));
        Matches { outcomes, log: self.clone() }
    }

    /// Fails each check whose pattern matches. Returns whether any did.
    pub(super) fn offer(&self, message: &str) -> bool {
        let mut matched = false;
        for (pattern, check) in &lock(&self.0).checks {
            if pattern.0.is_match(message) {
                matched |= check.try_send(Outcome::Fail(message.into())).is_ok();
            }
        }
        matched
    }

    pub(super) fn set_unreadable(&self, why: Option<String>) {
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
