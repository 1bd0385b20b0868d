//! The problems that a service has now, and when each is worth a line in the log.
//!
//! A service's main loop owns the [`Problems`]. A task reports through a [`ProblemSlot`] of its own.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    time::{Duration, Instant},
};

use super::{logging::LogLine, sink::Sink, timing::human_duration};
use crate::model::problem::{Problem, Reason, Severity};

/// How long a problem that may pass by itself lasts before it is a warning.
const GRACE: Duration = Duration::from_secs(60);
const FIRST_REMINDER: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotId(u64);

#[derive(Debug, Clone, PartialEq)]
pub enum ProblemChange {
    /// It has happened, perhaps again.
    Raised(Problem),
    Resolved,
    /// It no longer matters, as when its task has ended.
    Withdrawn,
}

impl From<Option<Problem>> for ProblemChange {
    fn from(problem: Option<Problem>) -> Self {
        problem.map_or(Self::Resolved, Self::Raised)
    }
}

pub type ProblemSink = Sink<(SlotId, ProblemChange)>;

/// Room for one problem at a time. Dropping it withdraws the problem.
pub struct ProblemSlot {
    id: SlotId,
    sink: ProblemSink,
    is_raised: AtomicBool,
}

impl ProblemSlot {
    pub fn new(sink: &ProblemSink) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = SlotId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        Self { id, sink: sink.clone(), is_raised: AtomicBool::new(false) }
    }

    pub fn raise(&self, problem: Problem) {
        self.is_raised.store(true, Ordering::Relaxed);
        self.sink.send((self.id, ProblemChange::Raised(problem)));
    }

    pub fn resolve(&self) {
        self.close(ProblemChange::Resolved);
    }

    pub fn set(&self, problem: Option<Problem>) {
        match problem {
            Some(problem) => self.raise(problem),
            None => self.resolve(),
        }
    }

    /// Raises the error of `result`, or else resolves the problem.
    pub fn record_result<T>(&self, result: Result<T, Problem>) -> Option<T> {
        self.set(result.as_ref().err().cloned());
        result.ok()
    }

    fn close(&self, change: ProblemChange) {
        if self.is_raised.swap(false, Ordering::Relaxed) {
            self.sink.send((self.id, change));
        }
    }
}

impl Drop for ProblemSlot {
    fn drop(&mut self) {
        self.close(ProblemChange::Withdrawn);
    }
}

/// At most one problem for each key.
#[derive(Debug)]
pub struct Problems<K>(BTreeMap<K, OpenProblem>);

#[derive(Debug)]
struct OpenProblem {
    problem: Problem,
    since: Instant,
    times: u64,
    logged: bool,
    /// The age at which it is next logged as a warning.
    warn_at: Duration,
}

impl<K> Default for Problems<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Problems<K> {
    /// Returns what to log: each change of state once, however often a loop meets the failure.
    pub fn record(&mut self, key: K, change: ProblemChange, now: Instant) -> Option<LogLine> {
        let earlier = self.0.remove(&key);
        let problem = match change {
            ProblemChange::Raised(problem) => problem,
            ProblemChange::Resolved => return earlier?.resolution(now),
            ProblemChange::Withdrawn => return None,
        };
        let mut open = match earlier.filter(|earlier| is_recurrence(&earlier.problem, &problem)) {
            Some(earlier) => OpenProblem { problem, ..earlier },
            None => OpenProblem::new(problem, now),
        };
        let mut line = open.occur(now);
        // Several tasks meet one outage, and only the first of them logs it.
        let has_logged_it =
            |other: &OpenProblem| other.logged && is_duplicate(&other.problem, &open.problem);
        if line.is_some() && self.0.values().any(has_logged_it) {
            line = None;
        }
        open.logged |= line.is_some();
        self.0.insert(key, open);
        line
    }

    pub fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        self.0.retain(|key, _| keep(key));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &Problem)> {
        self.0.iter().map(|(key, open)| (key, &open.problem))
    }

    /// Each problem once.
    pub fn distinct(&self) -> Vec<Problem> {
        let mut distinct: Vec<Problem> = Vec::new();
        for (_, problem) in self.iter() {
            if !distinct.iter().any(|listed| is_duplicate(listed, problem)) {
                distinct.push(problem.clone());
            }
        }
        distinct
    }
}

