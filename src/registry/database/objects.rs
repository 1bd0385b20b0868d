//! The table of objects, and backups.

use std::path::Path;

use hyper::body::Bytes;
use rusqlite::{params, types::ValueRef};

use super::{Database, row::Row};
use crate::model::problem::{Problem, Reason};

/// A damaged column may have any type, and then reads as empty.
fn bytes(value: ValueRef<'_>) -> &[u8] {
    value.as_bytes().unwrap_or_default()
}

impl Database {
    /// Returns the ids of the rows that `is_sound` says no to.
    pub fn each_object(
        &mut self,
        mut is_sound: impl FnMut(Row) -> bool,
    ) -> Result<Vec<i64>, Problem> {
        self.with(|connection| {
            let mut query = connection
                .prepare("SELECT kind, namespace, name, version, json, rowid FROM objects")?;
            let mut rows = query.query([])?;
            let mut damaged = Vec::new();
            while let Some(row) = rows.next()? {
                let text = |column| {
                    row.get_ref(column).map(|value| String::from_utf8_lossy(bytes(value)).into())
                };
                let object = Row {
                    kind: text(0)?,
                    namespace: text(1)?,
                    name: text(2)?,
                    version: row.get::<_, i64>(3).unwrap_or(0).cast_unsigned(),
                    json: Some(Bytes::copy_from_slice(bytes(row.get_ref(4)?))),
                };
                if !is_sound(object) {
                    damaged.push(row.get(5)?);
                }
            }
            Ok(damaged)
        })
    }

    /// Returns when all of `rows`, and that `version` has been reached, are on the disk.
    pub fn commit(&mut self, rows: &[Row], version: u64) -> Result<(), Problem> {
        const SAVE: &str = "INSERT INTO objects VALUES (?1, ?2, ?3, ?4, ?5) \
                            ON CONFLICT DO UPDATE SET version = ?4, json = ?5";
        const DELETE: &str = "DELETE FROM objects WHERE kind = ? AND namespace = ? AND name = ?";
        self.reserve.fill().map_err(|error| match error.kind() {
            std::io::ErrorKind::StorageFull => super::unusable(&self.path, "its disk is full"),
            _ => super::unusable(&self.path, error),
        })?;
        self.with(|connection| {
            let batch = connection.transaction()?;
            for Row { kind, namespace, name, version, json } in rows {
                if let Some(json) = json.as_deref() {
                    let values = params![kind, namespace, name, version.cast_signed(), json];
                    batch.prepare_cached(SAVE)?.execute(values)?;
                } else {
                    batch.prepare_cached(DELETE)?.execute([kind, namespace, name])?;
                }
            }
            batch
                .prepare_cached("REPLACE INTO settings VALUES ('version', ?)")?
                .execute([version.cast_signed()])?;
            batch.commit()
        })
    }

    pub fn has_node(&mut self, name: &str) -> Result<bool, Problem> {
        self.with(|connection| {
            let query =
                "SELECT 1 FROM objects WHERE kind = 'nodes' AND namespace = '' AND name = ?";
            connection.prepare(query)?.exists([name])
        })
    }

    /// Writes a consistent copy, with mode 0600, whole or not at all. The copy has only the
    /// objects that `is_sound` says yes to.
    pub fn back_up(&mut self, to: &Path, is_sound: impl FnMut(Row) -> bool) -> Result<(), Problem> {
        let failed = |error: std::io::Error| {
            let cause = format!("Cannot write {}: {error}", to.display());
            Problem::new(Reason::Backup, cause, "Choose another file.")
        };
        self.check_integrity()?;
        let to = std::path::absolute(to).map_err(failed)?;
        let draft = tempfile::NamedTempFile::new_in(to.parent().unwrap_or(&to)).map_err(failed)?;
        self.with(|connection| {
            connection.execute("VACUUM INTO ?", [draft.path().to_string_lossy()])
        })?;
        let mut copy = Self::connect(draft.path().into(), self.reserve.clone())?;
        for id in copy.each_object(is_sound)? {
            copy.with(|connection| {
                connection.execute("DELETE FROM objects WHERE rowid = ?", [id])
            })?;
        }
        drop(copy);
        draft.as_file().sync_all().map_err(failed)?;
        draft.persist_noclobber(&to).map(drop).map_err(|error| failed(error.error))
    }
}
