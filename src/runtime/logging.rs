//! Sends logs to journald when systemd has connected stderr to it, and otherwise to stderr.

use std::{env, fmt, io};

use tracing::{Event, Level, Subscriber, field::Field};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

use crate::model::text::one_line;

/// Starts logging. In the journal, every entry also has `fields`.
pub fn start(fields: &[(&str, &str)]) {
    let level = env::var("HOSTLET_LOG").ok().and_then(|level| level.parse().ok());
    // Libraries stay silent: their debug output includes request headers.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level.unwrap_or(Level::INFO));
    let journal = stderr_is_journal().then(tracing_journald::layer).and_then(Result::ok);
    let journal = journal.map(|layer| {
        let info = Priority::Informational;
        let debug = Priority::Debug;
        layer
            .with_field_prefix(None)
            .with_priority_mappings(PriorityMappings { info, debug, ..PriorityMappings::new() })
            .with_custom_fields(fields.iter().copied())
    });
    let plain = journal.is_none().then_some(Stderr);
    // This fails only if logging has been started already, which is as good.
    let _ = tracing_subscriber::registry().with(ours).with(journal).with(plain).try_init();
}

/// The variable alone is not enough: a shell inside a service inherits it.
pub fn stderr_is_journal() -> bool {
    let stream = |stat: nix::sys::stat::FileStat| format!("{}:{}", stat.st_dev, stat.st_ino);
    let actual = nix::sys::stat::fstat(io::stderr()).ok().map(stream);
    env::var("JOURNAL_STREAM").is_ok_and(|named| Some(named) == actual)
}

/// Prints the message alone. Each is a full sentence, and the fields only repeat its parts.
struct Stderr;

impl<S: Subscriber> Layer<S> for Stderr {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                message = one_line(&format!("{value:?}"), 8192);
            }
        });
        let now = jiff::Timestamp::now();
        let level = event.metadata().level();
        // A closed stderr must not stop the service.
        let _ = io::Write::write_all(
            &mut io::stderr(),
            format!("{now:.3} {level:<5} {message}\n").as_bytes(),
        );
    }
}
