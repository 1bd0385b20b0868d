//! Turns the results of one check, or of one label command, into its [`Report`].

use std::{sync::Arc, time::Duration};

use super::{
    conditions,
    debounce::Debouncer,
    entry::Entry,
    report::{Report, Validity},
};
use crate::model::{
    check::{Check, Outcome, Probe, Schedule},
    declared::Labels,
    uptime::Uptime,
};

/// Covers a restart by systemd, and a busy host's delays.
const SLACK: Duration = Duration::from_secs(2);

/// The longest time between the starts of two runs, with its jitter.
fn longest_interval(schedule: &Schedule) -> Duration {
    schedule.interval + schedule.interval / 10
}

#[derive(Debug)]
pub struct CheckTracker {
    condition: String,
    schedule: Schedule,
    expires: bool,
    debouncer: Debouncer,
    report: Report,
}

impl CheckTracker {
    /// `last_pass` is from before the check was started or edited. It counts only if it is more
    /// recent than the check needs to fail, since nobody was watching in between.
    pub fn new(check: &Check, last_pass: Option<Uptime>, now: Uptime) -> Self {
        let schedule = check.schedule;
        let time_to_fail = longest_interval(&schedule) * schedule.failures + SLACK;
        let is_recent = |at: Uptime| at >= Uptime::BOOT && now <= at + time_to_fail;
        let since = last_pass.map(|at| if is_recent(at) { at } else { Uptime::LONG_AGO });
        // The kernel keeps its log while the agent is away, so a pattern has missed nothing.
        let expires = !matches!(check.probe, Probe::KernelLog(_));
        let validity = if expires { Some(validity(&schedule, since)) } else { None };
        let report = Report { entries: None, validity };
        Self {
            condition: check.condition.clone(),
            schedule,
            expires,
            debouncer: Debouncer::default(),
            report,
        }
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    pub fn observe(&mut self, outcome: Outcome, now: Uptime) {
        let passed = outcome == Outcome::Pass;
        let mut schedule = self.schedule;
        // With the last pass expired the condition is Unknown, and any result is better than that.
        if self.report.has_expired(None, now) {
            self.debouncer = Debouncer::default();
            schedule = Schedule { failures: 1, successes: 1, ..schedule };
        }
        if self.debouncer.observe(outcome, &schedule, now) {
            let condition =
                self.debouncer.state().map(|state| conditions::of_check(&self.condition, state));
            self.report.entries = Some(condition.into_iter().map(Entry::Condition).collect());
        }
        match self.debouncer.state() {
            Some(Outcome::Fail(_) | Outcome::Unknown(_)) => self.report.validity = None,
            _ if passed && self.expires => {
                self.report.validity = Some(validity(&self.schedule, Some(now)))
            }
            _ => {}
        }
    }
}

/// A pass lasts for as long as a running check could take to fail, if every run timed out.
fn validity(schedule: &Schedule, since: Option<Uptime>) -> Validity {
    let one_round = longest_interval(schedule).max(schedule.timeout);
    Validity { since, lasts: one_round * schedule.failures + schedule.timeout + SLACK }
}

#[derive(Debug, Default)]
pub struct LabelTracker {
    labels: Option<Arc<[Entry]>>,
    last_success: Option<Uptime>,
    /// If the last run succeeded, how long the next result is expected to take.
    until_next_result: Duration,
}

impl LabelTracker {
    pub fn new(last_success: Option<Uptime>) -> Self {
        Self { last_success, ..Self::default() }
    }

    pub fn last_success(&self) -> Option<Uptime> {
        self.last_success
    }

    pub fn succeeded(&mut self, labels: &Labels, took: Duration, schedule: &Schedule, now: Uptime) {
        self.labels = Some(Entry::labels(labels).collect());
        self.last_success = Some(now);
        self.until_next_result = longest_interval(schedule) + took * 2 + SLACK / 2;
    }

