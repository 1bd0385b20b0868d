//! The problems that are open now. Logs, `status` and HostletSynced all read this one list, and it
//! logs each change of state once, however often a loop meets the same failure.

use std::{collections::BTreeMap, time::Duration};

use tokio::{sync::watch, time::Instant};
use tracing::{info, warn};

use super::timing::human_duration;
use crate::model::problem::{Problem, Severity};

/// How long a problem that may pass by itself is given before a person is called.
const PATIENCE: Duration = Duration::from_secs(60);
const FIRST_REMINDER: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Default)]
pub struct Board(watch::Sender<BTreeMap<String, Open>>);

#[derive(Debug, Clone)]
pub struct Open {
    problem: Problem,
    since: Instant,
    times: u64,
    logged: bool,
    /// The age at which it is next logged as a warning.
    warn_at: Duration,
}

#[derive(Debug, PartialEq)]
enum Line {
    Notice,
    Warning,
    Reminder,
}

impl Open {
    fn new(problem: Problem) -> Self {
        let warn_at = if problem.severity == Severity::Passing { PATIENCE } else { Duration::ZERO };
        Self { problem, since: Instant::now(), times: 0, logged: false, warn_at }
    }

    /// Whether `other` is this problem again. A failing API server words each failure differently.
    fn is_same(&self, other: &Problem) -> bool {
        self.problem.reason == other.reason
            && (other.severity != Severity::Unapplied || self.problem.cause == other.cause)
    }

    /// Counts an occurrence, and returns what to log for it.
    fn occur(&mut self) -> Option<Line> {
        self.times += 1;
        let age = self.since.elapsed();
        if age < self.warn_at {
            // One failed request that the next attempt mends is no news.
            return (!self.logged && self.times == 2).then_some(Line::Notice);
        }
        self.warn_at = FIRST_REMINDER.max(age * 4);
        Some(if age < PATIENCE { Line::Warning } else { Line::Reminder })
    }
}

impl Board {
    /// Opens, updates or closes the one problem that `topic` may have.
    pub fn set(&self, topic: &str, problem: Option<Problem>) {
        match problem {
            Some(problem) => self.raise(topic, problem),
            None => self.clear(topic),
        }
    }

    /// Shows the error of `result` under `topic`, or else clears the topic.
    pub fn check<T>(&self, topic: &str, result: Result<T, Problem>) -> Option<T> {
        self.set(topic, result.as_ref().err().cloned());
        result.ok()
    }

    pub fn raise(&self, topic: &str, problem: Problem) {
        self.0.send_if_modified(|board| {
            let earlier = board.remove(topic).filter(|open| open.is_same(&problem));
            let changed = earlier.as_ref().is_none_or(|open| open.problem != problem);
            let mut open = earlier.unwrap_or_else(|| Open::new(problem.clone()));
            // Several loops meet one outage, and the first speaks for all.
            let told = board.values().any(|other| other.logged && other.is_same(&problem));
            if let Some(line) = open.occur().filter(|_| !told) {
                let reason = &problem.reason;
                let age = human_duration(open.since.elapsed());
                match line {
                    Line::Notice => info!(%reason, "{}. Trying again.", problem.cause),
                    Line::Warning => warn!(%reason, "{problem}"),
                    Line::Reminder => warn!(%reason, "For {age} ({} tries): {problem}", open.times),
                }
                open.logged = true;
            }
            board.insert(topic.to_owned(), Open { problem, ..open });
            changed
        });
    }

    pub fn clear(&self, topic: &str) {
        self.0.send_if_modified(|board| {
            let Some(open) = board.remove(topic) else { return false };
            if open.logged {
                let Problem { reason, cause, .. } = &open.problem;
                info!(%reason, "Resolved after {}: {cause}.", human_duration(open.since.elapsed()));
            }
            true
        });
    }

    /// Drops the problems of the topics that `keep` refuses, as no longer of interest.
    pub fn retain(&self, keep: impl Fn(&str) -> bool) {
        self.0.send_modify(|board| board.retain(|topic, _| keep(topic)));
    }

    /// Each open problem once.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<Problem> = Vec::new();
        for open in self.0.borrow().values() {
            if !problems.iter().any(|listed| open.is_same(listed)) {
                problems.push(open.problem.clone());
            }
        }
        problems
    }

    /// The problems for HostletSynced, other than that of `topic`.
    pub fn unapplied_except(&self, topic: &str) -> Vec<Problem> {
        let board = self.0.borrow();
        let others = board.iter().filter(|(name, _)| *name != topic).map(|(_, open)| &open.problem);
        others.filter(|problem| problem.severity == Severity::Unapplied).cloned().collect()
    }

    pub fn subscribe(&self) -> watch::Receiver<BTreeMap<String, Open>> {
        self.0.subscribe()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::problem::Reason;

    #[tokio::test(start_paused = true)]
    async fn a_day_long_outage_costs_five_lines() {
        let mut open = Open::new(Problem::new(Reason::ApiUnavailable, "refused", "wait"));
        let mut lines = Vec::new();
        for _ in 0..24 * 3600 / 4 {
            lines.extend(open.occur());
            tokio::time::advance(Duration::from_secs(4)).await;
        }
        use Line::{Notice, Reminder};
        assert_eq!(lines, [Notice, Reminder, Reminder, Reminder, Reminder]);
    }

    #[tokio::test]
    async fn one_outage_is_listed_once() {
        let board = Board::default();
        board.raise("lease", Problem::new(Reason::ApiUnavailable, "refused", ""));
        board.raise("node", Problem::new(Reason::ApiUnavailable, "timed out", ""));
        board.raise("file", Problem::new(Reason::BadConfiguration, "line 3", ""));
        assert_eq!((board.problems().len(), board.unapplied_except("").len()), (2, 1));
        board.clear("file");
        assert_eq!(board.unapplied_except(""), []);
    }
}
