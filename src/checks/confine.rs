//! Keeps a command from reading hostlet's keys, though it runs as the same user.

#![expect(clippy::disallowed_methods, reason = "its own functions are banned outside pools")]

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex},
};

use landlock::{
    AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
};

use crate::{
    host::{
        mount_worker::MountWorker,
        mounts::{self, Mount},
    },
    runtime::task::lock,
};

/// These answer a stat(2) of their root from memory. Any other kind may have to ask a server.
const LOCAL_KINDS: [&str; 16] = [
    "btrfs", "devtmpfs", "erofs", "exfat", "ext2", "ext3", "ext4", "f2fs", "overlay", "proc",
    "squashfs", "sysfs", "tmpfs", "vfat", "xfs", "zfs",
];

/// Bars this thread, and what it starts, from reading any file in `secrets`. On a kernel without
/// Landlock it does nothing.
///
/// A mount that is dead or hung gets no rule, so only a command that reads from it is affected.
pub fn hide(secrets: &[PathBuf]) -> io::Result<()> {
    let secrets: Vec<PathBuf> =
        secrets.iter().filter_map(|path| path.canonicalize().ok()).collect();
    restrict_to(without_hung_mounts(paths_without_secrets(Path::new("/"), &secrets)))
        .map_err(io::Error::other)
}

fn restrict_to(paths: Vec<PathBuf>) -> Result<(), RulesetError> {
    // Without Refer, no file could be moved from one folder to another.
    let access = AccessFs::ReadFile | AccessFs::Refer;
    let mut ruleset = Ruleset::default().handle_access(access)?.create()?;
    for opened in paths.iter().flat_map(PathFd::new) {
        // This fails on a dead mount. A missing rule can only allow less.
        let _ = (&mut ruleset).add_rule(PathBeneath::new(opened, access));
    }
    ruleset.restrict_self().map(drop)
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

/// To add a rule takes a stat(2), which never returns if the mount's server is gone.
fn without_hung_mounts(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    static WORKER: LazyLock<Mutex<MountWorker<fs::Metadata>>> =
        LazyLock::new(|| Mutex::new(MountWorker::new(|mount| mount.point.metadata().ok())));
    let table = mounts::list_own().unwrap_or_default();
    let may_hang =
        |mount: &&Mount| !LOCAL_KINDS.contains(&&*mount.kind) && paths.contains(&mount.point);
    let remote: Vec<&Mount> = table.iter().filter(may_hang).collect();
    if !remote.is_empty() {
        for (mount, answer) in remote.iter().zip(lock(&WORKER).run(&remote)) {
            if answer.is_none() {
                paths.retain(|path| *path != mount.point);
            }
        }
    }
    paths
}
