//! Conditions and Events for the faults in the kernel's log.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tracing::info;

use super::source::{Output, Source};
use crate::{
    checks::kernel_log::{self, KernelLog, Update},
    config::AgentConfig,
    model::{event::Event, problem::Problem, uptime::Uptime},
    plan::{
        entry::Entry,
        record::SourceId,
        report::{Report, Reports, Validity},
    },
    runtime::{sink::Sink, state::StateDir, task::Task},
};

pub struct Kernel {
    log: KernelLog,
    state: StateDir,
    events: Sink<(Event, u32)>,
    /// The log is followed in any case, for the checks that have a pattern.
    is_watched: bool,
    following: Option<(Task, UnboundedReceiver<Update>)>,
    report: Report,
    problem: Option<Problem>,
    logged_unreadable: bool,
}

impl Kernel {
    pub fn new(log: KernelLog, state: StateDir, events: Sink<(Event, u32)>) -> Self {
        Self {
            log,
            state,
            events,
            is_watched: false,
            following: None,
            report: Report::default(),
            problem: None,
            logged_unreadable: false,
        }
    }
}

impl Source for Kernel {
    async fn refresh(&mut self, config: &AgentConfig) {
        self.is_watched = config.kernel.watch;
        self.following.get_or_insert_with(|| {
            let (updates, received) = Sink::channel();
            let path = config.kernel.log.clone();
            let follow =
                kernel_log::follow(self.log.clone(), path, self.state.clone(), move |update| {
                    updates.send(update)
                });
            (Task::spawn(follow), received)
        });
    }

    async fn changed(&mut self) {
        let Some((_, updates)) = &mut self.following else { return std::future::pending().await };
        let Some(update) = updates.recv().await else { return std::future::pending().await };
        match update {
            Update::Conditions(conditions) => {
                self.report = Report::of(conditions.into_iter().map(Entry::Condition))
            }
            Update::Stored(result) => self.problem = result.err(),
            Update::Event(event, count) if self.is_watched => self.events.send((event, count)),
            Update::Event(..) => {}
            Update::Unreadable(why) => {
                // Nobody is looking now, so a condition that says "no fault" has expired.
                self.report.validity =
                    Some(Validity { since: Some(Uptime::LONG_AGO), lasts: Duration::ZERO });
                if self.is_watched && !self.logged_unreadable {
                    info!("{why}. Kernel faults are not reported.");
                    self.logged_unreadable = true;
                }
            }
        }
    }

    fn output(&self) -> Output {
        let mut reports = Reports::new();
        if self.is_watched {
            reports.insert(SourceId::Kernel, self.report.clone());
        }
        let problems =
            self.problem.iter().map(|problem| (SourceId::Kernel, problem.clone())).collect();
        Output { reports: reports.into(), problems }
    }
}