/// Whether one task has met the same problem again. A server words each failure differently, but
/// a new cause in the operator's own files is a new mistake.
fn is_recurrence(earlier: &Problem, later: &Problem) -> bool {
    earlier.reason == later.reason
        && (later.severity != Severity::Unapplied || earlier.cause == later.cause)
}

/// Whether two tasks have met the same problem.
fn is_duplicate(one: &Problem, other: &Problem) -> bool {
    let hits_every_request = matches!(
        one.reason,
        Reason::ApiUnavailable
            | Reason::Unauthorized
            | Reason::UntrustedServer
            | Reason::CertificateExpired
    );
    one.reason == other.reason && (hits_every_request || one.cause == other.cause)
}

impl OpenProblem {
    fn new(problem: Problem, now: Instant) -> Self {
        let warn_at = if problem.severity == Severity::Transient { GRACE } else { Duration::ZERO };
        Self { problem, since: now, times: 0, logged: false, warn_at }
    }

    /// Counts an occurrence, and returns what to log for it.
    fn occur(&mut self, now: Instant) -> Option<LogLine> {
        self.times += 1;
        let Self { problem, times, .. } = &*self;
        let age = now - self.since;
        let line = if age >= self.warn_at.max(GRACE) {
            LogLine::warning(format!("For {} ({times} tries): {problem}", human_duration(age)))
        } else if age >= self.warn_at {
            LogLine::warning(problem.to_string())
        } else if *times == 2 && !self.logged {
            // One failed request that the next attempt mends is not worth a line.
            LogLine::info(format!("{}. Trying again.", problem.cause))
        } else {
            return None;
        };
        if age >= self.warn_at {
            self.warn_at = FIRST_REMINDER.max(age * 4);
        }
        Some(line.with_reason(self.problem.reason))
    }

    fn resolution(self, now: Instant) -> Option<LogLine> {
        if !self.logged {
            return None;
        }
        let age = human_duration(now - self.since);
        let text = format!("Resolved after {age}. The problem was: {}.", self.problem.cause);
        Some(LogLine::info(text).with_reason(self.problem.reason))
    }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    fn raised(reason: Reason, cause: &str) -> ProblemChange {
        ProblemChange::Raised(Problem::new(reason, cause, "Mend it."))
    }

    #[test]
    fn a_day_long_outage_that_two_tasks_meet_costs_five_lines() {
        let mut problems = Problems::default();
        let start = Instant::now();
        let mut levels = Vec::new();
        for second in (0..24 * 3600).step_by(4) {
            for task in ["lease", "node"] {
                let now = start + Duration::from_secs(second);
                let line = problems.record(task, raised(Reason::ApiUnavailable, task), now);
                levels.extend(line.map(|line| line.level));
            }
        }
        assert_eq!(levels, [Level::INFO, Level::WARN, Level::WARN, Level::WARN, Level::WARN]);
        assert_eq!(problems.distinct().len(), 1);
    }

    #[test]
    fn a_lasting_problem_is_one_warning() {
        let mut problems = Problems::default();
        let mut record =
            || problems.record((), raised(Reason::NotConfigured, "none"), Instant::now());
        assert_eq!(
            [record().is_some(), record().is_some(), record().is_some()],
            [true, false, false]
        );
    }

    #[test]
    fn two_hosts_whose_names_are_taken_are_both_logged() {
        let mut problems = Problems::default();
        for host in ["a", "b"] {
            let line = problems.record(host, raised(Reason::NameTaken, host), Instant::now());
            assert_eq!(line.unwrap().text, format!("{host}. Mend it."));
        }
        assert_eq!(problems.distinct().len(), 2);
    }

    #[test]
    fn a_slot_withdraws_its_problem_when_it_is_dropped() {
        let (sink, mut changes) = Sink::channel();
        let slot = ProblemSlot::new(&sink);
        slot.resolve();
        slot.raise(Problem::new(Reason::Left, "", ""));
        drop(slot);
        assert!(matches!(changes.try_recv(), Ok((_, ProblemChange::Raised(_)))));
        assert!(matches!(changes.try_recv(), Ok((_, ProblemChange::Withdrawn))));
    }
}
