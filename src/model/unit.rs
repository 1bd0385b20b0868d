//! The name of a systemd unit.

use std::{fmt, str::FromStr};

/// A full name, with its type. It has no wildcard, so it names one unit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unit(String);

const TYPES: [&str; 11] = [
    "service",
    "socket",
    "timer",
    "mount",
    "automount",
    "swap",
    "path",
    "scope",
    "target",
    "device",
    "slice",
];

impl Unit {
    pub const RULE: &str = "a unit's name: at most 255 letters, digits and -_.:@\\";

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether a pattern with `*` and `?` matches the name, with or without `.service`.
    pub fn matches(&self, pattern: &str) -> bool {
        let pattern = wildmatch::WildMatch::new(pattern);
        pattern.matches(&self.0)
            || self.0.strip_suffix(".service").is_some_and(|short| pattern.matches(short))
    }
}

impl FromStr for Unit {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:@\\".contains(c);
        if !(1..=255).contains(&name.len()) || !name.chars().all(allowed) {
            return Err("is not a unit's name");
        }
        let has_type = name.rsplit_once('.').is_some_and(|(_, suffix)| TYPES.contains(&suffix));
        Ok(Self(if has_type { name.to_owned() } else { format!("{name}.service") }))
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
