//! Runs an operator's command so that, whatever it does, it ends and leaves nothing behind.

use std::{
    io,
    path::PathBuf,
    process::Stdio,
    sync::{Arc, LazyLock},
    time::Duration,
};

use nix::{
    sys::{
        resource::{Resource, getrlimit},
        signal::{Signal, killpg},
    },
    unistd::{Gid, Pid, Uid},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::timeout,
};

use super::confine;
use crate::{
    model::check::{CommandLine, Outcome},
    runtime::pool::Pool,
};

/// Of each stream. The rest is read and dropped.
pub const MAX_OUTPUT: usize = 64 << 10;
/// Past this, a stream is closed, so that a command that prints without end costs no more CPU.
const MAX_DROPPED: u64 = 16 << 20;
/// How long output is awaited from a child that has left the command's process group.
const LINGER: Duration = Duration::from_millis(100);
/// How long the last run of a command is given to die of SIGKILL.
const KILL_DEADLINE: Duration = Duration::from_secs(1);
/// What a command gets of hostlet's environment, which may hold a token or systemd's sockets.
const INHERITED: [&str; 7] = ["PATH", "TMPDIR", "HOME", "USER", "LOGNAME", "LANG", "TZ"];

/// The descriptors of a running command: its two pipes and its pidfd.
const RUNNING_DESCRIPTORS: u32 = 3;
/// Those that it also needs while it starts: the pipes' other ends, /dev/null and Landlock's rules.
const STARTING_DESCRIPTORS: u32 = 6;

/// The descriptors that commands may use. Only a low limit makes one command wait for another.
static DESCRIPTORS: LazyLock<Semaphore> = LazyLock::new(|| {
    /// For the endpoint's connections and the network checks.
    const RESERVED: u64 = 576;
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    Semaphore::new(limit.saturating_sub(RESERVED).clamp(36, 4096) as usize)
});

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Why there is no exit to judge a command by.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("cannot run {0}: {1}")]
    CannotRun(PathBuf, io::Error),
    #[error("the command did not end in {0:?}")]
    TimedOut(Duration),
    /// A process that waits on a dead mount outlives SIGKILL, and more of them would not help.
    #[error("the command's last run cannot be killed")]
    Unkillable,
    #[error("too many commands are running for the limit on open files")]
    TooManyRunning,
}

/// A hang is a failure, as for Kubernetes' probes. A command that did not run has judged nothing.
impl From<RunError> for Outcome {
    fn from(error: RunError) -> Self {
        match error {
            RunError::CannotRun(..) | RunError::TooManyRunning => Self::Unknown(error.to_string()),
            RunError::TimedOut(_) | RunError::Unkillable => Self::Fail(error.to_string()),
        }
    }
}

impl Output {
    pub fn exit_description(&self) -> String {
        match self.code {
            Some(code) => format!("the command exited with {code}"),
            None => "a signal ended the command".into(),
        }
    }

    /// What it printed, or else how it ended.
    pub fn message(&self) -> String {
        let printed = [&self.stdout, &self.stderr].into_iter().find(|text| !text.trim().is_empty());
        printed.cloned().unwrap_or_else(|| self.exit_description())
    }
}

/// What all of a process's commands run under.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sandbox {
    /// The files and folders that a command must not read.
    pub secrets: Arc<[PathBuf]>,
    /// With none, it is this process's own.
    pub user: Option<(Uid, Gid)>,
}

/// Runs one command at a time.
pub struct Runner {
    sandbox: watch::Receiver<Sandbox>,
    /// Its one permit is held from when a run starts until its process has died.
    idle: Arc<Semaphore>,
    /// An exec blocks if the program is on a dead mount.
    pool: Pool,
}

/// Kills its process group when it is dropped.
struct Process {
    child: Option<(Child, OwnedSemaphorePermit)>,
    group: Option<Pid>,
    runtime: Handle,
}

impl Process {
    fn kill_group(&mut self) {
        if let Some(group) = self.group.take() {
            // It may be empty already.
            let _ = killpg(group, Signal::SIGKILL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill_group();
        if let Some((mut child, permit)) = self.child.take()
            && child.id().is_some()
        {
            let _ = child.start_kill();
            self.runtime.spawn(async move {
                let _ = child.wait().await;
                drop(permit);
            });
        }
    }
}

impl Runner {
    pub fn new(sandbox: watch::Receiver<Sandbox>) -> Self {
        Self { sandbox, idle: Arc::new(Semaphore::new(1)), pool: Pool::new(1) }
    }

    pub async fn run(&mut self, line: &CommandLine, limit: Duration) -> Result<Output, RunError> {
        let Ok(Ok(permit)) = timeout(KILL_DEADLINE, self.idle.clone().acquire_owned()).await else {
            return Err(RunError::Unkillable);
        };
        let needed = DESCRIPTORS.acquire_many(RUNNING_DESCRIPTORS + STARTING_DESCRIPTORS);
        let Ok(Ok(mut descriptors)) = timeout(limit, needed).await else {
            return Err(RunError::TooManyRunning);
        };
        let sandbox = self.sandbox.borrow().clone();
        let command = command(line, &sandbox);
        let runtime = Handle::current();
        let whole = async {
            let start = move || spawn(command, &sandbox.secrets, permit, runtime);
            let process = self.pool.run_on_new_thread(start).await??;
            drop(descriptors.split(STARTING_DESCRIPTORS as usize));
            wait_for(process).await
        };
        match timeout(limit, Box::pin(whole)).await {
            Ok(output) => output.map_err(|error| RunError::CannotRun(line.program.clone(), error)),
            Err(_) => Err(RunError::TimedOut(limit)),
        }
    }
}

fn command(line: &CommandLine, sandbox: &Sandbox) -> Command {
    let mut command = Command::new(&line.program);
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.args(&line.arguments).env_clear().envs(inherited).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if let Some((user, group)) = sandbox.user {
        command.uid(user.as_raw()).gid(group.as_raw());
    }
    command
}

/// Landlock confines the calling thread for good, so this needs one that ends with it.
#[expect(clippy::disallowed_methods, reason = "runs in its runner's pool")]
fn spawn(
    mut command: Command,
    secrets: &[PathBuf],
    permit: OwnedSemaphorePermit,
    runtime: Handle,
) -> io::Result<Process> {
    confine::hide(secrets)?;
    let child = {
        let _context = runtime.enter();
        command.spawn()?
    };
    let group = child.id().map(|id| Pid::from_raw(id.cast_signed()));
    Ok(Process { child: Some((child, permit)), group, runtime })
}

async fn wait_for(mut process: Process) -> io::Result<Output> {
    let (child, _) = process.child.as_mut().ok_or(io::ErrorKind::NotFound)?;
    let stdout_pipe = child.stdout.take();
    let stderr_pipe = child.stderr.take();
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let status = {
        let mut reading = std::pin::pin!(async {
            tokio::join!(
                read_capped(stdout_pipe, &mut stdout),
                read_capped(stderr_pipe, &mut stderr)
            )
        });
        tokio::select! {
            _ = &mut reading => child.wait().await?,
            status = child.wait() => {
                process.kill_group();
                let _ = timeout(LINGER, reading).await;
                status?
            }
        }
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Output { code: status.code(), stdout: text(&stdout), stderr: text(&stderr) })
}

async fn read_capped(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) -> Option<u64> {
    let mut pipe = pipe?;
    (&mut pipe).take(MAX_OUTPUT as u64 + 1).read_to_end(kept).await.ok()?;
    tokio::io::copy(&mut pipe.take(MAX_DROPPED), &mut tokio::io::sink()).await.ok()
}
