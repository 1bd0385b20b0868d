//! The configuration in force. A file that is wrong never displaces it.

use std::{sync::Arc, time::Duration};

use tracing::info;

use super::{blocking::READ_LIMIT, timing::jittered};
use crate::{
    config::{ConfigError, Files, Location, Settings},
    model::problem::{Problem, Reason},
    runtime::{blocking::Worker, vitals::Monitor},
};

pub const TOPIC: &str = "configuration";
/// The timer may catch a file while it is being saved, so it trusts only one that has settled.
const SETTLE: Duration = Duration::from_millis(250);

pub struct Configuration {
    pub settings: Arc<Settings>,
    location: Location,
    adjust: Box<dyn Fn(&mut Settings) + Send>,
    files: Files,
    /// What is wrong with `files`, if they are not the ones in force.
    fault: Option<Problem>,
    worker: Worker<Result<Files, ConfigError>>,
}

impl Configuration {
    pub fn load(location: Location) -> Result<Self, ConfigError> {
        let files = location.read()?;
        let settings = Arc::new(files.settings()?);
        Ok(Self {
            settings,
            location,
            files,
            adjust: Box::new(|_| {}),
            fault: None,
            worker: Worker::default(),
        })
    }

    /// Lets `adjust` have the last word on these settings, and on those of every reload.
    pub fn adjusted(mut self, adjust: impl Fn(&mut Settings) + Send + 'static) -> Self {
        adjust(Arc::make_mut(&mut self.settings));
        Self { adjust: Box::new(adjust), ..self }
    }

    /// The main file, unless it is the default one and absent.
    pub fn file(&self) -> Option<std::path::PathBuf> {
        std::path::absolute(&self.location.file).ok().filter(|_| self.location.required)
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// `asked` is whether an operator asked, as opposed to the timer.
    pub async fn read_again(&mut self, asked: bool, monitor: &Monitor) -> Result<(), Problem> {
        let mut read = self.read().await;
        let changed = read.as_ref().is_ok_and(|files| *files != self.files);
        if !asked && (changed || read.is_err()) {
            tokio::time::sleep(SETTLE).await;
            if self.read().await != read {
                read = Ok(self.files.clone());
            }
        }
        let outcome = read.and_then(|files| self.adopt(files));
        if asked || changed {
            monitor.vitals.send_modify(|vitals| vitals.reloads.count(outcome.is_ok()));
        }
        if outcome.is_ok() && (asked || changed) {
            info!("Reloaded {}.", self.location.file.display());
        }

        outcome
    }

    /// Reloads on each hangup and on the timer, and sends what has changed. Never returns.
    pub async fn publish(
        mut self,
        to: &tokio::sync::watch::Sender<Arc<Settings>>,
        mut hangups: tokio::signal::unix::Signal,
        monitor: &Monitor,
    ) {
        loop {
            let asked = tokio::time::timeout(
                jittered(self.settings.node.resync, 0.95..1.05),
                hangups.recv(),
            )
            .await
            .is_ok();
            monitor.board.check(TOPIC, self.read_again(asked, monitor).await);
            to.send_if_modified(|old| {
                !Arc::ptr_eq(&std::mem::replace(old, self.settings.clone()), &self.settings)
            });
        }
    }

    async fn read(&mut self) -> Result<Files, Problem> {
        let location = self.location.clone();
        let read = self.worker.run(READ_LIMIT, move || location.read()).await.ok_or_else(|| {
            let cause = format!("Reading {} hangs", self.location.file.display());
            Problem::new(Reason::BadConfiguration, cause, "Check its file system.")
        })?;
        read.map_err(kept)
    }

    fn adopt(&mut self, files: Files) -> Result<(), Problem> {
        if files != self.files {
            self.fault = files.settings().map_err(kept).and_then(|new| self.replace(new)).err();
            self.files = files;
        }
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// A running agent cannot become another Node, and must not put that Node's labels on this one.
    fn replace(&mut self, mut new: Settings) -> Result<(), Problem> {
        (self.adjust)(&mut new);
        let old = &self.settings;
        let fixed = [
            ("node.name", old.node.name != new.node.name),
            ("node.mode", old.node.mode != new.node.mode),
            ("state_dir", old.state_dir != new.state_dir),
            ("kernel.log", old.kernel.log != new.kernel.log),
        ];
        if let Some((key, _)) = fixed.iter().find(|(_, changed)| *changed) {
            let cause = format!("{key} has changed, which a reload cannot apply");
            return Err(Problem::new(
                Reason::RestartNeeded,
                cause,
                "Restart the service, as with: systemctl restart hostlet",
            ));
        }
        self.settings = Arc::new(new);
        Ok(())
    }
}

fn kept(error: ConfigError) -> Problem {
    let problem = error.problem();
    Problem {
        remedy: format!("{} The last good configuration stays in force.", problem.remedy),
        ..problem
    }
}
