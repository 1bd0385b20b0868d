//! Reads `features.d` folders, and tells when they change.

use std::{
    fs,
    io::{self, Read},
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::host_fs::optional;

/// As in node-feature-discovery.
const MAX_FILE_BYTES: u64 = 64 << 10;
const MAX_FILES: usize = 256;

/// Each file's text, without dot files, which are still being written. A missing folder is empty.
pub fn read(folder: &Path) -> io::Result<Vec<(PathBuf, io::Result<String>)>> {
    let mut files = Vec::new();
    for entry in optional(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        let text = optional(read_file(&entry.path())).map(Option::flatten).transpose();
        files.extend(text.map(|text| (entry.path(), text)));
        if files.len() > MAX_FILES {
            return Err(io::Error::other(format!("it has over {MAX_FILES} files")));
        }
    }
    files.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(files)
}

/// `None` if it is not a regular file.
fn read_file(path: &Path) -> io::Result<Option<String>> {
    if !fs::metadata(path)?.is_file() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is over the limit of 64 KiB"));
    }
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

pub struct Notifier {
    inotify: Inotify,
    watches: Vec<WatchDescriptor>,
}

impl Notifier {
    /// The descriptor is readable after a change, until the next [`Self::arm`].
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        let signal = inotify.as_fd().try_clone_to_owned()?;
        Ok((Self { inotify, watches: Vec::new() }, signal))
    }

    /// For a folder that does not exist yet, it watches the nearest parent that does.
    pub fn arm(&mut self, folders: &[PathBuf]) {
        use AddWatchFlags as On;
        let appears = On::IN_CREATE | On::IN_MOVED_TO;
        let changes = appears
            | On::IN_MOVED_FROM
            | On::IN_CLOSE_WRITE
            | On::IN_DELETE
            | On::IN_ATTRIB
            | On::IN_DELETE_SELF
            | On::IN_MOVE_SELF;
        let watch = |folder: &PathBuf| {
            folder.ancestors().find_map(|path| {
                self.inotify.add_watch(path, if path == folder { changes } else { appears }).ok()
            })
        };
        let watches: Vec<_> = folders.iter().filter_map(watch).collect();
        for stale in self.watches.iter().filter(|old| !watches.contains(old)) {
            let _ = self.inotify.rm_watch(*stale);
        }
        self.watches = watches;
        while self.inotify.read_events().is_ok() {}
    }
}
