//! Turns the kernel's log into conditions and Events, each message once however often we restart.

use std::{collections::BTreeMap, io, path::PathBuf, time::Duration};

use jiff::Timestamp;
use nix::time::ClockId;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::info;

use super::Findings;
use crate::{
    checks::kernel_log::{self, Patterns, Reader},
    host::facts,
    model::event::Event,
    node::events::Recorder,
    plan::{
        entry::Entry,
        kernel::{self, Faults, Line},
        record::Source,
    },
    runtime::{state::StateDir, timing::Backoff, vitals::Monitor},
};

const FILE: &str = "kernel.json";
const FORMAT_VERSION: u32 = 1;
/// At a start, older messages still set conditions, but are no Events.
const LOOKBACK: Duration = Duration::from_secs(300);
/// A flood costs one write to the disk, and one Event of each kind, in this time.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

/// How far the log of one boot has been reported.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Progress {
    version: u32,
    boot_id: String,
    sequence: Option<u64>,
    faults: Faults,
    /// The newest Event of each reason that is yet to be sent, and how many it stands for.
    #[serde(skip)]
    unsent: BTreeMap<String, (Event, u32)>,
}

pub struct Watcher {
    pub findings: Findings,
    pub patterns: Patterns,
    /// Whether the usual faults are reported. Checks get their matches in any case.
    pub enabled: watch::Receiver<bool>,
    pub state: StateDir,
    pub monitor: Monitor,
    pub events: Recorder,
}

impl Watcher {
    pub async fn run(self, path: PathBuf) {
        let mut backoff = Backoff::starting_at(Duration::from_secs(1));
        let mut told = false;
        while let Err(error) = self.follow(path.clone()).await {
            let why = format!("The kernel's log cannot be read: {error}");
            if *self.enabled.borrow() && !std::mem::replace(&mut told, true) {
                info!("{why}. Kernel faults are not reported.");
            }
            self.patterns.set_blind(Some(why));
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) {
                return;
            }
            sleep(backoff.next(Duration::from_secs(60))).await;
        }
    }

    async fn follow(&self, path: PathBuf) -> io::Result<()> {
        let reader =
            Reader::new(tokio::task::spawn_blocking(move || kernel_log::open(&path)).await??)?;
        self.patterns.set_blind(None);
        let boot_id = facts::boot_id().unwrap_or_default();
        let stored = self.state.read::<Progress>(FILE).filter(|stored| stored.boot_id == boot_id);
        let progress = watch::Sender::new(stored.unwrap_or(Progress {
            version: FORMAT_VERSION,
            boot_id,
            ..Progress::default()
        }));
        tokio::select! {
            result = self.read(reader, &progress) => result,
            () = self.report(&progress) => Ok(()),
        }
    }

    async fn read(&self, mut reader: Reader, progress: &watch::Sender<Progress>) -> io::Result<()> {
        let mut enabled = self.enabled.clone();
        let resumed = progress.borrow().sequence;
        // Only the backlog is judged by its age: the kernel's clock drifts from ours.
        let mut uptime = ClockId::CLOCK_MONOTONIC.now().ok().map(Duration::from);
        loop {
            // Between batches the heartbeat gets its turn.
            tokio::task::yield_now().await;
            let mut caught_up = false;
            for _ in 0..64 {
                let Some(text) = reader.next_line()? else {
                    caught_up = true;
                    break;
                };
                if let Some(line) = Line::parse(&text).filter(|line| Some(line.sequence) > resumed)
                {
                    let age = uptime.unwrap_or_default().saturating_sub(line.since_boot);
                    progress.send_if_modified(|progress| self.take(progress, &line, age));
                }
            }
            uptime = uptime.filter(|_| !caught_up);
            let faults = progress.borrow().faults.clone();
            let now = Timestamp::now();
            if uptime.is_none() && *enabled.borrow_and_update() {
                self.findings.set(Source::Kernel, faults.conditions(now).map(Entry::Condition));
            }
            if caught_up {
                let left = faults
                    .next_end(now)
                    .map_or(Duration::MAX, |end| end.duration_since(now).unsigned_abs());
                tokio::select! {
                    more = timeout(left, reader.more()) => more.unwrap_or(Ok(()))?,
                    Ok(()) = enabled.changed() => {}
                }
            }
        }
    }

    /// Returns whether there is something to report.
    fn take(&self, progress: &mut Progress, line: &Line, age: Duration) -> bool {
        let is_news = age < LOOKBACK;
        progress.sequence = Some(line.sequence);
        let written = Timestamp::now().checked_sub(age).unwrap_or_default();
        let mattered = progress.faults.read(line.message, written)
            | (is_news && self.patterns.offer(line.message));
        let Some(event) = kernel::event(line.message).filter(|_| is_news && *self.enabled.borrow())
        else {
            return mattered;
        };
        let earlier = progress.unsent.get(&event.reason).map_or(0, |(_, count)| *count);
        progress.unsent.insert(event.reason.clone(), (event, earlier.saturating_add(1)));
        true
    }

    /// The place is stored before the Events are sent, so a crash may lose one but repeats none.
    async fn report(&self, progress: &watch::Sender<Progress>) {
        let mut news = progress.subscribe();
        let mut vitals = self.monitor.vitals.subscribe();
        while news.changed().await.is_ok() {
            let node = vitals
                .wait_for(|vitals| vitals.node.is_some())
                .await
                .ok()
                .and_then(|vitals| vitals.node.clone());
            let mut unsent = BTreeMap::new();
            progress.send_if_modified(|progress| {
                unsent = std::mem::take(&mut progress.unsent);
                false
            });
            let stored = serde_json::json!(*news.borrow_and_update()).to_string();
            self.monitor.board.check(
                FILE,
                self.state.off_thread(move |state| state.write(FILE, stored.as_bytes())).await,
            );
            for (event, count) in unsent.into_values() {
                self.events.record_times(node.clone().unwrap_or_default(), event, count);
            }
            sleep(REPORT_INTERVAL).await;
        }
    }
}