    pub fn failed(&mut self) {
        self.until_next_result = Duration::ZERO;
    }

    /// However short `keep` is, the labels of a command that works do not lapse between its runs.
    pub fn report(&self, keep: Option<Duration>) -> Report {
        let validity = keep.map(|keep| Validity {
            since: self.last_success,
            lasts: keep.max(self.until_next_result),
        });
        Report { entries: self.labels.clone(), validity }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEDULE: Schedule = Schedule {
        interval: Duration::from_secs(10),
        timeout: Duration::from_secs(5),
        failures: 3,
        successes: 2,
    };

    fn at(second: u64) -> Uptime {
        Uptime::BOOT + Duration::from_secs(second)
    }

    fn started(last_pass: Uptime, now: Uptime) -> CheckTracker {
        let probe = Probe::Unit("db".parse().unwrap());
        CheckTracker::new(
            &Check { condition: "Down".into(), probe, schedule: SCHEDULE },
            Some(last_pass),
            now,
        )
    }

    fn is_failing(tracker: &CheckTracker) -> Option<bool> {
        match tracker.report().entries.as_deref()? {
            [Entry::Condition(condition)] => condition.is_true(),
            other => panic!("{other:?}"),
        }
    }

    fn failure() -> Outcome {
        Outcome::Fail("refused".into())
    }

    #[test]
    fn after_a_quick_restart_the_pass_and_the_threshold_stand() {
        let mut tracker = started(at(100), at(112));
        tracker.observe(failure(), at(112));
        assert!(!tracker.report().has_expired(None, at(113)));
        assert_eq!(is_failing(&tracker), None);
    }

    #[test]
    fn after_a_reboot_or_a_long_absence_the_first_result_decides() {
        let just_before_the_boot = Uptime::BOOT - Duration::from_secs(1);
        for (last_pass, now) in [(at(100), at(136)), (just_before_the_boot, at(5))] {
            for (outcome, failing) in [(failure(), true), (Outcome::Pass, false)] {
                let mut tracker = started(last_pass, now);
                assert!(tracker.report().has_expired(None, now));
                tracker.observe(outcome, now);
                assert_eq!(is_failing(&tracker), Some(failing));
                assert!(!tracker.report().has_expired(None, now));
            }
        }
    }

    #[test]
    fn a_pass_expires_while_the_agent_is_frozen_and_a_failure_does_not() {
        let mut tracker = started(Uptime::LONG_AGO, at(0));
        tracker.observe(Outcome::Pass, at(0));
        assert!(tracker.report().has_expired(None, at(100)));
        tracker.observe(failure(), at(100));
        tracker.observe(Outcome::Pass, at(9000));
        assert_eq!(is_failing(&tracker), Some(true));
    }

    #[test]
    fn a_check_that_keeps_running_never_expires() {
        let mut rng = fastrand::Rng::with_seed(11);
        let mut tracker = started(at(0), at(0));
        let mut start = 0;
        for _ in 0..5000 {
            let end = at(start + rng.u64(..=5));
            assert!(!tracker.report().has_expired(None, end));
            tracker.observe(if rng.bool() { failure() } else { Outcome::Pass }, end);
            start += rng.u64(9..=11);
        }
    }

    #[test]
    fn labels_lapse_keep_after_the_last_success_but_not_between_good_runs() {
        let mut tracker = LabelTracker::new(None);
        let expiry = |tracker: &LabelTracker, keep| {
            tracker.report(Some(Duration::from_secs(keep))).expires_at(None)
        };
        tracker.succeeded(&Labels::new(), Duration::from_secs(1), &SCHEDULE, at(100));
        assert_eq!([expiry(&tracker, 30), expiry(&tracker, 0)], [Some(at(130)), Some(at(114))]);
        tracker.failed();
        assert_eq!([expiry(&tracker, 30), expiry(&tracker, 0)], [Some(at(130)), Some(at(100))]);
        assert_eq!(tracker.report(None).expires_at(None), None);
    }
}
