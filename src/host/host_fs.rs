//! The files under /proc, /sys and /etc, or under a stand-in for them.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    str::FromStr,
};

/// Room for the mount table of a host with 100,000 mounts.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone)]
pub struct HostFs(PathBuf);

impl HostFs {
    pub fn host() -> Self {
        Self::at("/")
    }

    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }

    /// The part of this tree under the relative `path`.
    pub fn under(&self, path: impl AsRef<Path>) -> Self {
        Self(self.0.join(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn read_bytes(&self, path: &str) -> io::Result<Vec<u8>> {
        // Kernel files have no size to go by, and most fit in a page.
        let mut bytes = Vec::with_capacity(4096);
        fs::File::open(self.0.join(path))?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// For values. A name that will be a path must come from [`Self::read_bytes`] or [`Self::list`].
    pub fn read(&self, path: &str) -> io::Result<String> {
        let text = String::from_utf8(self.read_bytes(path)?);
        Ok(text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    /// The value in a file that holds just one.
    pub fn value<T: FromStr>(&self, path: &str) -> Option<T> {
        self.read(path).ok()?.trim().parse().ok()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, path: &str) -> io::Result<Vec<OsString>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name());
        let mut names =
            fs::read_dir(self.0.join(path))?.map(name).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    /// The fields of os-release(5), without their quotes.
    pub fn os_release(&self) -> io::Result<BTreeMap<String, String>> {
        let text = self.read("etc/os-release").or_else(|_| self.read("usr/lib/os-release"))?;
        let fields = text.lines().filter_map(|line| line.trim().split_once('='));
        Ok(fields
            .map(|(key, value)| (key.into(), value.trim_matches(['"', '\'']).into()))
            .collect())
    }
}

/// `None` for what is not there, as opposed to what cannot be read.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The number after `key` in a table such as /proc/vmstat or memory.stat.
pub fn table_value(table: &str, key: &str) -> Option<u64> {
    let rest = table.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix([' ', ':']))?;
    rest.split_ascii_whitespace().next()?.parse().ok()
}

/// The words of each line.
pub fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split_ascii_whitespace().collect())
}

/// How many CPUs a list such as `0-3,8` names.
pub fn count_cpus(list: &str) -> Option<u64> {
    list.trim().split(',').try_fold(0_u64, |count, range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let span = last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)?;
        count.checked_add(span)?.checked_add(1)
    })
}

/// A tree of the given files, which lasts as long as the returned folder.
#[cfg(test)]
pub fn fake(files: &[(&str, &str)]) -> (HostFs, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    (HostFs::at(folder.path()), folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_are_counted() {
        assert_eq!(["0-3,8\n", "5", "", "3-1"].map(count_cpus), [Some(5), Some(1), None, None]);
    }

    #[test]
    fn a_key_is_not_taken_for_a_longer_one() {
        assert_eq!(table_value("file_mapped 1\nfile 2\n", "file"), Some(2));
        assert_eq!(table_value("MemFree:   7 kB\n", "MemFree"), Some(7));
    }
}
