//! Whether a file system is mounted, writable and has room. It may block.

use nix::sys::statvfs::statvfs;

use crate::{
    host::mounts,
    model::check::{MountRule, Outcome, Space},
};

pub fn probe(rule: &MountRule) -> Outcome {
    let fail = |why: &str| Outcome::Fail(format!("{} {why}", rule.path.display()));
    let table = match mounts::list() {
        Ok(table) => table,
        Err(error) => return Outcome::Unknown(format!("cannot list the mounts: {error}")),
    };
    let point = rule.path.canonicalize().unwrap_or_else(|_| rule.path.clone());
    // A later mount covers an earlier one.
    match table.iter().rfind(|mount| point == std::path::Path::new(&mount.point)) {
        None => return fail("is not mounted"),
        Some(mount) if mount.read_only && rule.writable => return fail("is read-only"),
        Some(_) => {}
    }
    let size = match statvfs(&point) {
        Ok(size) => size,
        Err(nix::Error::EACCES) => {
            return Outcome::Unknown(format!("hostlet's user may not reach {}", point.display()));
        }
        Err(error) => return fail(&format!("cannot be measured: {error}")),
    };
    let under = |free: u64, total: u64, percent: u8| {
        u128::from(free) * 100 < u128::from(total) * u128::from(percent)
    };
    match rule.min_free {
        Space::Percent(percent) if under(size.blocks_available(), size.blocks(), percent) => {
            fail(&format!("has under {percent}% of its space free"))
        }
        Space::Percent(percent) if under(size.files_free(), size.files(), percent) => {
            fail(&format!("has under {percent}% of its inodes free"))
        }
        Space::Bytes(least)
            if size.blocks_available().saturating_mul(size.fragment_size()) < least =>
        {
            fail(&format!("has under {least} bytes free"))
        }
        _ => Outcome::Pass,
    }
}
