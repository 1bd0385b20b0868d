//! The socket in the state folder through which commands reach the running agent.
//!
//! A request is one byte, and the answer is JSON up to the end of the stream.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{fd::AsRawFd, unix::fs::PermissionsExt, unix::net},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
};

use super::registration::StoredRegistration;
use crate::{
    model::{
        problem::Problem,
        status::{AgentStatus, StatusReport},
    },
    runtime::{
        config_watcher::ReloadReply,
        pool::Pool,
        problems::ProblemSlot,
        state::{StateDir, WRITE_DEADLINE},
        task::Task,
    },
};

pub(super) const SOCKET: &str = "agent.sock";
const STATUS: u8 = b's';
const RELOAD: u8 = b'r';
const STATUS_DEADLINE: Duration = Duration::from_secs(3);
const RELOAD_DEADLINE: Duration = Duration::from_secs(30);
const MAX_CALLERS: usize = 16;

/// A socket's path may have only 107 bytes, so it is reached through its open folder.
fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into()
}

pub fn status(state: &StateDir) -> io::Result<StatusReport> {
    ask(state, STATUS, STATUS_DEADLINE)
}

pub fn reload(state: &StateDir) -> io::Result<Result<(), Problem>> {
    ask(state, RELOAD, RELOAD_DEADLINE)
}

#[expect(clippy::disallowed_methods, reason = "only commands ask")]
fn ask<T: DeserializeOwned>(state: &StateDir, request: u8, deadline: Duration) -> io::Result<T> {
    let mut stream = net::UnixStream::connect(socket_in(&File::open(state.path())?))?;
    stream.set_read_timeout(Some(deadline))?;
    stream.write_all(&[request])?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    Ok(serde_json::from_slice(&answer)?)
}

/// The state folder's lock, and the socket in it. A socket that is left behind refuses callers.
pub(super) struct ControlSocket {
    folder: Arc<File>,
    listener: net::UnixListener,
}

#[expect(
    clippy::disallowed_methods,
    reason = "runs before the agent starts, or in the folder's pool"
)]
impl ControlSocket {
    pub fn open(state: &StateDir) -> Result<Self, Problem> {
        Self::bind(state, Arc::new(state.lock()?))
    }

    /// A new socket, if the old one has gone, as when the folder was wiped.
    fn reopen(state: &StateDir, locked: Arc<File>) -> Result<Option<Self>, Problem> {
        if state.file(SOCKET).exists() {
            return Ok(None);
        }
        // The lock fails while the folder is still the one that we have locked.
        Self::bind(state, state.try_lock().map_or(locked, Arc::new)).map(Some)
    }

    fn bind(state: &StateDir, folder: Arc<File>) -> Result<Self, Problem> {
        let socket = socket_in(&folder);
        let _ = fs::remove_file(&socket);
        let bind = || {
            let listener = net::UnixListener::bind(&socket)?;
            fs::set_permissions(&socket, fs::Permissions::from_mode(0o600))?;
            listener.set_nonblocking(true)?;
            Ok(listener)
        };
        Ok(Self { listener: bind().map_err(|error| state.problem(&error))?, folder })
    }

    /// Answers callers. On each change of `registration`, it also stores that and puts back what
    /// is missing from the folder.
    pub async fn serve(
        self,
        state: StateDir,
        handler: ControlHandler,
        mut registration: watch::Receiver<Option<StoredRegistration>>,
        problem: ProblemSlot,
    ) {
        let pool = Pool::new(1);
        let mut folder = self.folder;
        let mut _listening = Task::spawn(handler.clone().accept(self.listener));
        while registration.changed().await.is_ok() {
            let registration = registration.borrow_and_update().clone();
            let locked = folder.clone();
            let path = state.clone();
            let repair = move || {
                let reopened = Self::reopen(&path, locked)?;
                Ok((
                    reopened,
                    registration.map_or(Ok(()), |registration| registration.store(&path)),
                ))
            };
            let repaired = pool.run(WRITE_DEADLINE, repair).await;
            match repaired.unwrap_or_else(|stalled| Err(state.problem(&stalled.into()))) {
                Ok((reopened, stored)) => {
                    problem.record_result(stored);
                    if let Some(socket) = reopened {
                        folder = socket.folder;
                        _listening = Task::spawn(handler.clone().accept(socket.listener));
                    }
                }
                Err(failure) => problem.raise(failure),
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct ControlHandler {
    pub status: watch::Receiver<AgentStatus>,
    pub reloads: mpsc::Sender<ReloadReply>,
}

impl ControlHandler {
    async fn accept(self, listener: net::UnixListener) {
        let Ok(listener) = UnixListener::from_std(listener) else { return };
        let mut callers = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = callers.join_next() => {}
                accepted = listener.accept(), if callers.len() < MAX_CALLERS => match accepted {
                    Ok((stream, _)) => {
                        callers.spawn(tokio::time::timeout(RELOAD_DEADLINE, self.clone().answer(stream)));
                    }
                    // Probably out of descriptors, which only time can cure.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }

    async fn answer(self, mut stream: UnixStream) -> Option<()> {
        let answer = match stream.read_u8().await.ok()? {
            STATUS => json!(self.status.borrow().report(Instant::now())),
            RELOAD => {
                let (reply, outcome) = oneshot::channel();
                self.reloads.send(reply).await.ok()?;
                json!(outcome.await.ok()?)
            }
            _ => return None,
        };
        stream.write_all(answer.to_string().as_bytes()).await.ok()
    }
}
