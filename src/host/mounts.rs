//! The host's mounts, and which of them the kernel has stopped.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read, Seek},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    sync::{Condvar, LazyLock, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use super::{host_fs::HostFs, peephole::Request};
use crate::{plan::kernel::DeviceState, runtime::task::lock};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Mount {
    id: u64,
    parent: u64,
    /// `MAJOR:MINOR`.
    device_number: String,
    pub source: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub read_only: bool,
    /// The file system's own flag, which a bind mount does not change.
    superblock_read_only: bool,
    /// The table itself says that the kernel has stopped it, as ext4's does since Linux 6.15.
    listed_as_stopped: bool,
}

/// The mounts as PID 1 sees them. The service's sandbox makes its own look read-only.
pub fn list() -> io::Result<Vec<Mount>> {
    // Kept open, since the peephole would otherwise have to keep running.
    static TABLE: Mutex<Option<File>> = Mutex::new(None);
    let mut open_table = lock(&TABLE);
    if open_table.is_none() {
        *open_table = Request::Mounts.open().ok();
    }
    let Some(file) = open_table.as_mut() else { return list_own() };
    let mut table = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut table)?;
    Ok(parse(&table))
}

/// The mounts of this process. Only a file system's own flag says whether one is read-only.
pub fn list_own() -> io::Result<Vec<Mount>> {
    let mut mounts = parse(&HostFs::host().read_bytes("proc/self/mountinfo")?);
    for mount in &mut mounts {
        mount.read_only = mount.superblock_read_only;
    }
    Ok(mounts)
}

/// Reads the format of proc_pid_mountinfo(5).
fn parse(mountinfo: &[u8]) -> Vec<Mount> {
    mountinfo.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
    let (&[id, parent, device_number, _, point, flags], rest) = fields.split_first_chunk()?;
    let &[kind, source, options] = rest.splitn(2, |field| *field == b"-").nth(1)?.first_chunk()?;
    let has = |options: &[u8], wanted: &[u8]| {
        options.split(|&byte| byte == b',').any(|option| option == wanted)
    };
    let number = |field| str::from_utf8(field).ok()?.parse().ok();
    let superblock_read_only = has(options, b"ro");
    Some(Mount {
        id: number(id)?,
        parent: number(parent)?,
        device_number: String::from_utf8_lossy(device_number).into_owned(),
        source: unescape(source).into(),
        point: unescape(point).into(),
        kind: unescape(kind).to_string_lossy().into_owned(),
        read_only: superblock_read_only || has(flags, b"ro"),
        superblock_read_only,
        listed_as_stopped: has(options, b"emergency_ro") || has(options, b"shutdown"),
    })
}

/// The kernel writes a byte that would break the format as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> OsString {
    let mut bytes = Vec::with_capacity(field.len());
    while let Some((&first, rest)) = field.split_first() {
        if let [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] =
            field
        {
            bytes.push((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'));
            field = rest;
        } else {
            bytes.push(first);
            field = rest;
        }
    }
    OsString::from_vec(bytes)
}

/// The mount that a lookup of the canonical `path` ends in.
///
/// It follows each mount's parent, since a mount hides all that was at or below its point, and the
/// table's order does not say which came later.
pub fn holding<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let mut above: Vec<&Mount> = mounts.iter().filter(|m| path.starts_with(&m.point)).collect();
    above.sort_by_key(|mount| mount.point.as_os_str().len());
    let is_child = |child: &Mount, parent: &Mount| child.parent == parent.id && child != parent;
    let mut holder = *above.iter().find(|mount| !above.iter().any(|m| is_child(mount, m)))?;
    for _ in 0..above.len() {
        let Some(child) = above.iter().find(|mount| is_child(mount, holder)) else { break };
        holder = child;
    }
    Some(holder)
}

