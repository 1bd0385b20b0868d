//! Labels that `[[label_commands]]` print.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout_at},
};

use super::source::{FIRST_RESULT_WAIT, Output, Source};
use crate::{
    agent::successes::Successes,
    checks::command::{self, MAX_OUTPUT, RunError, Runner, Sandbox},
    config::AgentConfig,
    model::{
        check::{LabelCommand, Outcome},
        problem::{Problem, Reason},
        text::one_line,
        uptime::Uptime,
    },
    plan::{
        debounce::Debouncer,
        label_file::{self, Dialect, LabelFile},
        record::SourceId,
        report::{Report, Reports},
        tracker::LabelTracker,
    },
    runtime::{
        task::Task,
        timing::{Ticker, uptime},
    },
};

pub struct Commands {
    sandbox: watch::Receiver<Sandbox>,
    /// From the agent's last run. The first refresh uses it up.
    stored: Option<Successes>,
    /// Whether the first refresh waits for every command, however slow.
    awaits_all: bool,
    running: BTreeMap<SourceId, RunningCommand>,
    sender: mpsc::Sender<Run>,
    runs: mpsc::Receiver<Run>,
}

struct RunningCommand {
    command: LabelCommand,
    tracker: LabelTracker,
    /// An edited command has a new id. Until it first succeeds, the labels of the commands that left
    /// the configuration at the same time stay, for as long as its own `keep` allows.
    predecessor: Option<LabelTracker>,
    /// Keeps a message that differs on every run from rewriting the Node each time.
    messages: Debouncer,
    problem: Option<Problem>,
    _task: Task,
}

struct Run {
    id: SourceId,
    took: Duration,
    result: Result<command::Output, RunError>,
}

fn id_of(command: &LabelCommand) -> SourceId {
    SourceId::Command(command.name.clone())
}

impl Commands {
    pub fn new(sandbox: watch::Receiver<Sandbox>, stored: &Successes) -> Self {
        let mut stored = stored.clone();
        stored.retain(|id, _| matches!(id, SourceId::Command(_)));
        let (sender, runs) = mpsc::channel(1);
        Self {
            sandbox,
            stored: Some(stored),
            awaits_all: false,
            running: BTreeMap::new(),
            sender,
            runs,
        }
    }

    pub fn run_once(sandbox: watch::Receiver<Sandbox>) -> Self {
        Self { awaits_all: true, ..Self::new(sandbox, &Successes::new()) }
    }

    fn start(&self, command: LabelCommand) -> Task {
        let mut runner = Runner::new(self.sandbox.clone());
        let sender = self.sender.clone();
        Task::spawn(async move {
            let mut ticker = Ticker::default();
            loop {
                ticker.tick(command.schedule.interval).await;
                let started = Instant::now();
                let result = runner.run(&command.command, command.schedule.timeout).await;
                let _ =
                    sender.send(Run { id: id_of(&command), took: started.elapsed(), result }).await;
            }
        })
    }

    /// The last success of each command that there has been so far, where one is known.
    fn last_successes(&self, stored: Option<&Successes>) -> BTreeMap<SourceId, Option<Uptime>> {
        let stored = stored.into_iter().flatten().map(|(id, at)| (id.clone(), Some(*at)));
        let running = self.running.iter().map(|(id, running)| {
            let inherited = running.predecessor.as_ref().and_then(LabelTracker::last_success);
            (id.clone(), running.tracker.last_success().max(inherited))
        });
        stored.chain(running).collect()
    }

    fn awaits_first_result(&self) -> bool {
        let mut unrun = self.running.values().filter(|running| running.messages.state().is_none());
        unrun.any(|running| {
            self.awaits_all
                || running.tracker.report(running.command.keep).has_expired(None, uptime())
        })
    }
}

