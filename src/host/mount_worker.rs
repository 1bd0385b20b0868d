//! Makes one call on each of many mounts, so that a mount that hangs costs only its own result.
//!
//! Its callers already run in a pool. It has threads of its own because a pool's job for each mount
//! would cost more than the calls themselves, and because it must abandon a job halfway.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, Weak, mpsc},
    time::Duration,
};

use super::mounts::Mount;
use crate::runtime::task::lock;

/// A mount that takes longer than this to answer is left out until it has answered.
const DEADLINE: Duration = Duration::from_millis(250);

type Call<T> = fn(&Mount) -> Option<T>;
type Results<T> = Mutex<Vec<Option<T>>>;

/// Each mount that hangs keeps one thread, and is not asked again meanwhile.
pub struct MountWorker<T> {
    call: Call<T>,
    /// A stuck thread holds its results, so they are gone once it has ended.
    stuck: HashMap<PathBuf, Weak<Results<T>>>,
    /// Kept between calls, since to start a thread costs more than to measure a usual host.
    idle: Option<Thread<T>>,
}

/// It ends once this is dropped and it is not stuck.
struct Thread<T> {
    /// `None` stands for a mount that is to be skipped.
    requests: mpsc::Sender<Vec<Option<Mount>>>,
    finished: mpsc::Receiver<()>,
    results: Arc<Results<T>>,
}

impl<T: Send + 'static> MountWorker<T> {
    pub fn new(call: Call<T>) -> Self {
        Self { call, stuck: HashMap::new(), idle: None }
    }

    /// The result for each of `mounts`, or `None` where the call fails or hangs.
    pub fn run(&mut self, mounts: &[&Mount]) -> Vec<Option<T>> {
        self.stuck.retain(|_, thread| thread.strong_count() > 0);
        let mut results = Vec::new();
        while results.len() < mounts.len() {
            let unless_stuck = |&mount: &&Mount| {
                if self.stuck.contains_key(&mount.point) { None } else { Some(mount.clone()) }
            };
            let thread = self.idle.take().unwrap_or_else(|| Thread::start(self.call));
            let finished = thread.ask(mounts[results.len()..].iter().map(unless_stuck).collect());
            results.append(&mut lock(&thread.results));
            if let Some(mount) = mounts.get(results.len()) {
                self.stuck.entry(mount.point.clone()).or_insert(Arc::downgrade(&thread.results));
                results.push(None);
            }
            if finished {
                self.idle = Some(thread);
            }
        }
        results
    }
}

impl<T: Send + 'static> Thread<T> {
    fn start(call: Call<T>) -> Self {
        let (requests, received) = mpsc::channel::<Vec<Option<Mount>>>();
        let (finish, finished) = mpsc::channel();
        let results = Arc::new(Results::default());
        let shared = results.clone();
        // If no thread can be had, `finish` is dropped with the closure, and the wait ends.
        let _ = std::thread::Builder::new().spawn(move || {
            for mounts in received {
                for mount in mounts {
                    let is_abandoned = Arc::strong_count(&shared) == 1;
                    if is_abandoned {
                        return;
                    }
                    let result = mount.as_ref().and_then(call);
                    lock(&shared).push(result);
                }
                let _ = finish.send(());
            }
        });
        Self { requests, finished, results }
    }

    /// Waits for as long as the thread makes progress. Returns whether it has finished.
    fn ask(&self, mounts: Vec<Option<Mount>>) -> bool {
        let _ = self.requests.send(mounts);
        let mut done_before = 0;
        while self.finished.recv_timeout(DEADLINE).is_err() {
            let done = lock(&self.results).len();
            if done == done_before {
                return false;
            }
            done_before = done;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::host::mounts;

    #[test]
    fn a_hung_mount_costs_one_thread_and_its_own_result() {
        static HUNG: AtomicUsize = AtomicUsize::new(0);
        let mut worker = MountWorker::new(|mount| match mount.kind.as_str() {
            "hung" => {
                HUNG.fetch_add(1, Ordering::Relaxed);
                loop {
                    std::thread::park();
                }
            }
            "dead" => None,
            _ => Some(()),
        });
        let table = mounts::fake(&[
            "1 0 0:1 / / rw - ext4 a rw",
            "2 1 0:2 / /a rw - hung a rw",
            "3 1 0:3 / /b rw - dead a rw",
            "4 1 0:4 / /c rw - ext4 a rw",
        ]);
        for _ in 0..500 {
            assert_eq!(worker.run(&Vec::from_iter(&table)), [Some(()), None, None, Some(())]);
        }
        assert_eq!(HUNG.load(Ordering::Relaxed), 1);
    }
}