/// The file system whose size and room a Node reports. It is `/`, unless that is a read-only image.
pub fn node_file_system() -> Option<&'static Mount> {
    // Chosen once, so that an error that turns `/` read-only does not change the Node's capacity.
    static CHOSEN: OnceLock<Mount> = OnceLock::new();
    if CHOSEN.get().is_none() {
        let _ = CHOSEN.set(first_writable(&list_own().ok()?)?.clone());
    }
    CHOSEN.get()
}

fn first_writable(mounts: &[Mount]) -> Option<&Mount> {
    // In a chroot, the table may not have the mount that holds `/`.
    static UNLISTED_ROOT: LazyLock<Mount> =
        LazyLock::new(|| Mount { point: "/".into(), ..Mount::default() });
    let holder = |path| holding(mounts, Path::new(path)).unwrap_or(&UNLISTED_ROOT);
    ["/", "/var/lib", "/var"].into_iter().map(holder).find(|mount| !mount.superblock_read_only)
}

/// A block device, with each name that the mount table may have for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Device {
    /// `None` if the kernel has no such device, as after a disk has been pulled.
    number: Option<String>,
    paths: Vec<PathBuf>,
}

impl Device {
    /// `name` is the one in the kernel's log, such as `sda1` or `dm-0`.
    pub fn named(host: &HostFs, name: &str) -> Self {
        let folder = host.under("sys/class/block").under(name);
        let mut paths = vec![Path::new("/dev").join(name)];
        if let Ok(mapped) = folder.read_bytes("dm/name") {
            let mapped = OsString::from_vec(mapped.trim_ascii_end().into());
            paths.push(Path::new("/dev/mapper").join(mapped));
        }
        Self { number: folder.value("dev"), paths }
    }

    fn holds(&self, mount: &Mount) -> bool {
        self.number.as_ref() == Some(&mount.device_number) || self.paths.contains(&mount.source)
    }

    pub fn state(&self, mounts: &[Mount]) -> DeviceState {
        match mounts.iter().find(|mount| self.holds(mount)) {
            Some(mount) if mount.superblock_read_only => DeviceState::ReadOnly,
            Some(_) => DeviceState::Writable,
            None if self.number.is_some() => DeviceState::Unmounted,
            None => DeviceState::Missing,
        }
    }
}

/// The devices whose file systems the kernel's log says are stopped. After an error, ext4, F2FS and
/// XFS stay `rw` in the mount table.
///
/// A process has one kernel, so the follower of its log shares this with every check and scrape.
static STOPPED: Mutex<Option<Vec<String>>> = Mutex::new(None);
static STOPPED_IS_KNOWN: Condvar = Condvar::new();

pub fn set_stopped_devices(names: Vec<String>) {
    *lock(&STOPPED) = Some(names);
    STOPPED_IS_KNOWN.notify_all();
}

/// Lets the checks go on without the log, which cannot be read.
pub fn stop_awaiting_kernel_log() {
    lock(&STOPPED).get_or_insert_default();
    STOPPED_IS_KNOWN.notify_all();
}

/// Waits up to `limit` for the kernel's log to be read for the first time. It waits only once.
pub fn await_stopped_devices(limit: Duration) {
    let waited = STOPPED_IS_KNOWN.wait_timeout_while(lock(&STOPPED), limit, |now| now.is_none());
    waited.unwrap_or_else(PoisonError::into_inner).0.get_or_insert_default();
}

pub fn stopped_devices(host: &HostFs) -> Vec<Device> {
    let names = lock(&STOPPED).clone().unwrap_or_default();
    names.iter().map(|name| Device::named(host, name)).collect()
}

impl Mount {
    /// Whether the mount table or the kernel's log says that the kernel has stopped it.
    pub fn is_stopped(&self, stopped_devices: &[Device]) -> bool {
        self.listed_as_stopped || stopped_devices.iter().any(|device| device.holds(self))
    }

