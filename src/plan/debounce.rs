//! Turns a probe's results into a state that does not follow every blip.

use std::{mem::discriminant, time::Duration};

use crate::model::{
    check::{Outcome, Schedule},
    uptime::Uptime,
};

/// A message that differs on every run is passed on only this often.
const MESSAGE_INTERVAL: Duration = Duration::from_secs(300);

/// It has no state until a threshold is met, so that a restart leaves the Node as it was.
#[derive(Debug, Default)]
pub struct Debouncer {
    state: Option<(Outcome, Uptime)>,
    last_passed: bool,
    /// How many results in a row have passed, or have not.
    streak: u32,
    last_wording: String,
}

impl Debouncer {
    pub fn state(&self) -> Option<&Outcome> {
        self.state.as_ref().map(|(outcome, _)| outcome)
    }

    /// Returns whether `outcome` has become the state.
    pub fn observe(&mut self, outcome: Outcome, schedule: &Schedule, now: Uptime) -> bool {
        let passed = outcome == Outcome::Pass;
        self.streak = if passed == self.last_passed { self.streak.saturating_add(1) } else { 1 };
        self.last_passed = passed;
        let threshold = if passed { schedule.successes } else { schedule.failures };

        let new_wording = wording(&outcome);
        let wording_repeats = new_wording == self.last_wording;
        let differs = self.state.as_ref().is_none_or(|(old, since)| {
            let has_new_cause = wording_repeats && wording(old) != new_wording;
            let message_is_due = *old != outcome && now.duration_since(*since) >= MESSAGE_INTERVAL;
            discriminant(old) != discriminant(&outcome) || has_new_cause || message_is_due
        });
        self.last_wording = new_wording;

        let changes = differs && self.streak >= threshold;
        if changes {
            self.state = Some((outcome, now));
        }
        changes
    }
}

/// A message without its figures, which change from run to run while the cause stays the same.
fn wording(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Pass => String::new(),
        Outcome::Fail(why) | Outcome::Unknown(why) => {
            why.chars().filter(|c| !c.is_ascii_digit()).take(256).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One result a minute. In the answer, `.` is a result that changed nothing.
    fn changes(failures: u32, successes: u32, results: &str) -> String {
        let schedule =
            Schedule { interval: Duration::ZERO, timeout: Duration::ZERO, failures, successes };
        let mut debouncer = Debouncer::default();
        let observe = |(minute, result): (u64, char)| {
            let outcome = match result {
                'p' => Outcome::Pass,
                'f' => Outcome::Fail(format!("at minute {minute}")),
                _ => Outcome::Unknown(String::new()),
            };
            let now = Uptime::BOOT + Duration::from_mins(minute);
            if debouncer.observe(outcome, &schedule, now) { result } else { '.' }
        };
        (0..).zip(results.chars()).map(observe).collect()
    }

    #[test]
    fn only_an_unbroken_run_changes_the_state() {
        assert_eq!(changes(3, 1, "ffpfffp"), "..p..fp");
        assert_eq!(changes(1, 2, "fpfppp"), "f...p.");
        assert_eq!(changes(2, 1, "pufup"), "p.fup");
    }

    #[test]
    fn a_message_that_always_differs_changes_it_every_five_minutes() {
        assert_eq!(changes(1, 1, "ffffffff"), "f....f..");
    }
}
