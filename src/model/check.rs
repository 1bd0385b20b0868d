//! What an operator asks hostlet to look at, again and again.

use std::{fmt, path::PathBuf, str::FromStr, time::Duration};

use hyper::Uri;

use super::unit::Unit;

/// The condition is True while the probe fails.
#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    pub condition: String,
    pub probe: Probe,
    pub schedule: Schedule,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Schedule {
    pub interval: Duration,
    pub timeout: Duration,
    /// How many results in a row it takes to turn bad, and to turn good.
    pub failures: u32,
    pub successes: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Probe {
    Command(CommandLine, ExitCodes),
    Unit(Unit),
    Network(Target),
    Mount(MountRule),
    KernelLog(Pattern),
}

/// Run as it is, with no shell.
#[derive(Debug, Clone, PartialEq)]
pub struct CommandLine {
    pub program: PathBuf,
    pub arguments: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ExitCodes {
    /// Any but 0 is a problem.
    Plain,
    /// As node-problem-detector reads them: only 1 is a problem, and the rest are Unknown.
    Npd,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub host: String,
    pub port: u16,
    /// With none, it is enough that the port takes a connection.
    pub url: Option<Uri>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct MountRule {
    pub path: PathBuf,
    /// False for a `path` check, which judges whichever file system holds the path.
    pub must_be_mount_point: bool,
    pub writable: bool,
    pub min_free: Space,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Space {
    Percent(u8),
    Bytes(u64),
}

#[derive(Debug, Clone)]
pub struct Pattern(pub regex_lite::Regex);

/// Prints labels.
#[derive(Debug, Clone, PartialEq)]
pub struct LabelCommand {
    /// Stands for it on the Node, where its arguments must not be shown.
    pub name: String,
    pub command: CommandLine,
    pub schedule: Schedule,
    /// How long its labels outlast its last success. `None` is for ever.
    pub keep: Option<Duration>,
}

/// One result of a probe.
#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Pass,
    Fail(String),
    Unknown(String),
}

impl Target {
    /// Reads `HOST:PORT`, or a port of `host`.
    pub fn tcp(text: &str, host: &str) -> Option<Self> {
        if let Ok(port @ 1..) = text.parse() {
            return Some(Self { host: host.into(), port, url: None });
        }
        let target = Self::http(&format!("http://{text}"))?;
        let has_port = text.ends_with(&format!(":{}", target.port));
        if has_port { Some(Self { url: None, ..target }) } else { None }
    }

    pub fn http(text: &str) -> Option<Self> {
        let url: Uri = text.parse().ok()?;
        let authority = url.authority()?.as_str();
        let host = url.host()?;
        let port = match url.scheme_str()? {
            "http" | "https" if authority != host => {
                authority.strip_prefix(host)?.strip_prefix(':')?.parse().ok()?
            }
            "http" => 80,
            "https" => 443,
            _ => return None,
        };
        let host = host.trim_matches(['[', ']']).to_owned();
        if port == 0 || host.is_empty() {
            return None;
        }
        Some(Self { host, port, url: Some(url) })
    }
}

/// Without the URL's path and query, which may hold a secret.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.host, self.port)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let built = regex_lite::RegexBuilder::new(text).size_limit(64 << 10).build();
        built.map(Self).map_err(|error| format!("is not a pattern: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_read_as_people_write_them() {
        let tcp = |text| Target::tcp(text, "here").map(|target| target.to_string());
        assert_eq!(
            ["5432", "db:1", "[::1]:2"].map(|text| tcp(text).unwrap()),
            ["here port 5432", "db port 1", "::1 port 2"]
        );
        assert_eq!(["db", "db:", ":80", "0", "db:99999", "a@db:1"].map(tcp), [const { None }; 6]);
        assert_eq!(Target::http("https://db/up?key=1").unwrap().to_string(), "db port 443");
        assert_eq!(["db/up", "ftp://db", "http://a:b@db/"].map(Target::http), [const { None }; 3]);
    }
}
