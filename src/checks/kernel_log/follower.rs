//! Reads the log in one loop and stores its place in another, so a slow disk delays no condition.

use std::{
    collections::BTreeMap, convert::Infallible, io, path::PathBuf, sync::Mutex, time::Duration,
};

use jiff::Timestamp;
use nix::time::ClockId;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use super::{
    progress::Progress,
    reader::{self, Chunk, Reader},
    subscribers::{BATCH, KernelLog},
};
use crate::{
    host::{
        facts,
        host_fs::HostFs,
        mounts::{self, Device},
    },
    model::{event::Event, node::Condition, problem::Problem},
    plan::kernel::{self, Faults, Line, Observation},
    runtime::{
        pool::{Pool, READ_DEADLINE},
        state::StateDir,
        task::lock,
        timing::Backoff,
    },
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// What following the log has found.
#[derive(Debug, Clone, PartialEq)]
pub enum Update {
    /// Every kernel condition. Sent once the backlog has been read, and then on each change.
    Conditions(Vec<Condition>),
    /// Why the log cannot be read. Sent after each failed try.
    Unreadable(String),
    /// The newest Event of one reason, and how many messages it stands for.
    Event(Event, u32),
    /// The result of reading or writing the file that says how far the log has been reported.
    Stored(Result<(), Problem>),
}

/// Reports each message once, however often the process restarts. Never returns.
pub async fn follow(
    log: KernelLog,
    path: PathBuf,
    state: StateDir,
    report: impl Fn(Update) + Send + Sync,
) {
    let follower = Follower::new(log.clone(), path, state, &report);
    let mut backoff = Backoff::starting_at(FIRST_RETRY);
    loop {
        let started = Instant::now();
        let Err(error) = follower.run().await;
        let why = format!("The kernel's log cannot be read: {error}");
        log.set_unreadable(Some(why.clone()));
        report(Update::Unreadable(why));
        mounts::stop_awaiting_kernel_log();
        if started.elapsed() > LONGEST_RETRY {
            backoff = Backoff::starting_at(FIRST_RETRY);
        }
        sleep(backoff.next(LONGEST_RETRY)).await;
    }
}

/// At a start, older messages still set conditions, but are no Events.
const LOOKBACK: Duration = Duration::from_secs(300);
/// A flood costs one write to the disk, and one Event of each reason, in this time.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
/// How often the host is asked whether a fault is over, while there is one.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);

pub struct Follower<'a> {
    log: KernelLog,
    path: PathBuf,
    state: StateDir,
    report: &'a (dyn Fn(Update) + Send + Sync),
    host_pool: Pool,
    state_pool: Pool,

    has_news: Notify,
}

/// What the reading loop leaves for the storing loop.
struct Unreported {
    progress: Progress,
    /// The newest Event of each reason, and how many it stands for.
    events: BTreeMap<String, (Event, u32)>,
}

impl<'a> Follower<'a> {
    pub fn new(
        log: KernelLog,
        path: PathBuf,
        state: StateDir,
        report: &'a (dyn Fn(Update) + Send + Sync),
    ) -> Self {
        Self {
            log,
            path,
            state,
            report,
            host_pool: Pool::new(1),
            state_pool: Pool::new(1),

            has_news: Notify::new(),
        }
    }

    /// Opens the log, and follows it until it fails.
    pub async fn run(&self) -> io::Result<Infallible> {
        let path = self.path.clone();
        #[expect(clippy::disallowed_methods, reason = "runs in the pool for the host")]
        let open = move || (reader::open(&path), facts::boot_id().unwrap_or_default());
        let (file, boot_id) = self.host_pool.run(READ_DEADLINE, open).await?;
        let reader = Reader::new(file?)?;
        self.log.set_unreadable(None);
        let unreported = Mutex::new(Unreported {
            progress: self.resume(boot_id).await,
            events: BTreeMap::new(),
        });
        tokio::select! {
            result = self.read(reader, &unreported) => result,
            never = self.store_and_report(&unreported) => match never {},
        }
    }

    async fn resume(&self, boot_id: String) -> Progress {
        let fresh = Progress::new(boot_id.clone());
        #[expect(clippy::disallowed_methods, reason = "runs in the pool for the state folder")]
        let stored = self.in_state(move |state| Progress::load(state, &boot_id)).await;
        if let Err(problem) = &stored {
            (self.report)(Update::Stored(Err(problem.clone())));
        }
        stored.ok().flatten().unwrap_or(fresh)
    }

