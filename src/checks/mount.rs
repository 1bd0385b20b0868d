//! Whether a file system is mounted, alive and writable, and has room. It may block.

#![expect(clippy::disallowed_methods, reason = "its own functions are banned outside pools")]

use std::{io, path::Path, time::Duration};

use nix::sys::statvfs::statvfs;

use crate::{
    host::{facts, host_fs::HostFs, mounts},
    model::{
        check::{MountRule, Outcome, Space},
        facts::{Capacity, Disk},
    },
};

/// How long the first check waits for the kernel's log, without which a dead disk could pass.
const KERNEL_LOG_DEADLINE: Duration = Duration::from_secs(2);

pub fn probe(rule: &MountRule) -> Outcome {
    let table = match mounts::list() {
        Ok(table) => table,
        Err(error) => return Outcome::Unknown(format!("cannot list the mounts: {error}")),
    };
    let shown = rule.path.display();
    match find_fault(rule, &table) {
        Ok(None) => Outcome::Pass,
        Ok(Some(fault)) => Outcome::Fail(format!("{shown} {fault}")),
        Err(error) => match error.kind() {
            io::ErrorKind::PermissionDenied => {
                Outcome::Unknown(format!("hostlet's user may not reach {shown}"))
            }
            io::ErrorKind::NotFound => Outcome::Fail(format!("{shown} does not exist")),
            _ => Outcome::Fail(format!("{shown} cannot be read: {error}")),
        },
    }
}

fn find_fault(rule: &MountRule, table: &[mounts::Mount]) -> io::Result<Option<String>> {
    let path = rule.path.canonicalize().unwrap_or_else(|_| rule.path.clone());
    let holder = mounts::holding(table, &path);
    if rule.must_be_mount_point && holder.is_none_or(|mount| mount.point != path) {
        return Ok(Some("is not mounted".into()));
    }
    if let Some(mount) = holder {
        // Only a file system on a block device is named in the log.
        if mount.source.starts_with("/dev") {
            mounts::await_stopped_devices(KERNEL_LOG_DEADLINE);
        }
        if mount.is_stopped(&mounts::stopped_devices(&HostFs::host())) || mount.has_shut_down() {
            return Ok(Some("is on a file system that the kernel has stopped".into()));
        }
        if rule.writable && mount.read_only {
            return Ok(Some("is read-only".into()));
        }
    }
    Ok(shortage(rule.min_free, measure(&path)?))
}

fn measure(path: &Path) -> io::Result<Disk> {
    // A dead file system may still answer statfs(2), from figures that it keeps in memory.
    path.metadata()?;
    Ok(facts::disk(&statvfs(path)?))
}

fn shortage(min_free: Space, disk: Disk) -> Option<String> {
    let is_under = |room: Capacity, percent: u8| {
        u128::from(room.available) * 100 < u128::from(room.total) * u128::from(percent)
    };
    match min_free {
        Space::Percent(percent) if is_under(disk.bytes, percent) => {
            Some(format!("has under {percent}% of its space free"))
        }
        Space::Percent(percent) if is_under(disk.inodes, percent) => {
            Some(format!("has under {percent}% of its inodes free"))
        }
        Space::Bytes(least) if disk.bytes.available < least => {
            Some(format!("has under {least} bytes free"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_judged_by_the_file_system_that_holds_it() {
        let folder = tempfile::tempdir().unwrap();
        let fault = |must_be_mount_point, options: &str| {
            let rule = MountRule {
                path: folder.path().into(),
                must_be_mount_point,
                writable: true,
                min_free: Space::Percent(0),
            };
            let table = mounts::fake(&[&format!("1 0 0:1 / / rw - test disk {options}")]);
            find_fault(&rule, &table).unwrap().unwrap_or_default()
        };
        assert_eq!(fault(false, "rw"), "");
        assert_eq!(fault(true, "rw"), "is not mounted");
        assert_eq!(fault(false, "ro"), "is read-only");
        assert!(fault(false, "rw,emergency_ro").ends_with("has stopped"));
        assert!(fault(false, "rw,shutdown").ends_with("has stopped"));
    }

    #[test]
    fn a_file_system_that_counts_no_inodes_is_not_short_of_them() {
        let bytes = Capacity { total: 100, available: 10 };
        let btrfs = Disk { bytes, inodes: Capacity::default() };
        assert_eq!(shortage(Space::Percent(10), btrfs), None);
        assert!(shortage(Space::Percent(11), btrfs).unwrap().contains("space"));
        let crowded = Disk { bytes, inodes: Capacity { total: 100, available: 1 } };
        assert!(shortage(Space::Percent(10), crowded).unwrap().contains("inodes"));
    }
}
