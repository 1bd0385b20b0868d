//! Reads the journal through `journalctl`, with no shell and each value in its own argument.
//!
//! Before systemd 254, `--lines` gives the last lines only if no time or pattern narrows them. So
//! such a query takes two runs: one reads backwards to find the lines, and one prints them in order.

use std::{io, process::Stdio};

use jiff::Timestamp;
use tokio::process::{Child, Command};

use super::facts;
use crate::model::unit::Unit;

/// Later than any entry. With `--reverse` and no `--until`, systemd 239 skips the newest `--lines`.
const FAR_FUTURE: Timestamp = Timestamp::constant(1 << 34, 0);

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

/// What one run of `journalctl` does for a query.
#[derive(Debug, Clone)]
pub enum Pass {
    Print,
    /// Lists the place of each of the last lines, newest first, for [`Tail::read_line`].
    FindTail,
    PrintTail(Tail),
}

/// Where a query's last lines are.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tail {
    /// The oldest line's. `None` if there are no lines.
    cursor: Option<String>,
    newest: Option<Timestamp>,
}

impl Tail {
    /// Takes in a line of the journal's export format.
    pub fn read_line(&mut self, line: &str) {
        if let Some(cursor) = line.strip_prefix("__CURSOR=") {
            self.cursor = Some(cursor.into());
        } else if let Some(microseconds) = line.strip_prefix("__REALTIME_TIMESTAMP=") {
            let time = microseconds.parse().ok().and_then(|n| Timestamp::from_microsecond(n).ok());
            self.newest = self.newest.max(time);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.cursor.is_none()
    }
}

impl Query {
    pub fn needs_two_passes(&self) -> bool {
        self.tail.is_some()
            && (self.since.is_some() || self.until.is_some() || self.pattern.is_some())
    }

    /// Blocks. The child is killed when it is dropped.
    pub fn spawn(&self, pass: &Pass) -> io::Result<Child> {
        Command::new("journalctl")
            .args(self.arguments(pass, &facts::boot_id().unwrap_or_default()))
            .env_remove("NOTIFY_SOCKET")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
    }

    fn arguments(&self, pass: &Pass, boot_id: &str) -> Vec<String> {
        let mut arguments = Vec::from(["--no-pager", "--quiet", "--utc"].map(String::from));
        arguments.extend(self.filters(boot_id));
        let lines = self.tail.map(|lines| format!("--lines={lines}"));
        let since = self.since.map(|since| time_option("since", since));
        let mut until = self.until;
        match pass {
            Pass::Print => arguments.extend(since.into_iter().chain(lines)),
            Pass::FindTail => {
                arguments.extend(since.into_iter().chain(lines));
                // No field that a unit writes is printed, so none can pose as a cursor.
                let options = ["--reverse", "--output=export", "--output-fields=_BOOT_ID"];
                arguments.extend(options.map(String::from));
                arguments.push(time_option("until", until.unwrap_or(FAR_FUTURE)));
                return arguments;
            }
            Pass::PrintTail(Tail { cursor: None, .. }) => arguments.push("--lines=0".into()),
            Pass::PrintTail(Tail { cursor: Some(cursor), newest }) => {
                arguments.extend([format!("--cursor={cursor}"), "--no-tail".into()]);
                if !self.follow {
                    // Lines that came after the first pass would make too many.
                    until = *newest;
                }
            }
        }
        arguments.push("--output=short-precise".into());
        arguments.extend(until.map(|until| time_option("until", until)));
        if self.follow {
            arguments.push("--follow".into());
        }
        arguments
    }

    fn filters(&self, boot_id: &str) -> Vec<String> {
        let mut filters: Vec<_> = self.units.iter().map(|unit| format!("--unit={unit}")).collect();
        if self.units.is_empty() {
            filters.push("_TRANSPORT=kernel".into());
        }
        // To follow with no --since means this boot, which journalctl would look up in the sandbox's
        // /proc. A tail is printed from a cursor, and so with no --since.
        let follows_this_boot = self.follow && (self.since.is_none() || self.tail.is_some());
        if self.boot.is_some() || follows_this_boot {
            let offset = self.boot.unwrap_or(0);
            filters.push(format!("--boot={}{offset:+}", boot_id.replace('-', "")));
        }
        filters.extend(self.pattern.as_ref().map(|pattern| format!("--grep={pattern}")));
        filters.extend(self.priority.map(|priority| format!("--priority={priority}")));
        filters
    }
}

fn time_option(name: &str, time: Timestamp) -> String {
    format!("--{name}=@{}.{:06}", time.as_second(), time.subsec_microsecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrowed_tail_is_found_backwards_and_printed_from_its_cursor() {
        let query = Query { tail: Some(2), pattern: Some("a".into()), ..Query::default() };
        assert!(query.needs_two_passes());
        let search = query.arguments(&Pass::FindTail, "").join(" ");
        assert!(search.contains("--reverse") && search.contains("--until="), "{search}");

        let mut tail = Tail::default();
        let export = "__CURSOR=new\n__REALTIME_TIMESTAMP=2000001\n\n\
                      __CURSOR=old\n__REALTIME_TIMESTAMP=1000000\n";
        export.lines().for_each(|line| tail.read_line(line));
        let print = query.arguments(&Pass::PrintTail(tail), "").join(" ");
        assert!(print.contains("--cursor=old") && print.contains("--until=@2.000001"), "{print}");
        // A recent journalctl takes --grep with --lines to mean --reverse.
        assert!(!print.contains("--lines"), "{print}");
    }
}
