//! Labels from the files in `features.d`.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::source::{Output, Source};
use crate::{
    config::AgentConfig,
    host::features::{self, Notifier},
    model::{
        declared::MAX_LABELS,
        names::LabelValue,
        problem::{Problem, Reason},
    },
    plan::{
        entry::Entry,
        label_file::{self, Dialect, LabelFile},
        record::SourceId,
        report::{Report, Reports},
    },
    runtime::{
        poll_fd::PollFd,
        pool::{Pool, READ_DEADLINE},
        task::lock,
    },
};

/// Lets a burst of changes end, and bounds what a busy folder can cost.
const SETTLE: Duration = Duration::from_millis(100);
const MAX_CAUSES: usize = 5;

/// A file's text. A folder that cannot be listed stands for its files, with the error.
type Reading = (PathBuf, io::Result<String>);

pub struct Files {
    folders: Vec<PathBuf>,
    pool: Pool,
    /// Without inotify, the resync timer still brings every change.
    notifier: Option<(Arc<Mutex<Notifier>>, PollFd)>,
    output: Output,
    /// When the next label expires.
    expiry: Option<Timestamp>,
}

impl Default for Files {
    fn default() -> Self {
        let notifier = Notifier::new()
            .and_then(|(notifier, fd)| Ok((Arc::new(Mutex::new(notifier)), PollFd::of(fd)?)));
        // The second thread lets a mended folder past an earlier read that still hangs.
        Self {
            folders: Vec::new(),
            pool: Pool::new(2),
            notifier: notifier.ok(),
            output: Output::default(),
            expiry: None,
        }
    }
}

impl Source for Files {
    async fn refresh(&mut self, config: &AgentConfig) {
        self.folders.clone_from(&config.feature_folders);
        self.read().await;
    }

    async fn changed(&mut self) {
        let notified = async {
            match &self.notifier {
                Some((_, fd)) => drop(fd.news().await),
                None => std::future::pending().await,
            }
            sleep(SETTLE).await;
        };
        let until_expiry = match self.expiry {
            Some(at) => at.duration_since(Timestamp::now()).try_into().unwrap_or_default(),
            None => Duration::MAX,
        };
        let _ = timeout(until_expiry, notified).await;
        self.read().await;
    }

    fn output(&self) -> Output {
        self.output.clone()
    }
}

impl Files {
    async fn read(&mut self) {
        let notifier = self.notifier.as_ref().map(|(notifier, _)| notifier.clone());
        let folders = self.folders.clone();
        let read =
            self.pool.run(READ_DEADLINE, move || read_folders(&folders, notifier.as_deref())).await;
        let readings = read.unwrap_or_else(|stalled| {
            self.folders.iter().map(|folder| (folder.clone(), Err(stalled.into()))).collect()
        });
        (self.output, self.expiry) = interpret(readings, &self.output.reports, Timestamp::now());
    }
}

#[expect(clippy::disallowed_methods, reason = "runs in this source's pool")]
fn read_folders(folders: &[PathBuf], notifier: Option<&Mutex<Notifier>>) -> Vec<Reading> {
    if let Some(notifier) = notifier {
        lock(notifier).arm(folders);
    }
    let read = |folder: &PathBuf| {
        features::read(folder).unwrap_or_else(|error| vec![(folder.clone(), Err(error))])
    };
    folders.iter().flat_map(read).collect()
}

/// Also returns when the next label expires. A file that cannot be read keeps its `last` labels.
fn interpret(
    readings: Vec<Reading>,
    last: &Reports,
    now: Timestamp,
) -> (Output, Option<Timestamp>) {
    let mut reports = Reports::new();
    let mut problems = Vec::new();
    let mut room = MAX_LABELS;
    let mut expiry = None;
    for (path, text) in readings {
        let id = source_id(&path);
        match parse(text, room, now) {
            Ok(file) => {
                room -= file.labels.len();
                expiry = expiry.into_iter().chain(file.expiry).min();
                if let Some(cause) = file.bad_lines(&format!("{}:", path.display())) {
                    let remedy = format!("Write key=value, with a value of {}.", LabelValue::RULE);
                    problems.push(Problem::new(Reason::BadLabel, cause, remedy));
                }
                reports.insert(id, Report::of(Entry::labels(&file.labels)));
            }
            Err(error) => {
                let cause = format!("Cannot read {}: {error}", path.display());
                let remedy = "Let hostlet read it, or remove it. Its last labels stay meanwhile.";
                problems.push(Problem::new(Reason::BadLabel, cause, remedy));
                reports.insert(id.clone(), Report::default());
                let kept =
                    last.iter().filter(|(old, _)| **old == id || old.group().as_ref() == Some(&id));
                reports.extend(kept.map(|(id, report)| (id.clone(), report.clone())));
            }
        }
    }

    let mut output = Output::from(reports);
    if let Some(first) = problems.first() {
        let causes: Vec<&str> =
            problems.iter().take(MAX_CAUSES).map(|problem| problem.cause.as_str()).collect();
        output.problems.insert(
            source_id(Path::new("")),
            Problem::new(first.reason, causes.join(". "), &first.remedy),
        );
    }
    (output, expiry)
}

fn parse(text: io::Result<String>, room: usize, now: Timestamp) -> io::Result<LabelFile> {
    let file = label_file::read(&text?, Dialect::FeatureFile, now);
    if file.labels.len() > room {
        return Err(io::Error::other(format!("the files have over {MAX_LABELS} labels in all")));
    }
    Ok(file)
}

/// The record on the Node is text, so a path must compare equal after a round trip through that.
fn source_id(path: &Path) -> SourceId {
    SourceId::File(path.to_string_lossy().into_owned().into())
}
