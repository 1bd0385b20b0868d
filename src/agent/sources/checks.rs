//! A condition for each of `[[checks]]`.

use std::collections::BTreeMap;

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout_at},
};

use super::source::{FIRST_RESULT_WAIT, Output, Source};
use crate::{
    agent::successes::Successes,
    checks::{
        Prober,
        command::{Runner, Sandbox},
        kernel_log::KernelLog,
    },
    config::AgentConfig,
    model::check::{Check, Outcome, Probe},
    plan::{
        conditions,
        entry::Entry,
        record::SourceId,
        report::{Report, Reports},
        tracker::CheckTracker,
    },
    runtime::{task::Task, timing::uptime},
};

/// Checks that finish together are reported together, up to this many.
const BATCH: usize = 256;

pub struct Checks {
    sandbox: watch::Receiver<Sandbox>,
    kernel_log: KernelLog,
    /// From the agent's last run. The first refresh uses it up.
    stored: Option<Successes>,
    running: BTreeMap<SourceId, RunningCheck>,
    sender: mpsc::Sender<CheckResult>,
    results: mpsc::Receiver<CheckResult>,
}

struct RunningCheck {
    check: Check,
    tracker: CheckTracker,
    task: Task,
}

struct CheckResult {
    id: SourceId,
    /// Tells a result from that of an earlier check with the same condition.
    task: tokio::task::Id,
    outcome: Outcome,
}

impl Checks {
    pub fn new(
        sandbox: watch::Receiver<Sandbox>,
        kernel_log: KernelLog,
        stored: Successes,
    ) -> Self {
        let (sender, results) = mpsc::channel(BATCH);
        Self {
            sandbox,
            kernel_log,
            stored: Some(stored),
            running: BTreeMap::new(),
            sender,
            results,
        }
    }

    fn start(&self, id: SourceId, check: Check) -> Task {
        let mut prober =
            Prober::new(&check.probe, Runner::new(self.sandbox.clone()), &self.kernel_log);
        let sender = self.sender.clone();
        Task::spawn(async move {
            loop {
                let outcome = prober.next(&check.probe, &check.schedule).await;
                let _ = sender
                    .send(CheckResult { id: id.clone(), task: tokio::task::id(), outcome })
                    .await;
            }
        })
    }

    fn has_expired_pass(&self) -> bool {
        self.running.values().any(|running| running.tracker.report().has_expired(None, uptime()))
    }
}

impl Source for Checks {
    /// A check that has not changed goes on undisturbed.
    async fn refresh(&mut self, config: &AgentConfig) {
        let stored = self.stored.take();
        let is_start = stored.is_some();
        let mut earlier = std::mem::take(&mut self.running);
        for check in &config.checks {
            let id = SourceId::Check(check.condition.clone());
            let last_pass = match earlier.remove(&id) {
                Some(unchanged) if unchanged.check == *check => {
                    self.running.insert(id, unchanged);
                    continue;
                }
                Some(edited) => {
                    edited.tracker.report().validity.and_then(|validity| validity.since)
                }
                None => stored.as_ref().and_then(|stored| stored.get(&id).copied()),
            };
            let tracker = CheckTracker::new(check, last_pass, uptime());
            let task = self.start(id.clone(), check.clone());
            self.running.insert(id, RunningCheck { check: check.clone(), tracker, task });
        }
        drop(earlier);

        let deadline = Instant::now() + FIRST_RESULT_WAIT;
        while is_start && self.has_expired_pass() {
            if timeout_at(deadline, self.changed()).await.is_err() {
                break;
            }
        }
    }

    async fn changed(&mut self) {
        let mut results = Vec::new();
        self.results.recv_many(&mut results, BATCH).await;
        for result in results {
            if let Some(running) =
                self.running.get_mut(&result.id).filter(|running| running.task.id() == result.task)
            {
                running.tracker.observe(result.outcome, uptime());
            }
        }
    }

    fn output(&self) -> Output {
        let report = |(id, running): (&SourceId, &RunningCheck)| {
            (id.clone(), running.tracker.report().clone())
        };
        let mut reports: Reports = self.running.iter().map(report).collect();

        // A pattern has no result for a whole interval. Until then it passes, at a precedence so
        // low that a failure on the Node stays.
        let checks = self.running.values().map(|running| &running.check);
        let patterns = checks.filter(|check| matches!(check.probe, Probe::KernelLog(_)));
        let passes = patterns
            .map(|check| Entry::Condition(conditions::of_check(&check.condition, &Outcome::Pass)));
        reports.insert(SourceId::Hostlet, Report::of(passes));
        reports.into()
    }
}
