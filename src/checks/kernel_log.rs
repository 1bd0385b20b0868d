//! Follows /dev/kmsg.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::mpsc;

use crate::{
    host::peephole::{self, Request},
    model::check::{Outcome, Pattern},
    runtime::{poll_fd::PollFd, task::lock},
};

/// It may block.
pub fn open(path: &Path) -> io::Result<File> {
    if path == Path::new(peephole::KERNEL_LOG) {
        Request::KernelLog.open()
    } else {
        peephole::open_without_blocking(path)
    }
}

pub struct Reader {
    readiness: PollFd,
    lines: BufReader<File>,
    line: Vec<u8>,
}

impl Reader {
    pub fn new(file: File) -> io::Result<Self> {
        // The kernel gives a record whole or not at all, and its longest has 8 KiB.
        let lines = BufReader::with_capacity(8192, file.try_clone()?);
        Ok(Self { readiness: PollFd::of(file.into())?, lines, line: Vec::new() })
    }

    /// `None` if there is no more for now.
    pub fn next_line(&mut self) -> io::Result<Option<String>> {
        loop {
            match self.lines.read_until(b'\n', &mut self.line) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) => {
                    return Ok(Some(
                        String::from_utf8_lossy(std::mem::take(&mut self.line).trim_ascii_end())
                            .into_owned(),
                    ));
                }
                // Records were overwritten before we came to them. The next read goes on from
                // there.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn more(&self) -> io::Result<()> {
        self.readiness.news().await
    }
}

/// The patterns that checks are waiting for.
#[derive(Clone, Default)]
pub struct Patterns(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    checks: Vec<(Pattern, mpsc::Sender<Outcome>)>,
    /// Why the log cannot be read.
    blind: Option<String>,
}

pub struct Matches(mpsc::Receiver<Outcome>, Patterns);

impl Patterns {
    pub fn follow(&self, pattern: &Pattern) -> Matches {
        // Twice what the reader takes in before it lets the checks run.
        let (sender, matches) = mpsc::channel(128);
        let mut waiting = lock(&self.0);
        let _ = waiting.blind.clone().map(|why| sender.try_send(Outcome::Unknown(why)));
        waiting.checks.retain(|(_, check)| !check.is_closed());
        waiting.checks.push((pattern.clone(), sender));
        Matches(matches, self.clone())
    }

    /// Returns whether any matched.
    pub fn offer(&self, message: &str) -> bool {
        let mut matched = false;
        for (_, check) in
            lock(&self.0).checks.iter().filter(|(pattern, _)| pattern.0.is_match(message))
        {
            matched |= check.try_send(Outcome::Fail(message.into())).is_ok();
        }
        matched
    }

    pub fn set_blind(&self, why: Option<String>) {
        let mut waiting = lock(&self.0);
        for (_, check) in &waiting.checks {
            let _ = why.clone().map(|why| check.try_send(Outcome::Unknown(why)));
        }
        waiting.blind = why;
    }
}

impl Matches {
    /// Fails as soon as a message matches, and passes after `quiet` without one.
    pub async fn next(&mut self, quiet: Duration) -> Outcome {
        let matched = tokio::time::timeout(quiet, self.0.recv()).await.ok().flatten();
        matched.unwrap_or_else(|| {
            lock(&self.1.0).blind.clone().map_or(Outcome::Pass, Outcome::Unknown)
        })
    }
}
