//! Reads a service's configuration again, on request and on a timer. A file that is wrong never
//! displaces the configuration in force.

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::{
    signal::unix::Signal,
    sync::{mpsc, oneshot},
    time::sleep,
};
use tracing::info;

use super::{
    pool::{Pool, READ_DEADLINE},
    sink::Sink,
    timing::jittered,
};
use crate::{
    config::{ConfigError, Files, Location, ServiceConfig},
    model::problem::{Problem, Reason},
};

/// The timer may catch a file while it is being saved, so it trusts only one that stays this long.
const SETTLE: Duration = Duration::from_millis(250);
/// The largest configuration that the limits allow takes seconds to parse.
const PARSE_DEADLINE: Duration = Duration::from_secs(60);

type Parser<C> = Arc<dyn Fn(&Files) -> Result<C, ConfigError> + Send + Sync>;

/// Takes the outcome of a reload to whoever asked for it.
pub type ReloadReply = oneshot::Sender<Result<(), Problem>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    /// The timer, which found the files as they were.
    Resync,
    /// The timer, which found them changed.
    Edit,
    /// SIGHUP, or `hostlet reload`.
    Operator,
}

#[derive(Debug)]
pub struct ConfigUpdate<C> {
    /// The last good configuration.
    pub config: Arc<C>,
    /// Why that is not what the files hold now.
    pub problem: Option<Problem>,
    pub trigger: Trigger,
}

pub struct ConfigWatcher<C> {
    pub config: Arc<C>,
    location: Location,
    parse: Parser<C>,
    /// As last read.
    files: Files,
    /// What is wrong with `files`, if they are not the ones in force.
    problem: Option<Problem>,
    pool: Pool,
}

impl<C: ServiceConfig> ConfigWatcher<C> {
    /// `files` is what `location` holds now.
    pub fn new(
        location: Location,
        files: Files,
        parse: impl Fn(&Files) -> Result<C, ConfigError> + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let config = Arc::new(parse(&files)?);

        Ok(Self {
            config,
            location,
            parse: Arc::new(parse),
            files,
            problem: None,
            pool: Pool::new(2),
        })
    }

    /// The main file, unless it is the default one and absent.
    pub fn file(&self) -> Option<PathBuf> {
        if self.location.required { std::path::absolute(&self.location.file).ok() } else { None }
    }

    /// Sends an update after each read, with the reply that is owed for it. Never returns.
    pub async fn run(
        mut self,
        mut hangups: Signal,
        mut requests: mpsc::Receiver<ReloadReply>,
        updates: Sink<(ConfigUpdate<C>, Option<ReloadReply>)>,
    ) {
        loop {
            let (asked, reply) = tokio::select! {
                () = sleep(jittered(self.config.resync(), 0.95..1.05)) => (false, None),
                _ = hangups.recv() => (true, None),
                Some(reply) = requests.recv() => (true, Some(reply)),
            };
            updates.send((self.reload(asked).await, reply));
        }
    }

    async fn reload(&mut self, asked: bool) -> ConfigUpdate<C> {
        // While a read hangs, the spare thread is kept for an operator who has mended the cause.
        let mut read =
            if asked || !self.pool.is_in_use() { self.read().await } else { Err(self.hangs()) };
        if !asked && !self.pool.is_in_use() && read.as_ref() != Ok(&self.files) {
            sleep(SETTLE).await;
            if self.read().await != read {
                read = Ok(self.files.clone());
            }
        }
        let changed = read.as_ref().is_ok_and(|files| *files != self.files);
        let problem = match read {
            Ok(files) if changed => {
                self.problem = self.adopt(files).await.err();
                self.problem.clone()
            }
            Ok(_) => self.problem.clone(),
            Err(problem) => Some(problem),
        };
        let file = self.location.file.display();
        if problem.is_none() && changed {
            info!("Reloaded {file}.");
        } else if problem.is_none() && asked {
            info!("{file} has not changed.");
        }
        let trigger = match (asked, changed) {
            (true, _) => Trigger::Operator,
            (false, true) => Trigger::Edit,
            (false, false) => Trigger::Resync,
        };
        ConfigUpdate { config: self.config.clone(), problem, trigger }
    }

    async fn read(&self) -> Result<Files, Problem> {
        let location = self.location.clone();
        #[expect(clippy::disallowed_methods, reason = "runs in the watcher's pool")]
        let read = self.pool.run(READ_DEADLINE, move || location.read()).await;
        read.map_err(|_| self.hangs())?.map_err(kept_the_last)
    }

    async fn adopt(&mut self, files: Files) -> Result<(), Problem> {
        self.files = files.clone();
        let parse = self.parse.clone();
        let parsed = self.pool.run(PARSE_DEADLINE, move || parse(&files)).await;
        let new = parsed.map_err(|_| self.hangs())?.map_err(kept_the_last)?;
        if let Some(key) = self.config.key_needing_restart(&new) {
            let cause = format!("{key} has changed, which a reload cannot apply");
            let remedy = "Restart the service, as with: systemctl restart hostlet";
            return Err(Problem::new(Reason::RestartNeeded, cause, remedy));
        }
        self.config = Arc::new(new);
        Ok(())
    }

    fn hangs(&self) -> Problem {
        let cause = format!("Reading {} hangs", self.location.file.display());
        Problem::new(Reason::BadConfiguration, cause, "Check its file system.")
    }
}

fn kept_the_last(error: ConfigError) -> Problem {
    let problem = error.problem();
    Problem {
        remedy: format!("{} The last good configuration stays in force.", problem.remedy),
        ..problem
    }
}
