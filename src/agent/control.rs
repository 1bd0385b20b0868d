//! The socket in the state folder through which commands reach the running agent.
//!
//! A request is one byte, and the answer is JSON up to the end of the stream.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::PathBuf,
    time::Duration,
};

use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
};

use super::report::{About, Report};
use crate::{
    model::problem::Problem,
    runtime::{state::StateDir, task::Task, vitals::Monitor},
};

const SOCKET: &str = "agent.sock";
const STATUS: u8 = b's';
const RELOAD: u8 = b'r';
const PATIENCE: Duration = Duration::from_secs(30);

/// Asks for a reload, and takes its outcome.
pub(super) type Reload = oneshot::Sender<Result<(), Problem>>;

/// A socket's path may have only 107 bytes, so it is reached through its open folder.
fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into()
}

pub fn status(state: &StateDir) -> io::Result<Report> {
    ask(state, STATUS)
}

pub fn reload(state: &StateDir) -> io::Result<Result<(), Problem>> {
    ask(state, RELOAD)
}

fn ask<T: DeserializeOwned>(state: &StateDir, request: u8) -> io::Result<T> {
    let mut stream =
        std::os::unix::net::UnixStream::connect(socket_in(&File::open(state.path())?))?;
    stream.set_read_timeout(Some(if request == STATUS { PATIENCE / 10 } else { PATIENCE }))?;
    stream.write_all(&[request])?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    Ok(serde_json::from_slice(&answer)?)
}

/// Holds the state folder's lock, and answers on its socket.
pub(super) struct Control {
    state: StateDir,
    folder: File,
    desk: Desk,
    listening: Option<Task>,
}

#[derive(Clone)]
struct Desk {
    monitor: Monitor,
    about: watch::Receiver<About>,
    reloads: mpsc::Sender<Reload>,
}

impl Control {
    pub fn open(
        state: &StateDir,
        monitor: &Monitor,
        about: watch::Receiver<About>,
        reloads: mpsc::Sender<Reload>,
    ) -> Result<Self, Problem> {
        let desk = Desk { monitor: monitor.clone(), about, reloads };
        Ok(Self { folder: state.lock()?, state: state.clone(), desk, listening: None })
    }

    /// Listens if it is not listening, as at start or after the folder was wiped.
    pub fn restore(&mut self) {
        if self.listening.is_some() && self.state.file(SOCKET).exists() {
            return;
        }
        // This fails while the folder is still the one that we have locked.
        if let Ok(new_folder) = self.state.try_lock() {
            self.folder = new_folder;
        }
        let socket = socket_in(&self.folder);
        let _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).and_then(|listener| {
            fs::set_permissions(&socket, fs::Permissions::from_mode(0o600)).map(|()| listener)
        });
        let listener =
            self.desk.monitor.board.check("socket", listener.map_err(|e| self.state.problem(&e)));
        self.listening = listener.map(|listener| Task::spawn(self.desk.clone().attend(listener)));
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _ = fs::remove_file(socket_in(&self.folder));
    }
}

impl Desk {
    async fn attend(self, listener: UnixListener) {
        let mut callers = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = callers.join_next() => {}
                accepted = listener.accept(), if callers.len() < 16 => match accepted {
                    Ok((stream, _)) => {
                        callers.spawn(tokio::time::timeout(PATIENCE, self.clone().answer(stream)));
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }

    async fn answer(self, mut stream: UnixStream) -> Option<()> {
        let answer = match stream.read_u8().await.ok()? {
            STATUS => json!(Report::now(&self.monitor, self.about.borrow().clone())),
            RELOAD => {
                let (asker, outcome) = oneshot::channel();
                self.reloads.send(asker).await.ok()?;
                json!(outcome.await.ok()?)
            }
            _ => return None,
        };
        stream.write_all(answer.to_string().as_bytes()).await.ok()
    }
}
