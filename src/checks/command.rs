//! Runs an operator's command so that, whatever it does, it ends and leaves nothing behind.

use std::{path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    sync::{oneshot, watch},
    time::timeout,
};

use super::confine;
use crate::model::check::CommandLine;

/// Of each stream. The rest is read and dropped.
pub const MAX_OUTPUT: usize = 64 << 10;
/// Past this, a stream is closed, so that a command that prints without end costs no more CPU.
const MAX_DROPPED: u64 = 16 << 20;
/// How long output is awaited from a child that has left the command's process group.
const LINGER: Duration = Duration::from_millis(100);
/// What a command gets of hostlet's environment, which may hold a token or systemd's sockets.
const INHERITED: [&str; 7] = ["PATH", "TMPDIR", "HOME", "USER", "LOGNAME", "LANG", "TZ"];

#[derive(Debug)]
pub struct Ended {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn how(&self) -> String {
        self.code.map_or("a signal ended the command".into(), |code| {
            format!("the command exited with {code}")
        })
    }

    /// Its own words, if it has any.
    pub fn complaint(&self) -> String {
        [&self.stdout, &self.stderr]
            .into_iter()
            .find(|text| !text.trim().is_empty())
            .cloned()
            .unwrap_or_else(|| self.how())
    }
}

/// Runs one command at a time.
pub struct Runner {
    /// The files and folders that a command must not read.
    secrets: watch::Receiver<Arc<[PathBuf]>>,
    /// Has another holder while the last command has not been started or has not died.
    last: Arc<()>,
}

/// Kills its process group when it is dropped.
struct Running {
    child: Option<Child>,
    group: Option<Pid>,
    token: Arc<()>,
    runtime: tokio::runtime::Handle,
}

impl Running {
    fn kill_group(&mut self) {
        // It may be empty already.
        let _ = self.group.take().map(|group| killpg(group, Signal::SIGKILL));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill_group();
        if let Some(mut child) = self.child.take().filter(|child| child.id().is_some()) {
            let token = self.token.clone();
            let _ = child.start_kill();
            self.runtime.spawn(async move { (child.wait().await, token).0.ok() });
        }
    }
}

impl Runner {
    pub fn new(secrets: watch::Receiver<Arc<[PathBuf]>>) -> Self {
        Self { secrets, last: Arc::default() }
    }

    /// The error says why there is no exit to judge by.
    pub async fn run(&mut self, line: &CommandLine, limit: Duration) -> Result<Ended, String> {
        // A process that waits on a dead mount outlives SIGKILL, and more of them would not help.
        if Arc::strong_count(&self.last) > 1 {
            tokio::time::sleep(LINGER).await;
        }
        if Arc::strong_count(&self.last) > 1 {
            return Err("the command's last run cannot be killed".into());
        }
        let whole = async { finish(self.start(line).await?).await };
        match timeout(limit, Box::pin(whole)).await {
            Ok(ended) => {
                ended.map_err(|error| format!("cannot run {}: {error}", line.program.display()))
            }
            Err(_) => Err(format!("the command did not end in {limit:?}")),
        }
    }

    /// On a thread of its own, since that may block, and since confinement is for good.
    async fn start(&self, line: &CommandLine) -> std::io::Result<Running> {
        let mut command = Command::new(&line.program);
        let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.args(&line.arguments).env_clear().envs(inherited).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let secrets = self.secrets.borrow().clone();
        let token = self.last.clone();
        let runtime = tokio::runtime::Handle::current();
        let (sender, started) = oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            let _context = runtime.enter();
            let child = confine::hide(&secrets).and_then(|()| command.spawn());
            let _ = sender.send(child.map(|child| {
                let group = child.id().map(|id| Pid::from_raw(id.cast_signed()));
                Running { child: Some(child), group, token, runtime: runtime.clone() }
            }));
        })?;
        started.await.map_err(std::io::Error::other)?
    }
}

async fn finish(mut running: Running) -> std::io::Result<Ended> {
    let child = running.child.as_mut().ok_or(std::io::ErrorKind::NotFound)?;
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let pipes = (child.stdout.take(), child.stderr.take());
    let status = {
        let mut reading = std::pin::pin!(async {
            tokio::join!(keep(pipes.0, &mut stdout), keep(pipes.1, &mut stderr))
        });
        tokio::select! {
            _ = &mut reading => child.wait().await?,
            status = child.wait() => {
                running.kill_group();
                let _ = timeout(LINGER, reading).await;
                status?
            }
        }
    };
    let [stdout, stderr] =
        [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Ended { code: status.code(), stdout, stderr })
}

async fn keep(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) -> Option<u64> {
    let mut pipe = pipe?;
    (&mut pipe).take(MAX_OUTPUT as u64 + 1).read_to_end(kept).await.ok()?;
    tokio::io::copy(&mut pipe.take(MAX_DROPPED), &mut tokio::io::sink()).await.ok()
}
