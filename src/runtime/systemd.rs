//! Tells systemd that the service is ready, what it is doing, and that its loops still turn.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::{sync::watch, time::timeout};

use super::{
    pool::{Pool, READ_DEADLINE},
    task::Task,
    timing::jittered,
    watchdog::Watchdog,
};
use crate::model::text::one_line;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Starting,
    Ready,
    Stopping,
}

/// Does nothing outside systemd.
pub struct Notifier {
    status: watch::Sender<(Phase, String)>,
    _task: Option<Task>,
}

impl Notifier {
    pub fn start(watchdog: Watchdog) -> Self {
        let (status, changes) = watch::channel(Default::default());
        let socket = std::env::var_os("NOTIFY_SOCKET");
        Self { status, _task: socket.map(|_| Task::spawn(send_changes(changes, watchdog))) }
    }

    /// `line` is what `systemctl status` shows.
    pub fn set(&self, phase: Phase, line: String) {
        let status = (phase, line);
        if *self.status.borrow() != status {
            self.status.send_replace(status);
        }
    }
}

async fn send_changes(mut status: watch::Receiver<(Phase, String)>, watchdog: Watchdog) {
    // A send waits while systemd's queue is full.
    let pool = Pool::new(1);
    let watchdog_limit = sd_notify::watchdog_enabled();
    loop {
        let (phase, line) = status.borrow_and_update().clone();
        let is_alive = watchdog_limit.is_some() && watchdog.is_fed();
        #[expect(clippy::disallowed_methods, reason = "runs in the notifier's pool")]
        let send = move || notify(phase, &line, is_alive);
        if pool.run(READ_DEADLINE, send).await.is_err() {
            continue;
        }
        let until_due = watchdog_limit.map_or(Duration::MAX, |limit| jittered(limit, 0.4..0.5));
        if let Ok(Err(_closed)) = timeout(until_due, status.changed()).await {
            return;
        }
    }
}

/// A failure is for systemd's own timeouts to notice.
#[expect(clippy::disallowed_methods, reason = "runs in the notifier's pool, or as a command ends")]
pub fn notify(phase: Phase, line: &str, is_alive: bool) {
    let line = one_line(line, 1024);
    let mut states = vec![NotifyState::Status(&line)];
    match phase {
        Phase::Starting => {}
        Phase::Ready => states.push(NotifyState::Ready),
        Phase::Stopping => states.push(NotifyState::Stopping),
    }
    if is_alive {
        states.push(NotifyState::Watchdog);
    }
    let _ = sd_notify::notify(&states);
}
