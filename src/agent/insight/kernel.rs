//! Passes what the kernel's log says on to the findings, the board and the Events.

use std::path::PathBuf;

use tokio::sync::{mpsc, watch};
use tracing::info;

use super::Findings;
use crate::{
    checks::kernel_log::{KernelLog, Update},
    model::node::Condition,
    node::events::Recorder,
    plan::{entry::Entry, record::Source},
    runtime::{state::StateDir, vitals::Monitor},
};

pub struct Watcher {
    pub findings: Findings,
    pub log: KernelLog,
    /// Whether the usual faults are reported. Checks get their matches in any case.
    pub enabled: watch::Receiver<bool>,
    pub state: StateDir,
    pub monitor: Monitor,
    pub events: Recorder,
}

impl Watcher {
    pub async fn run(self, path: PathBuf) {
        let conditions = watch::Sender::new(None);
        let unreadable = std::sync::Once::new();
        let (queue, mut queued) = mpsc::channel(64);
        let report = |update| match update {
            Update::Conditions(new) => drop(conditions.send_replace(Some(new))),
            Update::Stored(result) => drop(self.monitor.board.check("kernel.json", result)),
            _ if !*self.enabled.borrow() => {}
            Update::Unreadable(why) => {
                unreadable.call_once(|| info!("{why}. Kernel faults are not reported."));
            }
            Update::Event(event, count) => drop(queue.try_send((event, count))),
        };
        let send_events = async {
            let mut vitals = self.monitor.vitals.subscribe();
            while let Some((event, count)) = queued.recv().await {
                let known = vitals.wait_for(|vitals| vitals.node.is_some()).await;
                let node = known.ok().and_then(|vitals| vitals.node.clone());
                self.events.record_times(node.unwrap_or_default(), event, count);
            }
        };
        tokio::join!(
            self.log.clone().follow(path, self.state.clone(), report),
            self.publish(conditions.subscribe()),
            send_events
        );
    }

    async fn publish(&self, mut conditions: watch::Receiver<Option<Vec<Condition>>>) {
        let mut enabled = self.enabled.clone();
        loop {
            tokio::select! {
                Ok(()) = conditions.changed() => {}
                Ok(()) = enabled.changed() => {}
                else => return,
            }
            if let Some(conditions) = conditions.borrow().clone()
                && *enabled.borrow()
            {
                self.findings.set(Source::Kernel, conditions.into_iter().map(Entry::Condition));
            }
        }
    }
}
