//! The host's mounts, and their sizes, read so that a dead one cannot hang its caller.

use std::{
    collections::HashMap,
    fs::File,
    io,
    io::{Read, Seek},
    sync::{Arc, Mutex, Weak, mpsc},
    time::Duration,
};

use nix::sys::statvfs::{Statvfs, statvfs};

use super::{
    host_fs::{HostFs, rows},
    peephole::Request,
};
use crate::runtime::task::lock;

/// A mount that takes longer than this to answer is left out until it has answered.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, PartialEq)]
pub struct Mount {
    pub device: String,
    pub point: String,
    pub kind: String,
    pub read_only: bool,
}

/// The mounts as PID 1 sees them. The service's sandbox makes its own look read-only.
pub fn list() -> io::Result<Vec<Mount>> {
    // Kept open, since the peephole would otherwise have to keep running.
    static HOSTS: Mutex<Option<File>> = Mutex::new(None);
    let mut hosts = lock(&HOSTS);
    *hosts = hosts.take().or_else(|| Request::Mounts.open().ok());
    let Some(file) = hosts.as_mut() else {
        // With hidepid, only a file system's own flag can be believed.
        return HostFs::host().read("proc/self/mountinfo").map(|table| parse(&table, false));
    };
    let mut table = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut table))?;
    Ok(parse(&String::from_utf8_lossy(&table), true))
}

fn parse(mountinfo: &str, trust_mount_flags: bool) -> Vec<Mount> {
    // Since Linux 6.15, ext4 shows a remount that an error forced by a flag of its own.
    let read_only =
        |options: &str| options.split(',').any(|option| matches!(option, "ro" | "emergency_ro"));
    let mount = |row: Vec<&str>| {
        let (&[_, _, _, _, point, flags], rest) = row.split_first_chunk()?;
        let rest = rest.splitn(2, |word| *word == "-").nth(1)?;
        Some(Mount {
            kind: unescape(rest.first()?),
            // A mount may have an empty source.
            device: if rest.len() > 2 { unescape(rest[1]) } else { String::new() },
            point: unescape(point),
            read_only: read_only(rest.last()?) || trust_mount_flags && read_only(flags),
        })
    };
    rows(mountinfo).filter_map(mount).collect()
}

/// The kernel escapes these four characters and no others. The backslash must come last.
fn unescape(word: &str) -> String {
    if !word.contains('\\') {
        return word.to_owned();
    }
    word.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

/// Measures file systems. Each one that hangs keeps one thread, and is not asked again meanwhile.
#[derive(Debug, Default)]
pub struct MountSizer {
    stuck: HashMap<String, Weak<Sizes>>,
    /// Kept between calls, since to start a thread costs more than to measure a usual host.
    idle: Option<Helper>,
}

type Sizes = Mutex<Vec<Option<Statvfs>>>;
type Probe = fn(&str) -> Option<Statvfs>;

/// A thread that measures. It ends once this is dropped and it is not stuck.
#[derive(Debug)]
struct Helper {
    requests: mpsc::Sender<Vec<Option<String>>>,
    finished: mpsc::Receiver<()>,
    sizes: Arc<Sizes>,
}

impl MountSizer {
    /// The size at each of `points`, or `None` where it fails or hangs.
    pub fn measure(&mut self, points: &[&str]) -> Vec<Option<Statvfs>> {
        self.measure_with(points, |point| statvfs(point).ok())
    }

    fn measure_with(&mut self, points: &[&str], probe: Probe) -> Vec<Option<Statvfs>> {
        self.stuck.retain(|_, thread| thread.strong_count() > 0);
        let mut sizes = Vec::new();
        while sizes.len() < points.len() {
            let askable =
                |point: &&str| (!self.stuck.contains_key(*point)).then(|| point.to_string());
            let helper = self.idle.take().unwrap_or_else(|| Helper::start(probe));
            let finished = helper.ask(points[sizes.len()..].iter().map(askable).collect());
            sizes.append(&mut lock(&helper.sizes));
            if let Some(point) = points.get(sizes.len()) {
                self.stuck.insert(point.to_string(), Arc::downgrade(&helper.sizes));
                sizes.push(None);
            }
            self.idle = finished.then_some(helper);
        }
        sizes
    }
}

impl Helper {
    fn start(probe: Probe) -> Self {
        let (requests, asked) = mpsc::channel::<Vec<Option<String>>>();
        let (finish, finished) = mpsc::channel();
        let sizes = Arc::new(Sizes::default());
        let theirs = sizes.clone();
        // If no thread can be had, `finish` is dropped with the closure, and the wait ends.
        let _ = std::thread::Builder::new().spawn(move || {
            for points in asked {
                for point in points.into_iter().take_while(|_| Arc::strong_count(&theirs) > 1) {
                    let size = point.and_then(|point| probe(&point));
                    lock(&theirs).push(size);
                }
                let _ = finish.send(());
            }
        });
        Self { requests, finished, sizes }
    }

    /// Waits for as long as it makes progress. Returns whether it has finished.
    fn ask(&self, points: Vec<Option<String>>) -> bool {
        let _ = self.requests.send(points);
        let mut progress = 0;
        while self.finished.recv_timeout(PATIENCE).is_err() {
            if std::mem::replace(&mut progress, lock(&self.sizes).len()) == progress {
                return false;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    const TABLE: &str = "22 1 8:1 / /my\\040data\\134040 ro,relatime shared:1 - ext4 /dev/sda1 \
                         rw\n23 1 8:2 / /broken rw - xfs /dev/sda2 ro,noquota\n24 1 0:5 / /x rw - \
                         tmpfs  rw\njunk";

    #[test]
    fn read_only_is_as_the_host_sees_it() {
        let seen = |of_pid_1| {
            parse(TABLE, of_pid_1)
                .into_iter()
                .map(|mount| format!("{} {}", mount.point, mount.read_only))
                .collect::<Vec<_>>()
        };
        assert_eq!(seen(true), ["/my data\\040 true", "/broken true", "/x false"]);
        assert_eq!(seen(false), ["/my data\\040 false", "/broken true", "/x false"]);
    }

    #[test]
    fn a_hung_mount_costs_one_thread_and_its_own_size() {
        static HUNG: AtomicUsize = AtomicUsize::new(0);
        let probe = |point: &str| {
            if point == "/dead" {
                HUNG.fetch_add(1, Ordering::Relaxed);
                loop {
                    std::thread::park();
                }
            }
            statvfs(point).ok()
        };
        let mut sizer = MountSizer::default();
        for _ in 0..500 {
            let sizes = sizer.measure_with(&["/", "/dead", "/no/such", "/"], probe);
            assert_eq!(
                sizes.iter().map(Option::is_some).collect::<Vec<_>>(),
                [true, false, false, true]
            );
        }
        assert_eq!(HUNG.load(Ordering::Relaxed), 1);
    }
}
