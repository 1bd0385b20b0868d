//! The main loop of the controller and of the registry, which owns the service's problems.

use std::time::Instant;

use tokio::sync::mpsc::UnboundedReceiver;

use super::{
    problems::{ProblemChange, ProblemSink, ProblemSlot, Problems, SlotId},
    signals,
    sink::Sink,
    systemd::{Notifier, Phase},
    watchdog::Watchdog,
};
use crate::model::problem::Problem;

/// Where a task reports its problems and its progress.
#[derive(Clone)]
pub struct Health {
    pub problems: ProblemSink,
    pub watchdog: Watchdog,
}

impl Health {
    pub fn problem_slot(&self) -> ProblemSlot {
        ProblemSlot::new(&self.problems)
    }
}

pub struct Supervisor {
    changes: UnboundedReceiver<(SlotId, ProblemChange)>,
    problems: Problems<SlotId>,
    watchdog: Watchdog,
}

impl Supervisor {
    pub fn new() -> (Self, Health) {
        let (problems, changes) = Sink::channel();
        let health = Health { problems, watchdog: Watchdog::default() };
        (Self { changes, problems: Problems::default(), watchdog: health.watchdog.clone() }, health)
    }

    /// Runs `work` until SIGTERM or SIGINT, as a service that is ready. Its status in systemd is
    /// `headline` and its first problem.
    pub async fn run(
        mut self,
        headline: &str,
        work: impl Future<Output = ()>,
    ) -> Result<(), Problem> {
        let stop = signals::stop_requested()?;
        let systemd = Notifier::start(self.watchdog.clone());
        let show_status = async {
            loop {
                let line = match self.problems.iter().next() {
                    Some((_, problem)) => format!("{headline}. {problem}"),
                    None => headline.to_owned(),
                };
                systemd.set(Phase::Ready, line);
                self.record_next_change().await;
            }
        };
        tokio::select! {
            () = stop => {}
            () = work => {}
            () = show_status => {}
        }
        Ok(())
    }

    /// For a service that runs inside another one, which handles signals and systemd.
    pub async fn log_problems(mut self) {
        loop {
            self.record_next_change().await;
        }
    }

    async fn record_next_change(&mut self) {
        let Some((slot, change)) = self.changes.recv().await else {
            return std::future::pending().await;
        };
        if let Some(line) = self.problems.record(slot, change, Instant::now()) {
            line.log();
        }
    }
}
