//! The one SQLite file that holds all of a registry: its objects, its CA, tokens and revocations.
//!
//! The server is the only writer of objects. Commands open the same file for the rest, so they
//! work whether it runs or not.

use std::{
    collections::HashMap,
    fmt::Display,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, OpenFlags, OptionalExtension, ToSql, params, types::FromSql};

use crate::{
    model::{
        problem::{Problem, Reason},
        token::Token,
    },
    pki::{authority::Authority, issue::PrivateKey},
    runtime::state::StateDir,
};

pub const FILE: &str = "registry.db";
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
}

/// With no `json`, it is deleted.
pub struct Row {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub version: u64,
    pub json: Option<hyper::body::Bytes>,
}

fn problem(path: &Path, error: impl Display) -> Problem {
    let remedy = "Check that its disk has room, and that this user may write it. If it is \
                  damaged, restore a backup.";
    Problem::new(Reason::Database, format!("Cannot use {}: {error}", path.display()), remedy)
}

impl Database {
    /// Founds a registry if the folder has none. The caller holds the folder's lock.
    pub fn open_or_create(folder: &StateDir) -> Result<Self, Problem> {
        if !folder.file(FILE).exists() {
            let mut files = std::fs::read_dir(folder.path())
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path());
            if let Some(other) =
                files.find(|path| path.extension().is_some_and(|extension| extension == "db"))
            {
                let cause = format!("There is no {FILE}, and {} may be a backup", other.display());
                return Err(Problem::new(
                    Reason::Database,
                    cause,
                    format!("Rename it to {FILE}, or move it away to found a new registry."),
                ));
            }
            tracing::info!("Founding a registry, with a new CA, in {}.", folder.path().display());
            // SQLite gives its other files this one's mode.
            folder.write(FILE, b"")?;
        }
        let mut database = Self::connect(folder.file(FILE))?;
        if database.with(|c| {
            c.query_row("SELECT count(*) FROM sqlite_master", [], |row| row.get::<_, i64>(0))
        })? == 0
        {
            let key = PrivateKey::generate()?.pem();
            database.with(|connection| {
                let founding = connection.transaction()?;
                founding.execute_batch(SCHEMA)?;
                founding.execute(
                    "INSERT INTO settings VALUES ('ca_key', ?), ('founded', unixepoch())",
                    [key],
                )?;
                founding.pragma_update(None, "user_version", FORMAT_VERSION)?;
                founding.commit()
            })?;
        }
        database.check_format()?;
        database.with(|connection| connection.pragma_update(None, "journal_mode", "WAL"))?;
        Ok(database)
    }

    pub fn open(folder: &StateDir) -> Result<Self, Problem> {
        if !folder.file(FILE).try_exists().map_err(|error| folder.problem(&error))? {
            let remedy = "Start one with `hostlet registry serve`, or give the --state-dir that \
                          it runs with.";
            return Err(Problem::new(
                Reason::NoRegistry,
                format!("There is no registry in {}", folder.path().display()),
                remedy,
            ));
        }
        let mut database = Self::connect(folder.file(FILE))?;
        database.check_format().map(|()| database)
    }

    fn connect(path: PathBuf) -> Result<Self, Problem> {
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE);
        let mut database =
            Self { connection: connection.map_err(|error| problem(&path, error))?, path };
        database.with(|connection| {
            connection.busy_timeout(Duration::from_secs(10))?;
            connection.pragma_update(None, "synchronous", "FULL")
        })?;
        Ok(database)
    }

    fn check_format(&mut self) -> Result<(), Problem> {
        match self.with(|connection| {
            connection.pragma_query_value(None, "user_version", |row| row.get(0))
        })? {
            FORMAT_VERSION => Ok(()),
            other => {
                let cause = format!(
                    "{} has format {other}, and this hostlet reads format {FORMAT_VERSION}",
                    self.path.display()
                );
                Err(Problem::new(
                    Reason::Database,
                    cause,
                    "Run the hostlet that wrote it, or a later one.",
                ))
            }
        }
    }

    fn with<T>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Problem> {
        work(&mut self.connection).map_err(|error| problem(&self.path, error))
    }

    pub fn setting<T: FromSql>(&mut self, name: &str) -> Result<Option<T>, Problem> {
        self.with(|c| {
            c.query_row("SELECT value FROM settings WHERE name = ?", [name], |row| row.get(0))
                .optional()
        })
    }

    pub fn set(&mut self, name: &str, value: impl ToSql) -> Result<(), Problem> {
        self.with(|c| {
            c.execute("REPLACE INTO settings VALUES (?, ?)", params![name, value]).map(drop)
        })
    }

    pub fn authority(&mut self) -> Result<Authority, Problem> {
        let key = PrivateKey::from_pem(&self.setting::<String>("ca_key")?.unwrap_or_default())?;
        let founded =
            Timestamp::from_second(self.setting("founded")?.unwrap_or(0)).unwrap_or_default();
        Ok(Authority::new(key, founded.min(Timestamp::now()) - CLOCK_SLACK, Timestamp::now())?)
    }

    pub fn each_object(&mut self, mut visit: impl FnMut(Row)) -> Result<(), Problem> {
        self.with(|connection| {
            let mut query =
                connection.prepare("SELECT kind, namespace, name, version, json FROM objects")?;
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                let version = row.get::<_, i64>(3)?.cast_unsigned();
                let json = Some(row.get::<_, Vec<u8>>(4)?.into());
                visit(Row {
                    kind: row.get(0)?,
                    namespace: row.get(1)?,
                    name: row.get(2)?,
                    version,
                    json,
                });
            }
            Ok(())
        })
    }

    /// Returns when all of `rows`, and that `version` has been reached, are on the disk.
    pub fn commit(&mut self, rows: &[Row], version: u64) -> Result<(), Problem> {
        self.with(|connection| {
            let batch = connection.transaction()?;
            for Row { kind, namespace, name, version, json } in rows {
                match json.as_deref() {
                    Some(json) => batch
                        .prepare_cached(
                            "INSERT INTO objects VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO \
                             UPDATE SET version = ?4, json = ?5",
                        )?
                        .execute(params![kind, namespace, name, version.cast_signed(), json])?,
                    None => batch
                        .prepare_cached(
                            "DELETE FROM objects WHERE kind = ? AND namespace = ? AND name = ?",
                        )?
                        .execute([kind, namespace, name])?,
                };
            }
            batch
                .prepare_cached("REPLACE INTO settings VALUES ('version', ?)")?
                .execute([version.cast_signed()])?;
            batch.commit()
        })
    }

    pub fn add_token(&mut self, token: &Token, expires: Timestamp) -> Result<(), Problem> {
        self.with(|connection| {
            connection.execute("DELETE FROM tokens WHERE expires <= unixepoch()", [])?;
            connection
                .execute(
                    "INSERT INTO tokens VALUES (?, ?)",
                    params![token.expose(), expires.as_second()],
                )
                .map(drop)
        })
    }

    /// Those that have not expired.
    pub fn tokens(&mut self) -> Result<Vec<Token>, Problem> {
        let texts: Vec<String> = self.with(|connection| {
            connection
                .prepare_cached("SELECT token FROM tokens WHERE expires > unixepoch()")?
                .query_map([], |row| row.get(0))?
                .collect()
        })?;
        Ok(texts.iter().filter_map(|text| text.parse().ok()).collect())
    }

    /// Returns whether there was such a token.
    pub fn remove_token(&mut self, id: &str) -> Result<bool, Problem> {
        self.with(|c| {
            c.execute("DELETE FROM tokens WHERE substr(token, 1, 6) = ?", [id])
                .map(|count| count > 0)
        })
    }

    pub fn has_node(&mut self, name: &str) -> Result<bool, Problem> {
        self.with(|c| {
            c.prepare("SELECT 1 FROM objects WHERE kind = 'nodes' AND name = ?")?.exists([name])
        })
    }

    /// Voids every certificate issued to `user` so far.
    pub fn revoke(&mut self, user: &str) -> Result<(), Problem> {
        // A second ahead, for one that is issued before the server has read this.
        self.with(|c| {
            c.execute("REPLACE INTO revocations VALUES (?, unixepoch() + 1)", [user]).map(drop)
        })
    }

    /// For each user, the last second whose certificates are void.
    pub fn revocations(&mut self) -> Result<HashMap<String, i64>, Problem> {
        self.with(|c| {
            c.prepare_cached("SELECT user, until FROM revocations")?
                .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
                .collect()
        })
    }

    /// Writes a consistent copy, with mode 0600, whole or not at all.
    pub fn back_up(&mut self, to: &Path) -> Result<(), Problem> {
        let failed = |error: std::io::Error| {
            Problem::new(
                Reason::Backup,
                format!("Cannot write {}: {error}", to.display()),
                "Choose another file.",
            )
        };
        let to = std::path::absolute(to).map_err(failed)?;
        let draft = tempfile::NamedTempFile::new_in(to.parent().unwrap_or(&to)).map_err(failed)?;
        self.with(|connection| {
            connection.execute("VACUUM INTO ?", [draft.path().to_string_lossy()])
        })?;
        draft.as_file().sync_all().map_err(failed)?;
        draft.persist_noclobber(&to).map(drop).map_err(|error| failed(error.error))
    }
}
