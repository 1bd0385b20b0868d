//! Labels that are read from the host: its hardware, and the files in `features.d`.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tracing::info;

use super::Findings;
use crate::{
    agent::READ_LIMIT,
    config::Settings,
    host::{
        features::{self, Notifier},
        hardware::Hardware,
    },
    model::{
        declared::{Labels, MAX_LABELS},
        facts::HARDWARE_SOURCES,
        names::LabelValue,
        problem::{Problem, Reason},
        text::abbreviate_list,
    },
    plan::{
        entry::Entry,
        label_file::{self, Dialect, LabelFile},
        record::Source,
    },
    runtime::{
        blocking::Worker,
        board::Board,
        poll_fd::PollFd,
        task::{Task, lock},
    },
};

pub const TOPIC: &str = "features";
/// Lets a burst of changes end, and bounds what a busy folder can cost.
const SETTLE: Duration = Duration::from_millis(100);

static HARDWARE: LazyLock<Hardware> = LazyLock::new(Hardware::host);

type Devices = Vec<(&'static str, io::Result<Labels>)>;
type Folders = Vec<(PathBuf, io::Result<Vec<(PathBuf, io::Result<String>)>>)>;
/// Names the folders, and takes the news that they have been read.
type Request = (Vec<PathBuf>, oneshot::Sender<()>);

pub struct Discovery {
    findings: Findings,
    hardware: Worker<Devices>,
    unreadable: BTreeSet<&'static str>,
    requests: mpsc::Sender<Request>,
    _files: Task,
}

/// One reading, for a command that may block.
pub fn discover_once(settings: &Settings) -> (Findings, Option<Problem>) {
    let findings = Findings::default();
    take_hardware(&findings, HARDWARE.read(&settings.disabled_hardware));
    let (problem, _) = take_files(&findings, read_folders(&settings.feature_folders));
    (findings, problem)
}

impl Discovery {
    pub fn new(findings: &Findings, board: &Board) -> Self {
        let (requests, asked) = mpsc::channel(1);
        let _files = Task::spawn(follow_files(asked, findings.clone(), board.clone()));
        Self {
            findings: findings.clone(),
            hardware: Worker::default(),
            unreadable: BTreeSet::new(),
            requests,
            _files,
        }
    }

    pub async fn read_again(&mut self, settings: &Settings) {
        let disabled = settings.disabled_hardware.clone();
        self.findings.retain(
            |source| !matches!(source, Source::Hardware(name) if disabled.contains(&name.as_str())),
        );
        let enabled = HARDWARE_SOURCES.into_iter().filter(|name| !disabled.contains(name));
        enabled.for_each(|name| self.findings.expect(Source::Hardware(name.into())));

        let devices = self.hardware.run(READ_LIMIT, move || HARDWARE.read(&disabled)).await;
        let failures = take_hardware(&self.findings, devices.unwrap_or_default());
        for (name, error) in failures.iter().filter(|(name, _)| !self.unreadable.contains(name)) {
            info!(
                "The hardware source {name} cannot be read, so its labels stay as they are: \
                 {error}."
            );
        }
        self.unreadable = failures.into_iter().map(|(name, _)| name).collect();

        let (done, read) = oneshot::channel();
        let _ = self.requests.send((settings.feature_folders.clone(), done)).await;
        let _ = read.await;
    }
}

fn take_hardware(findings: &Findings, devices: Devices) -> Vec<(&'static str, io::Error)> {
    let take = |(name, labels): (&'static str, io::Result<Labels>)| {
        labels
            .map(|labels| findings.set(Source::Hardware(name.into()), Entry::labels(&labels)))
            .err()
            .map(|error| (name, error))
    };
    devices.into_iter().filter_map(take).collect()
}

async fn follow_files(mut requests: mpsc::Receiver<Request>, findings: Findings, board: Board) {
    // If inotify cannot be had, the resync timer still brings every change.
    let (notifier, signal) = Notifier::new().ok().unzip();
    let signal = signal.and_then(|signal| PollFd::of(signal).ok());
    let notifier = Arc::new(Mutex::new(notifier));
    let mut worker = Worker::default();
    let mut folders = Vec::new();
    let mut expiry = None::<Timestamp>;
    loop {
        let changed = async {
            match &signal {
                Some(signal) => drop(signal.news().await),
                None => std::future::pending().await,
            }
            sleep(SETTLE).await;
        };
        let left = expiry.map_or(Duration::MAX, |at| {
            at.duration_since(Timestamp::now()).try_into().unwrap_or_default()
        });
        let _done = tokio::select! {
            _ = timeout(left, changed) => None,
            Some((named, done)) = requests.recv() => {
                folders = named;
                Some(done)
            }
        };
        let notifier = notifier.clone();
        let wanted = folders.clone();
        let read = worker.run(READ_LIMIT, move || {
            lock(&notifier).iter_mut().for_each(|notifier| notifier.arm(&wanted));
            read_folders(&wanted)
        });
        let hung = || {
            folders
                .iter()
                .map(|folder| (folder.clone(), Err(io::ErrorKind::TimedOut.into())))
                .collect()
        };
        let problem;
        (problem, expiry) = take_files(&findings, read.await.unwrap_or_else(hung));
        board.set(TOPIC, problem);
    }
}

fn read_folders(folders: &[PathBuf]) -> Folders {
    folders.iter().map(|folder| (folder.clone(), features::read(folder))).collect()
}

/// Returns what is wrong, and when a label next expires.
fn take_files(findings: &Findings, folders: Folders) -> (Option<Problem>, Option<Timestamp>) {
    let source = |path: &Path| Source::File(path.to_string_lossy().into_owned().into());
    let mut read = BTreeSet::new();
    let mut unread = BTreeSet::new();
    let mut faults = Vec::new();
    let mut room = MAX_LABELS;
    let mut expiry = None;
    let files = folders
        .into_iter()
        .flat_map(|(folder, files)| files.unwrap_or_else(|error| vec![(folder, Err(error))]));
    for (path, text) in files {
        let listing =
            text.map(|text| label_file::read(&text, Dialect::FeatureFile, Timestamp::now()));
        let too_many =
            || io::Error::other(format!("the files have over {MAX_LABELS} labels in all"));
        match listing.and_then(|listing| {
            if listing.labels.len() <= room { Ok(listing) } else { Err(too_many()) }
        }) {
            Ok(listing) => {
                room -= listing.labels.len();
                expiry = expiry.into_iter().chain(listing.expiry).min();
                let remedy = format!("Write key=value, with a value of {}.", LabelValue::RULE);
                faults.extend(
                    bad_lines(&format!("{}:", path.display()), &listing)
                        .map(|cause| (cause, remedy)),
                );
                findings.set(source(&path), Entry::labels(&listing.labels));
                read.insert(source(&path));
            }
            Err(error) => {
                faults.push((
                    format!("Cannot read {}: {error}", path.display()),
                    "Mend it. Its last labels stay meanwhile.".into(),
                ));
                findings.expect(source(&path));
                unread.insert(source(&path));
            }
        }
    }
    findings.retain(|source| {
        !matches!(source, Source::File(_)) || read.contains(source) || source.is_among(&unread)
    });
    let causes =
        faults.iter().take(5).map(|(cause, _)| cause.as_str()).collect::<Vec<_>>().join(". ");
    (faults.first().map(|(_, remedy)| Problem::new(Reason::BadLabel, causes, remedy)), expiry)
}

/// `place` comes before a line's number.
pub fn bad_lines(place: &str, listing: &LabelFile) -> Option<String> {
    let lines = listing.faults.iter().map(|(number, fault)| format!("{place}{number}: {fault}"));
    Some(abbreviate_list(lines)).filter(|text| !text.is_empty())
}
