//! The folder in which a service keeps what must outlive it.

#![expect(clippy::disallowed_methods, reason = "its own methods are banned outside pools")]

use std::{
    env,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    config::open_file,
    model::{
        format::check_version,
        problem::{Problem, Reason},
    },
};

/// A write waits for the disk, which on a busy database host can take a while.
pub const WRITE_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// A packaged service's folder, unless this user could neither find nor create it.
    pub fn packaged_or_personal(packaged: &str) -> Self {
        let is_usable = nix::unistd::geteuid().is_root() || Path::new(packaged).exists();
        match Self::personal() {
            Some(personal) if !is_usable => personal,
            _ => Self::at(packaged),
        }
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
        // A killed agent may have just forked a command, which holds the lock until its exec.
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

    /// A JSON file of format `version` or an earlier one, unless it is missing or damaged.
    pub fn read<T: serde::de::DeserializeOwned>(
        &self,
        name: &str,
        version: u32,
    ) -> Result<Option<T>, Problem> {
        let Ok(json) = open_file(&self.file(name)).and_then(io::read_to_string) else {
            return Ok(None);
        };
        let json = json.into_bytes();
        check_version(&json, version, &self.file(name).display().to_string())?;
        Ok(serde_json::from_slice(&json).ok())
    }

    /// Overwrites a file in place, and does not wait for the disk. A crash may damage it.
    pub fn write_unsynced(&self, name: &str, contents: &[u8]) -> Result<(), Problem> {
        let write = || {
            self.create()?;
            let mut file = File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(self.file(name))?;
            file.write_all(contents)?;
            file.set_len(contents.len() as u64)
        };
        write().map_err(|error| self.problem(&error))
    }

    pub fn remove(&self, name: &str) -> Result<(), Problem> {
        match fs::remove_file(self.file(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.problem(&error)),
            _ => Ok(()),
        }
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
