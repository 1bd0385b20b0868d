//! A file that only takes up room, so that on a full disk there is room to give back.
//!
//! Objects are written only while it is whole. Opening the database and revoking may use it up.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use crate::runtime::state::StateDir;

const FILE: &str = "reserve";
/// Enough for SQLite's index of its log, and for the pages of one revocation.
const STEP_BYTES: u64 = 64 << 10;
pub const STEPS: u64 = 8;

#[derive(Clone)]
pub struct Reserve(PathBuf);

impl Reserve {
    pub fn of(folder: &StateDir) -> Self {
        Self(folder.file(FILE))
    }

    /// Takes as much as it can get, and fails unless that makes it whole. Blocks.
    pub fn fill(&self) -> io::Result<()> {
        let held = self.0.metadata().map_or(0, |metadata| metadata.len());
        let missing = (STEPS * STEP_BYTES).saturating_sub(held);
        if missing == 0 {
            return Ok(());
        }
        // A file system that compresses would store zeros in no room at all.
        let mut filler = vec![0; missing as usize];
        fastrand::fill(&mut filler);
        let mut file = File::options().append(true).create(true).mode(0o600).open(&self.0)?;
        file.write_all(&filler)?;
        file.sync_all()
    }

    /// Gives one step back to the file system. Blocks.
    pub fn release(&self) -> io::Result<()> {
        let file = File::options().write(true).open(&self.0)?;
        file.set_len(file.metadata()?.len().saturating_sub(STEP_BYTES))?;
        file.sync_all()
    }
}
