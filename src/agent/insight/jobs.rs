//! Keeps a loop running for each check and each label command.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Instant,
};

use jiff::Timestamp;
use tokio::sync::watch;

use super::{Findings, discovery::bad_lines};
use crate::{
    checks::{
        Prober, Ticker,
        command::{MAX_OUTPUT, Runner},
        kernel_log::KernelLog,
    },
    config::Settings,
    model::{
        check::{Check, LabelCommand, Outcome, Probe},
        problem::{Problem, Reason},
        text::one_line,
    },
    plan::{
        debounce::{self, Debouncer},
        entry::Entry,
        label_file::{self, Dialect},
        record::Source,
    },
    runtime::{board::Board, task::Task},
};

#[derive(Clone, PartialEq)]
enum Job {
    Check(Check),
    Labels(LabelCommand),
}

/// While a new label command has yet to run, no command's labels go: it may be an old one, edited.
struct Starting(Findings);

impl Drop for Starting {
    fn drop(&mut self) {
        self.0.retain(|source| *source != Source::ANY_COMMAND);
    }
}

pub struct Jobs {
    findings: Findings,
    board: Board,
    patterns: KernelLog,
    secrets: watch::Sender<Arc<[PathBuf]>>,
    running: BTreeMap<Source, (Job, Task)>,
    starting: Weak<Starting>,
}

impl Jobs {
    pub fn new(findings: &Findings, board: &Board, patterns: KernelLog) -> Self {
        let (secrets, running, starting) = Default::default();
        Self {
            findings: findings.clone(),
            board: board.clone(),
            patterns,
            secrets,
            running,
            starting,
        }
    }

    /// A job that has not changed goes on undisturbed.
    pub fn follow(&mut self, settings: &Settings, secrets: Arc<[PathBuf]>) {
        self.secrets.send_replace(secrets);
        let checks = settings
            .checks
            .iter()
            .map(|check| (Source::Check(check.condition.clone()), Job::Check(check.clone())));
        let commands = settings
            .label_commands
            .iter()
            .map(|command| (Source::Command(command.name.clone()), Job::Labels(command.clone())));
        let starting =
            self.starting.upgrade().unwrap_or_else(|| Arc::new(Starting(self.findings.clone())));
        self.starting = Arc::downgrade(&starting);
        let mut earlier = std::mem::take(&mut self.running);
        for (source, job) in checks.chain(commands) {
            let kept = earlier.remove(&source).filter(|(old, _)| *old == job);
            let running =
                kept.unwrap_or_else(|| (job.clone(), self.start(source.clone(), job, &starting)));
            self.running.insert(source, running);
        }
        earlier.keys().for_each(|source| self.board.clear(&source.to_string()));
        self.findings.retain(|source| !earlier.contains_key(source));

        // These have no result for a whole interval. Until then they pass, unless the Node says
        // otherwise.
        let slow =
            settings.checks.iter().filter(|check| matches!(check.probe, Probe::KernelLog(_)));
        self.findings.set(
            Source::Hostlet,
            slow.map(|check| {
                Entry::Condition(debounce::condition(&check.condition, &Outcome::Pass))
            }),
        );
    }

    fn start(&self, source: Source, job: Job, starting: &Arc<Starting>) -> Task {
        let findings = self.findings.clone();
        let runner = Runner::new(self.secrets.subscribe());
        findings.expect(source.clone());
        match job {
            Job::Check(check) => Task::spawn(keep_checking(
                Prober::new(runner, self.patterns.clone()),
                check,
                source,
                findings,
            )),
            Job::Labels(command) => {
                findings.expect(Source::ANY_COMMAND);
                Task::spawn(keep_labelling(
                    runner,
                    command,
                    source,
                    findings,
                    self.board.clone(),
                    Some(starting.clone()),
                ))
            }
        }
    }
}

async fn keep_checking(mut prober: Prober, check: Check, source: Source, findings: Findings) {
    let mut verdict = Debouncer::default();
    loop {
        let outcome = prober.next(&check.probe, &check.schedule).await;
        if let Some(state) = verdict.observe(outcome, &check.schedule, Instant::now()) {
            findings.set(
                source.clone(),
                [Entry::Condition(debounce::condition(&check.condition, state))],
            );
        }
    }
}

async fn keep_labelling(
    mut runner: Runner,
    job: LabelCommand,
    source: Source,
    findings: Findings,
    board: Board,
    mut starting: Option<Arc<Starting>>,
) {
    let mut ticker = Ticker::default();
    let mut verdict = Debouncer::default();
    let what = format!("The label command {}", job.command.program.display());
    loop {
        ticker.turn(job.schedule.interval).await;
        let outcome = match runner.run(&job.command, job.schedule.timeout).await {
            Ok(ended) if ended.stdout.len() > MAX_OUTPUT => {
                Outcome::Fail(format!("{what} prints over 64 KiB"))
            }
            Ok(ended) if ended.code == Some(0) => {
                let listing = label_file::read(&ended.stdout, Dialect::Command, Timestamp::now());
                findings.set(source.clone(), Entry::labels(&listing.labels));
                bad_lines(&format!("{what}, line "), &listing)
                    .map_or(Outcome::Pass, Outcome::Unknown)
            }
            Ok(ended) => Outcome::Fail(format!(
                "{what} fails: {}. {}",
                ended.how(),
                one_line(&ended.stderr, 200)
            )),
            Err(why) => Outcome::Fail(format!("{what} fails: {why}")),
        };
        drop(starting.take());
        if let Some(state) = verdict.observe(outcome, &job.schedule, Instant::now()) {
            let problem = match state {
                Outcome::Pass => None,
                Outcome::Fail(cause) => Some(Problem::new(
                    Reason::LabelCommand,
                    cause.trim_end(),
                    "Mend it. Its last labels stay meanwhile.",
                )),
                Outcome::Unknown(cause) => Some(Problem::new(
                    Reason::BadLabel,
                    cause,
                    "Have it print only key=value lines.",
                )),
            };
            board.set(&source.to_string(), problem);
        }
    }
}
