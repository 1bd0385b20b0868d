//! The one SQLite file that holds all of a registry: its objects, its CA, tokens and revocations.
//!
//! The server is the only writer of objects. Commands open the same file for the rest, so they
//! work whether it runs or not. Every method blocks.

#![expect(clippy::disallowed_methods, reason = "a database is used only in pools and by commands")]

mod credentials;
mod objects;
mod reserve;
mod row;

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, params, types::FromSql};

use self::reserve::Reserve;
pub use self::row::Row;
use crate::{
    model::problem::{Problem, Reason},
    pki::{authority::Authority, issue::PrivateKey},
    runtime::state::StateDir,
};

pub const FILE: &str = "registry.db";
/// A new database has this name until it is whole, so that an empty [`FILE`] is always damage.
const DRAFT: &str = ".founding";
/// The registry's own certificates start this early, so that a host whose clock is behind accepts
/// them.
pub const CLOCK_SLACK: SignedDuration = SignedDuration::from_hours(30 * 24);
const FORMAT_VERSION: i64 = 1;
const SCHEMA: &str = "
    CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL);
    CREATE TABLE objects (
        kind TEXT, namespace TEXT, name TEXT, version INTEGER NOT NULL, json BLOB NOT NULL,
        PRIMARY KEY (kind, namespace, name));
    CREATE TABLE tokens (token TEXT PRIMARY KEY, expires INTEGER NOT NULL);
    CREATE TABLE revocations (user TEXT PRIMARY KEY, until INTEGER NOT NULL);";

pub struct Database {
    connection: Connection,
    path: PathBuf,
    reserve: Reserve,
}

fn unusable(path: &Path, error: impl Display) -> Problem {
    let remedy = "Check that its disk has room, and that this user may write it. If it is \
                  damaged, restore a backup.";
    Problem::new(Reason::Database, format!("Cannot use {}: {error}", path.display()), remedy)
}

fn damaged(path: &Path, how: impl Display) -> Problem {
    let folder = path.parent().unwrap_or(path).display();
    let remedy = format!(
        "To restore a backup, empty {folder} and copy the backup there as {FILE}. With the folder \
         left empty, a new registry is founded, and every host must join again."
    );
    Problem::new(Reason::Database, format!("{} is damaged: {how}", path.display()), remedy)
}

fn explain(path: &Path, error: rusqlite::Error) -> Problem {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => damaged(path, error),
        _ => unusable(path, error),
    }
}

/// Fails if the folder shows that it has had a registry, or was meant to get a backup.
fn check_unused(folder: &StateDir) -> Result<(), Problem> {
    let files: Vec<PathBuf> = std::fs::read_dir(folder.path())
        .map_err(|error| folder.problem(&error))?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    let with_extension = |wanted: &[&str]| {
        files.iter().find(|path| wanted.iter().any(|end| path.extension() == Some(end.as_ref())))
    };
    if let Some(other) = with_extension(&["db"]) {
        return Err(Problem::new(
            Reason::Database,
            format!("There is no {FILE}, and {} may be a backup", other.display()),
            format!("Rename it to {FILE}, or move it away to found a new registry."),
        ));
    }
    if let Some(trace) = with_extension(&["db-wal", "kubeconfig"]) {
        let how = format!("it is missing, though {} is there", trace.display());
        return Err(damaged(&folder.file(FILE), how));
    }
    Ok(())
}

impl Database {
    /// Founds a registry if the folder has none. The caller holds the folder's lock.
    pub fn open_or_create(folder: &StateDir) -> Result<Self, Problem> {
        if !folder.file(FILE).try_exists().map_err(|error| folder.problem(&error))? {
            check_unused(folder)?;
            Self::found(folder)?;
        }
        let mut database = Self::open(folder)?;
        database.check_integrity()?;
        database
            .with_reserve(|connection| connection.pragma_update(None, "journal_mode", "WAL"))?;
        Ok(database)
    }

    fn found(folder: &StateDir) -> Result<(), Problem> {
        tracing::info!("Founding a registry, with a new CA, in {}.", folder.path().display());
        // SQLite gives its other files this one's mode.
        folder.write(DRAFT, b"")?;
        let key = PrivateKey::generate()?.pem();
        Self::connect(folder.file(DRAFT), Reserve::of(folder))?.with(|connection| {
            let founding = connection.transaction()?;
            founding.execute_batch(SCHEMA)?;
            founding.execute(
                "INSERT INTO settings VALUES ('ca_key', ?), ('founded', unixepoch())",
                [key],
            )?;
            founding.pragma_update(None, "user_version", FORMAT_VERSION)?;
            founding.commit()
        })?;
        std::fs::rename(folder.file(DRAFT), folder.file(FILE))
            .and_then(|()| std::fs::File::open(folder.path())?.sync_all())
            .map_err(|error| folder.problem(&error))
    }

