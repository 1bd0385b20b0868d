//! Sends logs to journald when systemd has connected stderr to it, and otherwise to stderr.
//!
//! Either can block, so a thread of its own does the writing. A line is dropped, and counted, if
//! that thread has fallen behind or the rate limit is used up.

use std::{
    env, fmt,
    io::{self, Write},
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::mpsc;
use tracing::{Dispatch, Event, Level, Subscriber, field::Field};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

use super::{task::lock, timing::RateLimit};
use crate::model::{names::NodeName, text::one_line};

const BURST: u32 = 300;
const INTERVAL: Duration = Duration::from_secs(10);
const QUEUE_LINES: usize = 1024;
const MAX_LINE_BYTES: usize = 8192;
/// How long an exit waits for the last lines.
const FLUSH_DEADLINE: Duration = Duration::from_millis(500);

static QUEUE: OnceLock<mpsc::Sender<Message>> = OnceLock::new();
static NODE: OnceLock<NodeName> = OnceLock::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// A line that a pure function has decided to log.
#[derive(Debug, Clone, PartialEq)]
pub struct LogLine {
    pub level: Level,
    pub text: String,
    /// For the journal's field REASON.
    pub reason: Option<String>,
}

impl LogLine {
    pub fn info(text: impl Into<String>) -> Self {
        Self { level: Level::INFO, text: text.into(), reason: None }
    }

    pub fn warning(text: impl Into<String>) -> Self {
        Self { level: Level::WARN, ..Self::info(text) }
    }

    pub fn with_reason(self, reason: impl ToString) -> Self {
        Self { reason: Some(reason.to_string()), ..self }
    }

    pub fn log(&self) {
        let node = NODE.get().map(NodeName::as_str);
        let reason = self.reason.as_deref();
        let text = &self.text;
        match self.level {
            Level::ERROR => tracing::error!(node, reason, "{text}"),
            Level::WARN => tracing::warn!(node, reason, "{text}"),
            Level::INFO => tracing::info!(node, reason, "{text}"),
            _ => tracing::debug!(node, reason, "{text}"),
        }
    }

    fn of(event: &Event<'_>) -> Self {
        let mut line = Self { level: *event.metadata().level(), ..Self::info("") };
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => line.text = one_line(&format!("{value:?}"), MAX_LINE_BYTES),
            "reason" => line.reason = Some(format!("{value:?}").trim_matches('"').to_owned()),
            _ => {}
        });
        line
    }
}

enum Message {
    Line(Timestamp, LogLine),
    /// Dropped once all that was queued before it has been written.
    Flush(std::sync::mpsc::Sender<()>),
}

/// Does nothing if logging has been started already.
pub fn start() {
    let (sender, messages) = mpsc::channel(QUEUE_LINES);
    if QUEUE.set(sender.clone()).is_err() {
        return;
    }
    let limit = || Mutex::new(RateLimit::new(BURST, INTERVAL));
    let enqueue = Enqueue { sender, warnings: limit(), notices: limit() };
    let _ = tracing_subscriber::registry().with(filter()).with(enqueue).try_init();
    // Without the thread the queue is closed, and every line counts as dropped.
    #[expect(clippy::disallowed_methods, reason = "the one thread that may block on stderr")]
    let _ = std::thread::Builder::new().name("log".into()).spawn(|| write_lines(messages));
}

/// From now on, every journal entry has the field NODE.
pub fn set_node(name: &NodeName) {
    NODE.get_or_init(|| name.clone());
}

pub fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

/// Gives the queued lines a moment to be written.
pub fn flush() {
    let (sender, written) = std::sync::mpsc::channel();
    if QUEUE.get().is_some_and(|queue| queue.try_send(Message::Flush(sender)).is_ok()) {
        let _ = written.recv_timeout(FLUSH_DEADLINE);
    }
}

/// The variable alone is not enough: a shell inside a service inherits it.
pub fn stderr_is_journal() -> bool {
    let stream = |stat: nix::sys::stat::FileStat| format!("{}:{}", stat.st_dev, stat.st_ino);
    let actual = nix::sys::stat::fstat(io::stderr()).ok().map(stream);
    env::var("JOURNAL_STREAM").is_ok_and(|named| Some(named) == actual)
}

/// Libraries stay silent: their debug output includes request headers.
fn filter() -> Targets {
    let level = env::var("HOSTLET_LOG").ok().and_then(|level| level.parse().ok());
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), level.unwrap_or(Level::INFO))
}

struct Enqueue {
    sender: mpsc::Sender<Message>,
    /// Two limits, so that a flood of notices cannot hide a warning.
    warnings: Mutex<RateLimit>,
    notices: Mutex<RateLimit>,
}

impl<S: Subscriber> Layer<S> for Enqueue {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let allowed = match *event.metadata().level() {
            Level::ERROR | Level::WARN => lock(&self.warnings).allow(),
            Level::INFO => lock(&self.notices).allow(),
            // Whoever sets HOSTLET_LOG wants every line.
            _ => true,
        };
        if !allowed
            || self.sender.try_send(Message::Line(Timestamp::now(), LogLine::of(event))).is_err()
        {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn open_journal() -> Option<Dispatch> {
    if !stderr_is_journal() {
        return None;
    }
    let priorities = PriorityMappings {
        info: Priority::Informational,
        debug: Priority::Debug,
        ..PriorityMappings::new()
    };
    let layer = tracing_journald::layer().ok()?;
    let layer = layer.with_field_prefix(None).with_priority_mappings(priorities);
    Some(tracing_subscriber::registry().with(filter()).with(layer).into())
}

fn write_lines(mut messages: mpsc::Receiver<Message>) {
    let journal = open_journal();
    let write = |time: Timestamp, line: LogLine| match &journal {
        Some(journal) => tracing::dispatcher::with_default(journal, || line.log()),
        None => {
            // A closed stderr must not stop the service.
            let text = format!("{time:.3} {:<5} {}\n", line.level, line.text);
            let _ = io::stderr().write_all(text.as_bytes());
        }
    };
    let mut reported = 0;
    while let Some(message) = messages.blocking_recv() {
        let dropped = dropped_lines();
        if dropped > reported {
            let text = format!("{} lines of this log were dropped.", dropped - reported);
            write(Timestamp::now(), LogLine::info(text));
            reported = dropped;
        }
        match message {
            Message::Line(time, line) => write(time, line),
            Message::Flush(waiter) => drop(waiter),
        }
    }
}