impl Source for Commands {
    /// A command that has not changed goes on undisturbed.
    async fn refresh(&mut self, config: &AgentConfig) {
        let stored = self.stored.take();
        let is_start = stored.is_some();
        let known = self.last_successes(stored.as_ref());
        let configured: BTreeMap<_, _> =
            config.label_commands.iter().map(|command| (id_of(command), command)).collect();
        let dropped = known.iter().filter(|(id, _)| !configured.contains_key(id));
        let any_dropped = dropped.clone().next().is_some();
        let newest_dropped = dropped.filter_map(|(_, last_success)| *last_success).max();

        self.running.retain(|id, _| configured.contains_key(id));
        for (id, command) in configured {
            let running = match self.running.remove(&id) {
                Some(unchanged) if unchanged.command == *command => unchanged,
                Some(old) => RunningCommand {
                    command: command.clone(),
                    _task: self.start(command.clone()),
                    ..old
                },
                None => {
                    let last_success = known.get(&id).copied().flatten();
                    // With nothing on record, the Node may have labels from before an edit.
                    let may_be_edited = any_dropped || (is_start && last_success.is_none());
                    RunningCommand {
                        command: command.clone(),
                        tracker: LabelTracker::new(last_success),
                        predecessor: if may_be_edited {
                            Some(LabelTracker::new(newest_dropped))
                        } else {
                            None
                        },
                        messages: Debouncer::default(),
                        problem: None,
                        _task: self.start(command.clone()),
                    }
                }
            };
            self.running.insert(id, running);
        }

        let deadline = Instant::now() + FIRST_RESULT_WAIT;
        while is_start && self.awaits_first_result() {
            if self.awaits_all {
                self.changed().await;
            } else if timeout_at(deadline, self.changed()).await.is_err() {
                break;
            }
        }
    }

    async fn changed(&mut self) {
        if let Some(run) = self.runs.recv().await
            && let Some(running) = self.running.get_mut(&run.id)
        {
            running.observe(run, uptime());
        }
    }

    fn output(&self) -> Output {
        let mut reports = Reports::new();
        let mut problems = BTreeMap::new();
        let mut inherited: Vec<Report> = Vec::new();
        for (id, running) in &self.running {
            let keep = running.command.keep;
            reports.insert(id.clone(), running.tracker.report(keep));
            inherited
                .extend(running.predecessor.as_ref().map(|predecessor| predecessor.report(keep)));
            problems.extend(running.problem.clone().map(|problem| (id.clone(), problem)));
        }
        let lifetime =
            |report: &Report| report.validity.map_or(Duration::MAX, |validity| validity.lasts);
        reports.extend(
            inherited
                .into_iter()
                .max_by_key(lifetime)
                .map(|longest| (SourceId::ANY_COMMAND, longest)),
        );
        Output { reports: reports.into(), problems }
    }
}

impl RunningCommand {
    fn observe(&mut self, run: Run, now: Uptime) {
        let subject = format!("The label command {}", self.command.command.program.display());
        let problem = match parse(run.result) {
            Ok(printed) => {
                self.tracker.succeeded(&printed.labels, run.took, &self.command.schedule, now);
                self.predecessor = None;
                let bad_lines = printed.bad_lines(&format!("{subject}, line "));
                bad_lines.map(|cause| {
                    Problem::new(Reason::BadLabel, cause, "Have it print only key=value lines.")
                })
            }
            Err(why) => {
                self.tracker.failed();
                Some(Problem::new(
                    Reason::LabelCommand,
                    format!("{subject} fails: {why}"),
                    self.remedy(),
                ))
            }
        };
        let outcome =
            problem.as_ref().map_or(Outcome::Pass, |problem| Outcome::Fail(problem.cause.clone()));
        if self.messages.observe(outcome, &self.command.schedule, now) {
            self.problem = problem;
        }
    }

    fn remedy(&self) -> String {
        let labels = match self.command.keep {
            Some(keep) => format!("go {keep:?} after its last success"),
            None => "stay meanwhile".to_owned(),
        };
        format!("Have it exit with 0 when it runs as hostlet's user. Its labels {labels}.")
    }
}

/// The error says how the command failed.
fn parse(result: Result<command::Output, RunError>) -> Result<LabelFile, String> {
    let output = result.map_err(|error| error.to_string())?;
    if output.stdout.len() > MAX_OUTPUT {
        Err("it prints over 64 KiB".into())
    } else if output.code != Some(0) {
        let complaint = format!("{}. {}", output.exit_description(), one_line(&output.stderr, 200));
        Err(complaint.trim_end().to_owned())
    } else {
        Ok(label_file::read(&output.stdout, Dialect::Command, Timestamp::now()))
    }
}
