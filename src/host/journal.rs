//! Reads the journal through `journalctl`, with no shell and each value in its own argument.

use std::process::Stdio;

use jiff::Timestamp;
use tokio::process::Command;

use super::facts;
use crate::model::unit::Unit;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Query {
    /// With none, it is the kernel's log that is read.
    pub units: Vec<Unit>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub tail: Option<u32>,
    pub boot: Option<i32>,
    pub pattern: Option<String>,
    /// A syslog level: this and the more urgent ones.
    pub priority: Option<u8>,
    pub follow: bool,
}

impl Query {
    /// Only by reading backwards does every `journalctl` find the last N matches.
    pub fn is_newest_first(&self) -> bool {
        self.pattern.is_some() && self.tail.is_some() && !self.follow
    }

    /// The child is killed when it is dropped.
    pub fn command(&self) -> Command {
        let mut command = Command::new("journalctl");
        command.args(["--no-pager", "--quiet", "--utc", "--output=short-precise"]);
        command.args(self.units.iter().map(|unit| format!("--unit={unit}")));
        let time =
            |time: Timestamp| format!("@{}.{:06}", time.as_second(), time.subsec_microsecond());
        let options = [
            self.since.map(|since| format!("--since={}", time(since))),
            self.until.map(|until| format!("--until={}", time(until))),
            self.tail.map(|lines| format!("--lines={lines}")),
            // To follow means this boot, which journalctl would look up in the sandbox's /proc.
            self.boot.or((self.follow && self.since.is_none()).then_some(0)).map(|boot| {
                format!("--boot={}{boot:+}", facts::boot_id().unwrap_or_default().replace('-', ""))
            }),
            self.pattern.as_ref().map(|pattern| format!("--grep={pattern}")),
            self.priority.map(|priority| format!("--priority={priority}")),
            self.follow.then(|| "--follow".into()),
            self.is_newest_first().then(|| "--reverse".into()),
            self.units.is_empty().then(|| "_TRANSPORT=kernel".into()),
        ];
        command.args(options.into_iter().flatten()).env_remove("NOTIFY_SOCKET");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }
}

/// `journalctl --reverse` output, oldest first. An entry's further lines begin with a space.
pub fn oldest_first(output: &[u8]) -> Vec<u8> {
    let lines: Vec<&[u8]> = output.split_inclusive(|&byte| byte == b'\n').collect();
    let entries = lines.chunk_by(|_, next| next.starts_with(b" "));
    entries.rev().flat_map(|entry| entry.concat()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_entrys_lines_stay_in_order() {
        assert_eq!(super::oldest_first(b"c\nb\n  b2\na\n"), b"a\nb\n  b2\nc\n");
    }
}
