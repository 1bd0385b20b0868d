//! What the agent finds out beyond the host's capacity: labels and conditions, from many sources.

mod discovery;
mod jobs;
mod kernel;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use tokio::sync::watch;

pub use self::discovery::discover_once;
use self::{discovery::Discovery, jobs::Jobs};
use crate::{
    checks::kernel_log::KernelLog,
    config::Settings,
    node::events::Recorder,
    plan::{desired::Desired, entry::Entry, record::Source},
    runtime::{state::StateDir, task::Task, vitals::Monitor},
};

/// What each source has given. `None` means that it has not been read since the start, so what it
/// set on the Node before then stays.
#[derive(Debug, Clone, Default)]
pub struct Findings(watch::Sender<BTreeMap<Source, Option<Vec<Entry>>>>);

impl Findings {
    fn set(&self, source: Source, entries: impl IntoIterator<Item = Entry>) {
        let entries = Some(entries.into_iter().collect());
        self.0.send_if_modified(|all| all.insert(source, entries.clone()) != Some(entries));
    }

    /// The source is there, and has nothing new to say.
    fn expect(&self, source: Source) {
        self.0.send_if_modified(|all| {
            !all.contains_key(&source) && all.insert(source, None).is_none()
        });
    }

    fn retain(&self, keep: impl Fn(&Source) -> bool) {
        self.0.send_if_modified(|all| all.extract_if(.., |source, _| !keep(source)).count() > 0);
    }

    pub fn add_to(&self, desired: &mut Desired) {
        for (source, entries) in self.0.borrow().iter() {
            match entries {
                Some(entries) => desired.add(source, entries.iter().cloned()),
                None => drop(desired.unread.insert(source.clone())),
            }
        }
    }
}

/// Whether a topic of the board is one of this module's, which have nothing to do with a server.
pub fn is_topic(topic: &str) -> bool {
    topic == discovery::TOPIC || topic.starts_with(&Source::ANY_COMMAND.to_string())
}

pub struct Insight {
    pub findings: Findings,
    changes: watch::Receiver<BTreeMap<Source, Option<Vec<Entry>>>>,
    discovery: Discovery,
    jobs: Jobs,
    watch_kernel: watch::Sender<bool>,
    monitor: Monitor,
    /// Not started until the checks are waiting for its messages.
    unstarted: Option<kernel::Watcher>,
    _kernel: Option<Task>,
}

impl Insight {
    pub fn new(
        settings: &Settings,
        state: &StateDir,
        monitor: &Monitor,
        events: &Recorder,
    ) -> Self {
        let findings = Findings::default();
        let patterns = KernelLog::default();
        let watch_kernel = watch::Sender::new(settings.kernel.watch);
        let watcher = kernel::Watcher {
            findings: findings.clone(),
            log: patterns.clone(),
            enabled: watch_kernel.subscribe(),
            state: state.clone(),
            monitor: monitor.clone(),
            events: events.clone(),
        };
        Self {
            changes: findings.0.subscribe(),
            discovery: Discovery::new(&findings, &monitor.board),
            jobs: Jobs::new(&findings, &monitor.board, patterns),
            unstarted: Some(watcher),
            _kernel: None,
            monitor: monitor.clone(),
            watch_kernel,
            findings,
        }
    }

    /// Follows `settings`, and reads the hardware and the label files.
    pub async fn read_again(&mut self, settings: &Settings, secrets: Arc<[PathBuf]>) {
        self.jobs.follow(settings, secrets);
        if let Some(watcher) = self.unstarted.take() {
            self._kernel = Some(Task::spawn(watcher.run(settings.kernel.log.clone())));
        }
        self.watch_kernel.send_if_modified(|old| {
            std::mem::replace(old, settings.kernel.watch) != settings.kernel.watch
        });
        match settings.kernel.watch {
            true => self.findings.expect(Source::Kernel),
            false => self.findings.retain(|source| *source != Source::Kernel),
        }
        self.discovery.read_again(settings).await;
    }

    /// Ends when there is news to take.
    pub async fn news(&self) {
        let _ = self.changes.clone().changed().await;
    }

    /// Returns whether the findings have changed, and shows their conditions in `status` and the
    /// metrics.
    pub fn take_news(&mut self) -> bool {
        let all = self.changes.borrow_and_update();
        if !all.has_changed() {
            return false;
        }
        let results = all
            .iter()
            .filter(|(source, _)| **source != Source::Hostlet)
            .map(|(_, entries)| entries);
        let conditions = results.flatten().flatten().filter_map(|entry| match entry {
            Entry::Condition(condition) => Some((condition.r#type.clone(), condition.clone())),
            _ => None,
        });
        self.monitor.vitals.send_modify(|vitals| vitals.checks = conditions.collect());
        true
    }
}