    /// Asks the file system itself, which finds a shutdown that the log no longer holds.
    ///
    /// After one, ext4 and XFS still answer statfs(2), and fail every read of an extended
    /// attribute. An attribute under `security.` takes no permission to read.
    pub fn has_shut_down(&self) -> bool {
        matches!(self.kind.as_str(), "ext2" | "ext3" | "ext4" | "xfs")
            && rustix::fs::getxattr(&self.point, "security.hostlet", &mut [0_u8; 0])
                == Err(rustix::io::Errno::IO)
    }
}

#[cfg(test)]
pub fn fake(mountinfo: &[&str]) -> Vec<Mount> {
    parse(mountinfo.join("\n").as_bytes())
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;
    use crate::host::host_fs;

    #[test]
    fn a_line_is_read_as_bytes() {
        let mounts = parse(
            b"22 1 8:1 / /my\\040data\\134040\xff\r ro,relatime shared:1 - ext4 /dev/a\\043 rw\n\
              23 1 8:2 / /broken rw - xfs /dev/sda2 ro,noquota\n\
              24 1 0:5 / /x rw - tmpfs  rw\njunk",
        );
        let [data, broken, memory] = &mounts[..] else { panic!("{mounts:?}") };
        assert_eq!(data.point.as_os_str().as_bytes(), b"/my data\\040\xff\r");
        assert_eq!(data.source, Path::new("/dev/a#"));
        assert!(data.read_only && !data.superblock_read_only);
        assert!(broken.read_only && broken.superblock_read_only);
        assert!(!memory.read_only && memory.source.as_os_str().is_empty());
    }

    #[test]
    fn a_path_is_held_by_the_mount_that_is_on_top() {
        let mounts = fake(&[
            "2 9 0:1 / /proc rw - proc moved rw",
            "9 1 0:2 / / rw - ext4 root rw",
            "3 9 0:3 / /srv/data rw - ext4 hidden rw",
            "4 9 0:4 / /srv rw - ext4 lower rw",
            "5 4 0:5 / /srv rw - ext4 upper rw",
        ]);
        for (path, source) in
            [("/", "root"), ("/proc/1", "moved"), ("/srv/data", "upper"), ("/srvx", "root")]
        {
            assert_eq!(holding(&mounts, Path::new(path)).unwrap().source, Path::new(source));
        }
    }

    #[test]
    fn a_read_only_image_is_not_the_nodes_file_system() {
        let chosen = |table: &[&str]| first_writable(&fake(table)).map(|mount| mount.point.clone());
        let var = "2 1 8:2 / /var ro - xfs /dev/sda2 rw";
        let image = "1 0 0:9 / / ro - overlay composefs ro";
        let in_sandbox = "1 0 8:1 / / ro - ext4 /dev/sda1 rw";
        assert_eq!(chosen(&[image, var]), Some("/var".into()));
        assert_eq!(chosen(&[in_sandbox, var]), Some("/".into()));
        assert_eq!(chosen(&[image]), None);
        assert_eq!(chosen(&[var]), Some("/".into()));
    }

    #[test]
    fn a_device_is_found_under_each_of_its_names() {
        let (host, _folder) = host_fs::fake(&[
            ("sys/class/block/dm-0/dev", "253:0\n"),
            ("sys/class/block/dm-0/dm/name", "vg-data\n"),
            ("sys/class/block/sda1/dev", "8:1\n"),
            ("sys/class/block/sda2/dev", "8:2\n"),
        ]);
        let mounts = fake(&[
            "1 0 8:1 / / rw - ext4 /dev/root rw",
            "2 1 0:40 / /data rw - btrfs /dev/mapper/vg-data ro",
            "3 1 8:17 / /pulled rw - ext4 /dev/sdb1 rw",
        ]);
        for (name, state) in [
            ("sda1", DeviceState::Writable),
            ("dm-0", DeviceState::ReadOnly),
            ("sdb1", DeviceState::Writable),
            ("sda2", DeviceState::Unmounted),
            ("sdc1", DeviceState::Missing),
        ] {
            assert_eq!(Device::named(&host, name).state(&mounts), state, "{name}");
        }
    }
}
