//! What every command needs: its result, its output and a runtime.

use std::{
    io::{self, Write},
    time::Duration,
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::{
    config::ConfigError,
    model::problem::{Problem, Reason},
};

#[derive(Debug)]
pub enum Failed {
    Configuration(Problem),
    Usage(Problem),
    Otherwise(Problem),
    /// The command has printed all there is to say.
    Quietly,
}

pub type CommandResult<T = ()> = Result<T, Failed>;

impl From<ConfigError> for Failed {
    fn from(error: ConfigError) -> Self {
        Self::Configuration(error.problem())
    }
}

impl From<Problem> for Failed {
    fn from(problem: Problem) -> Self {
        if problem.reason == Reason::BadHostName {
            Self::Configuration(problem)
        } else {
            Self::Otherwise(problem)
        }
    }
}

/// Writes a command's result. A reader that has gone, as `head` does, is no error.
pub fn print(text: impl AsRef<[u8]>) -> CommandResult {
    match io::stdout().write_all(text.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Problem::new(Reason::Output, format!("Cannot write the output: {error}"), "")
                .into())
        }
        _ => Ok(()),
    }
}

/// Tells the operator how a command is getting on.
pub fn say(line: &str) {
    let _ = print(format!("{line}\n"));
}

/// Runs `work` on one thread, and does not wait for a blocked read when it is done.
pub fn block_on<T>(work: impl Future<Output = Result<T, Problem>>) -> CommandResult<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Each pool has a bound of its own, and this one must not come first.
        .max_blocking_threads(2048)
        // Past the resync timer, so that its workers are not started anew each time.
        .thread_keep_alive(Duration::from_secs(90))
        .build()
        .map_err(|error| Problem::new(Reason::Runtime, format!("Cannot start: {error}"), ""))?;
    let result = runtime.block_on(Box::pin(work));
    runtime.shutdown_background();
    Ok(result?)
}

/// Reads an argument such as `30s`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let with_unit = || text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    let duration = text.parse().ok().map(Duration::from_secs).or_else(with_unit);
    let century = Duration::from_secs(100 * 365 * 24 * 3600);
    duration.filter(|&duration| duration <= century).ok_or("expected a time such as 30s, 5m or 24h")
}

/// Each connection and each running command takes descriptors. If the limit cannot be raised, a
/// small fleet still fits, and commands take turns.
pub fn raise_descriptor_limit() {
    raise_descriptor_limit_to(u64::MAX);
}

/// Enough for the most checks and commands. They inherit it, and some close every descriptor up to it.
pub const AGENT_DESCRIPTORS: u64 = 2048;

pub fn raise_descriptor_limit_to(wanted: u64) {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < wanted.min(hard)
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, wanted.min(hard), hard);
    }
}
