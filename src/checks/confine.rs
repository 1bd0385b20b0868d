//! Keeps a command from reading hostlet's keys, though it runs as the same user.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use landlock::{AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr};

/// Bars this thread, and what it starts, from reading any file in `secrets`. On a kernel without
/// Landlock it does nothing.
pub fn hide(secrets: &[PathBuf]) -> io::Result<()> {
    let secrets: Vec<PathBuf> =
        secrets.iter().filter_map(|path| path.canonicalize().ok()).collect();
    // Without Refer, no file could be moved from one folder to another.
    let access = AccessFs::ReadFile | AccessFs::Refer;
    let rules = paths_without_secrets(Path::new("/"), &secrets)
        .into_iter()
        .filter_map(|path| PathFd::new(path).ok());
    let rules =
        rules.map(|opened| Ok::<_, landlock::RulesetError>(PathBeneath::new(opened, access)));
    let restricted =
        || Ruleset::default().handle_access(access)?.create()?.add_rules(rules)?.restrict_self();
    restricted().map(drop).map_err(io::Error::other)
}

/// Landlock can only allow, so this lists everything under `path` that holds no secret.
fn paths_without_secrets(path: &Path, secrets: &[PathBuf]) -> Vec<PathBuf> {
    if secrets.iter().any(|secret| secret == path) {
        return Vec::new();
    }
    if !secrets.iter().any(|secret| secret.starts_with(path)) {
        return vec![path.to_owned()];
    }
    // A link's target is allowed, or not, under its own name.
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let real = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    real.flat_map(|entry| paths_without_secrets(&entry.path(), secrets)).collect()
}
