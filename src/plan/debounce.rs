//! Turns a probe's results into a state that does not follow every blip.

use std::{
    mem::discriminant,
    time::{Duration, Instant},
};

use crate::model::{
    check::{Outcome, Schedule},
    node::Condition,
    text::one_line,
};

const MAX_MESSAGE: usize = 256;
/// A message that differs on every run is passed on only this often.
const MESSAGE_INTERVAL: Duration = Duration::from_secs(300);

/// It has no state until a threshold is met, so that a restart leaves the Node as it was.
#[derive(Debug, Default)]
pub struct Debouncer {
    state: Option<(Outcome, Instant)>,
    /// The last result, and how many in a row have been on its side of passing.
    streak: Option<(bool, u32)>,
    last_wording: String,
}

impl Debouncer {
    /// Returns the state, if `outcome` has changed it.
    pub fn observe(
        &mut self,
        outcome: Outcome,
        schedule: &Schedule,
        now: Instant,
    ) -> Option<&Outcome> {
        let passed = outcome == Outcome::Pass;
        let count = self
            .streak
            .filter(|(side, _)| *side == passed)
            .map_or(1, |(_, count)| count.saturating_add(1));
        self.streak = Some((passed, count));
        let is_settled =
            std::mem::replace(&mut self.last_wording, wording(&outcome)) == self.last_wording;
        let is_news = self.state.as_ref().is_none_or(|(old, since)| {
            discriminant(old) != discriminant(&outcome)
                || is_settled && wording(old) != self.last_wording
                || *old != outcome && now - *since >= MESSAGE_INTERVAL
        });
        let met = count >= if passed { schedule.successes } else { schedule.failures };
        (met && is_news).then(|| &self.state.insert((outcome, now)).0)
    }
}

/// A message without its figures. Two runs in a row with new wording have found a new cause.
fn wording(outcome: &Outcome) -> String {
    condition("", outcome).message.replace(|c: char| c.is_ascii_digit(), "")
}

pub fn condition(kind: &str, outcome: &Outcome) -> Condition {
    let (status, reason, message) = match outcome {
        Outcome::Pass => (Some(false), "CheckPassed", "the check passes"),
        Outcome::Fail(why) => (Some(true), "CheckFailed", why.as_str()),
        Outcome::Unknown(why) => (None, "CheckUnknown", why.as_str()),
    };
    Condition::new(kind, status, reason, &one_line(message, MAX_MESSAGE))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One result a minute. In the answer, `.` is no news.
    fn news(failures: u32, successes: u32, results: &str) -> String {
        let schedule =
            Schedule { interval: Duration::ZERO, timeout: Duration::ZERO, failures, successes };
        let mut verdict = Debouncer::default();
        let start = Instant::now();
        let observe = |(minute, result): (u64, char)| {
            let outcome = match result {
                'p' => Outcome::Pass,
                'f' => Outcome::Fail(format!("at minute {minute}")),
                _ => Outcome::Unknown(String::new()),
            };
            verdict
                .observe(outcome, &schedule, start + Duration::from_mins(minute))
                .map_or('.', |_| result)
        };
        (0..).zip(results.chars()).map(observe).collect()
    }

    #[test]
    fn only_an_unbroken_run_changes_the_state() {
        assert_eq!(news(3, 1, "ffpfffp"), "..p..fp");
        assert_eq!(news(1, 2, "fpfppp"), "f...p.");
        assert_eq!(news(2, 1, "pufup"), "p.fup");
    }

    #[test]
    fn a_message_that_always_differs_is_news_every_five_minutes() {
        assert_eq!(news(1, 1, "ffffffff"), "f....f..");
    }
}
