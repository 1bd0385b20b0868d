//! The machine whose hardware is read, and the ways to look into its /sys.

use std::{ffi::OsString, io, sync::OnceLock};

use super::x86::Cpuid;
use crate::host::host_fs::{HostFs, optional};

/// A machine, and what has been read of it that cannot change before the next boot.
#[derive(Debug)]
pub struct Hardware {
    pub(super) host: HostFs,
    /// `None` on other processors than x86.
    pub(super) cpuid: Option<Cpuid>,
    pub(super) kernel_options: OnceLock<Vec<&'static str>>,
}

impl Hardware {
    pub fn host() -> Self {
        Self::of(HostFs::host(), Cpuid::native())
    }

    pub fn of(host: HostFs, cpuid: Option<Cpuid>) -> Self {
        Self { host, cpuid, kernel_options: OnceLock::new() }
    }
}

pub fn text(host: &HostFs, path: &str) -> io::Result<Option<String>> {
    Ok(optional(host.read(path))?.map(|text| text.trim().to_owned()))
}

/// The folders within `path`, each with its name.
pub fn children(host: &HostFs, path: &str) -> io::Result<Vec<(OsString, HostFs)>> {
    let names = optional(host.list(path))?.unwrap_or_default();
    let parent = host.under(path);
    Ok(names.into_iter().map(|name| (name.clone(), parent.under(&name))).collect())
}

/// Whether `file` holds what `wanted` accepts, in any folder within `path`.
pub fn any(
    host: &HostFs,
    path: &str,
    file: &str,
    wanted: impl Fn(&str) -> bool,
) -> io::Result<bool> {
    for (_, child) in children(host, path)? {
        match text(&child, file) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {}
            read => {
                if read?.is_some_and(|text| wanted(&text)) {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}