    pub fn open(folder: &StateDir) -> Result<Self, Problem> {
        let path = folder.file(FILE);
        match path.metadata() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Err(Problem::new(
                    Reason::NoRegistry,
                    format!("There is no registry in {}", folder.path().display()),
                    "Start one with `hostlet registry serve`, or give the --state-dir that it \
                     runs with.",
                ));
            }
            Err(error) => return Err(folder.problem(&error)),
            // SQLite would take it for a new database, and delete the log beside it.
            Ok(metadata) if metadata.len() == 0 => return Err(damaged(&path, "it is empty")),
            Ok(_) => {}
        }
        let mut database = Self::connect(path, Reserve::of(folder))?;
        database.check_format()?;
        Ok(database)
    }

    fn connect(path: PathBuf, reserve: Reserve) -> Result<Self, Problem> {
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)
            .map_err(|error| explain(&path, error))?;
        let mut database = Self { connection, path, reserve };
        // Even the first read takes room, for the index of the log.
        database.with_reserve(|connection| {
            connection.busy_timeout(Duration::from_secs(10))?;
            connection.pragma_update(None, "synchronous", "FULL")?;
            connection.prepare("SELECT 1 FROM sqlite_master")?.exists([])
        })?;
        Ok(database)
    }

    fn pragma<T: FromSql>(&mut self, name: &str) -> Result<T, Problem> {
        self.with(|connection| connection.pragma_query_value(None, name, |row| row.get(0)))
    }

    fn check_format(&mut self) -> Result<(), Problem> {
        match self.pragma("user_version")? {
            FORMAT_VERSION => Ok(()),
            ..=0 => Err(damaged(&self.path, "it holds no registry")),
            other => {
                let cause = format!(
                    "{} has format {other}, and this hostlet reads format {FORMAT_VERSION}",
                    self.path.display()
                );
                let remedy = "Run the hostlet that wrote it, or a later one.";
                Err(Problem::new(Reason::Database, cause, remedy))
            }
        }
    }

    /// Checks all but the content of the objects.
    fn check_integrity(&mut self) -> Result<(), Problem> {
        let verdict: String = self.pragma("integrity_check")?;
        if verdict != "ok" {
            return Err(damaged(&self.path, crate::model::text::one_line(&verdict, 200)));
        }
        self.revocations()?;
        self.authority().map(drop)
    }

    /// Changes whenever another connection has written.
    pub fn data_version(&mut self) -> Result<i64, Problem> {
        self.pragma("data_version")
    }

    fn with<T>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Problem> {
        work(&mut self.connection).map_err(|error| explain(&self.path, error))
    }

    /// For work that must succeed on a full disk.
    fn with_reserve<T>(
        &mut self,
        work: impl Fn(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Problem> {
        let lacks_room = |error: &rusqlite::Error| {
            let code = error.sqlite_error_code();
            matches!(code, Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
        };
        for _ in 0..reserve::STEPS {
            match work(&mut self.connection) {
                Err(error) if lacks_room(&error) && self.reserve.release().is_ok() => {}
                result => return result.map_err(|error| explain(&self.path, error)),
            }
        }
        self.with(work)
    }

    pub fn setting<T: FromSql>(&mut self, name: &str) -> Result<Option<T>, Problem> {
        self.with(|connection| {
            let query = "SELECT value FROM settings WHERE name = ?";
            connection.query_row(query, [name], |row| row.get(0)).optional()
        })
    }

    /// Writes nothing if the setting has that value already.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Problem> {
        if self.setting::<String>(name)?.as_deref() == Some(value) {
            return Ok(());
        }
        self.with(|connection| {
            connection
                .execute("REPLACE INTO settings VALUES (?, ?)", params![name, value])
                .map(drop)
        })
    }

    pub fn authority(&mut self) -> Result<Authority, Problem> {
        let pem = self.setting::<String>("ca_key")?.unwrap_or_default();
        let key = PrivateKey::from_pem(&pem)
            .map_err(|_| damaged(&self.path, "the CA's key cannot be read"))?;
        let founded = self.setting("founded")?.unwrap_or(0);
        let founded = Timestamp::from_second(founded).unwrap_or_default();
        let now = Timestamp::now();
        Ok(Authority::new(key, founded.min(now) - CLOCK_SLACK, now)?)
    }
}
