//! The folder in which a service keeps what must outlive it.

use std::{
    env,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, fchown},
    path::{Path, PathBuf},
    time::Duration,
};

use crate::model::problem::{Problem, Reason};

const SYSTEM_DIR: &str = "/var/lib/hostlet";

#[derive(Debug, Clone, PartialEq)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// The packaged service's folder, unless this user could neither find nor create it.
    pub fn usual() -> Self {
        let system = nix::unistd::geteuid().is_root() || Path::new(SYSTEM_DIR).exists();
        Self::personal().filter(|_| !system).unwrap_or_else(|| Self::at(SYSTEM_DIR))
    }

    /// This user's own folder, by the XDG rules.
    pub fn personal() -> Option<Self> {
        let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|p| p.is_absolute());
        let home = chosen.or_else(|| Some(env::home_dir()?.join(".local/state")))?;
        Some(Self(home.join("hostlet")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)
    }

    /// Creates the folder, and keeps other processes out of it until the result is dropped.
    pub fn lock(&self) -> Result<File, Problem> {
        // A child that a killed agent had just forked holds the lock until it has started its
        // program.
        for _ in 0..25 {
            match self.try_lock() {
                Err(problem) if problem.reason == Reason::AlreadyRunning => {
                    std::thread::sleep(Duration::from_millis(20))
                }
                result => return result,
            }
        }
        self.try_lock()
    }

    pub fn try_lock(&self) -> Result<File, Problem> {
        let folder = self
            .create()
            .and_then(|()| File::open(&self.0))
            .map_err(|error| self.problem(&error))?;
        match folder.try_lock() {
            Ok(()) => Ok(folder),
            Err(TryLockError::Error(error)) => Err(self.problem(&error)),
            Err(TryLockError::WouldBlock) => Err(Problem::new(
                Reason::AlreadyRunning,
                format!("Another hostlet is running with the state folder {}", self.0.display()),
                "Stop it, or give this one its own --state-dir.",
            )),
        }
    }

    /// Replaces a file whole or not at all, with mode 0600. It belongs to the folder's owner, so
    /// that the service can read what a command wrote under sudo.
    pub fn write(&self, name: &str, contents: &[u8]) -> Result<(), Problem> {
        let write = || {
            self.create()?;
            let mut draft = tempfile::Builder::new().prefix(".draft").tempfile_in(&self.0)?;
            if nix::unistd::geteuid().is_root() {
                let owner = fs::metadata(&self.0)?;
                fchown(draft.as_file(), Some(owner.uid()), Some(owner.gid()))?;
            }
            draft.write_all(contents)?;
            draft.as_file().sync_all()?;
            draft.persist(self.file(name))?;
            File::open(&self.0)?.sync_all()
        };
        write().map_err(|error| self.problem(&error))
    }

    /// A JSON file, unless it is missing or damaged.
    pub fn read<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.file(name)).ok()?).ok()
    }

    pub fn remove(&self, name: &str) -> Result<(), Problem> {
        match fs::remove_file(self.file(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.problem(&error)),
            _ => Ok(()),
        }
    }

    /// Runs `work` on another thread, since a write waits for the disk and a heartbeat must not.
    pub async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let state = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&state)).await;
        done.map_err(|error| self.problem(&error.into()))?
    }

    pub fn problem(&self, error: &io::Error) -> Problem {
        let remedy = match error.kind() {
            io::ErrorKind::PermissionDenied => "Use sudo, or choose another with --state-dir.",
            io::ErrorKind::StorageFull => "Free some space there.",
            _ => "Check the folder, or choose another with --state-dir.",
        };
        let cause = format!("Cannot use the state folder {}: {error}", self.0.display());
        Problem::new(Reason::StateFolder, cause, remedy)
    }
}