    async fn in_state<T: Send + 'static>(
        &self,
        job: impl FnOnce(&StateDir) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let state = self.state.clone();
        let done = self.state_pool.run(READ_DEADLINE, move || job(&state)).await;
        done.map_err(|stalled| self.state.problem(&stalled.into()))?
    }

    async fn read(
        &self,
        mut reader: Reader,
        unreported: &Mutex<Unreported>,
    ) -> io::Result<Infallible> {
        let resumed = lock(unreported).progress.sequence;
        // Only the backlog is judged by its age, since the log's clock drifts from this one.
        let mut backlog_end = ClockId::CLOCK_MONOTONIC.now().ok().map(Duration::from);
        let mut reported = Vec::new();
        let mut next_review = Instant::now();
        loop {
            tokio::task::yield_now().await;
            let mut caught_up = false;
            for _ in 0..BATCH {
                let text = match reader.next_chunk()? {
                    Chunk::Line(text) => text,
                    Chunk::Partial => continue,
                    Chunk::CaughtUp => {
                        caught_up = true;
                        break;
                    }
                };
                if let Some(line) = Line::parse(&text)
                    && Some(line.sequence) > resumed
                {
                    let age = backlog_end.unwrap_or_default().saturating_sub(line.since_boot);
                    let changed = self.take(&mut lock(unreported), &line, age);
                    // ext2 logs its error before the mount table shows it.
                    if changed && backlog_end.is_none() {
                        next_review = Instant::now() + REVIEW_INTERVAL;
                    }
                }
            }
            if caught_up {
                backlog_end = None;
            }
            if backlog_end.is_some() {
                continue;
            }
            if Instant::now() >= next_review {
                self.review(unreported).await;
                next_review = Instant::now() + REVIEW_INTERVAL;
            }
            let faults = lock(unreported).progress.faults.clone();
            mounts::set_stopped_devices(faults.stopped_devices());
            let conditions = faults.conditions();
            if conditions != reported {
                reported.clone_from(&conditions);
                (self.report)(Update::Conditions(conditions));
            }
            if caught_up {
                tokio::select! {
                more = reader.more() => more?,
                () = sleep_until(next_review), if faults.need_review() => {}
                }
            }
        }
    }

    /// Asks the host about the faults whose end the kernel does not log.
    async fn review(&self, unreported: &Mutex<Unreported>) {
        let faults = lock(unreported).progress.faults.clone();
        if faults.need_review()
            && let Ok(host) = self.host_pool.run(READ_DEADLINE, move || observe(&faults)).await
            && lock(unreported).progress.faults.review(&host, Timestamp::now())
        {
            self.has_news.notify_one();
        }
    }

    /// Returns whether the faults have changed.
    fn take(&self, unreported: &mut Unreported, line: &Line, age: Duration) -> bool {
        let written = Timestamp::now().checked_sub(age).unwrap_or_default();
        unreported.progress.sequence = Some(line.sequence);
        let changed = unreported.progress.faults.read(line.message, written);
        let mut is_news = changed;
        if age < LOOKBACK {
            is_news |= self.log.offer(line.message);
            if let Some(event) = kernel::event(line.message) {
                let earlier = unreported.events.get(&event.reason).map_or(0, |(_, count)| *count);
                unreported.events.insert(event.reason.clone(), (event, earlier.saturating_add(1)));
                is_news = true;
            }
        }
        if is_news {
            self.has_news.notify_one();
        }
        changed
    }

    /// The place is stored before the Events are sent, so a crash may lose one but repeats none.
    async fn store_and_report(&self, unreported: &Mutex<Unreported>) -> Infallible {
        loop {
            self.has_news.notified().await;
            let events = std::mem::take(&mut lock(unreported).events);
            let progress = lock(unreported).progress.clone();
            #[expect(clippy::disallowed_methods, reason = "runs in the pool for the state folder")]
            let stored = self.in_state(move |state| progress.store(state)).await;
            (self.report)(Update::Stored(stored));
            for (event, count) in events.into_values() {
                (self.report)(Update::Event(event, count));
            }
            sleep(REPORT_INTERVAL).await;
        }
    }
}

/// Blocks.
#[expect(clippy::disallowed_methods, reason = "runs in the pool for the host")]
fn observe(faults: &Faults) -> Observation {
    let host = HostFs::host();
    let mut devices = BTreeMap::new();
    if let Ok(table) = mounts::list() {
        for name in faults.stopped_devices() {
            let state = Device::named(&host, &name).state(&table);
            devices.insert(name, state);
        }
    }
    Observation { devices, hung_task_warnings: host.value("proc/sys/kernel/hung_task_warnings") }
}
