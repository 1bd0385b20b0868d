//! Labels as lines of text: node-feature-discovery's `features.d` files, and commands' output.

use jiff::Timestamp;

use crate::model::{
    declared::{Labels, MAX_LABELS},
    names::{LabelValue, QualifiedName},
    text::{abbreviate_list, one_line},
};

pub const FEATURE_DOMAIN: &str = "feature.node.kubernetes.io";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dialect {
    /// A bare name is a feature, and, as in NFD, most of kubernetes.io is closed to it.
    FeatureFile,
    Command,
}

#[derive(Debug, Default, PartialEq)]
pub struct LabelFile {
    pub labels: Labels,
    /// When the first of them expires.
    pub expiry: Option<Timestamp>,
    /// Each bad line's number, and what is wrong with it.
    pub faults: Vec<(usize, String)>,
}

impl LabelFile {
    /// The first few bad lines, if there are any. `place` comes before each line's number.
    pub fn bad_lines(&self, place: &str) -> Option<String> {
        if self.faults.is_empty() {
            return None;
        }
        Some(abbreviate_list(
            self.faults.iter().map(|(number, fault)| format!("{place}{number}: {fault}")),
        ))
    }
}

pub fn read(text: &str, dialect: Dialect, now: Timestamp) -> LabelFile {
    let mut parsed = LabelFile::default();
    let mut expiry = None;
    let mut hidden = false;
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
        if let Some(comment) = line.strip_prefix('#').map(str::trim) {
            hidden |= comment == "+no-label";
            match comment.strip_prefix("+expiry-time=").map(|time| time.trim().parse::<Timestamp>())
            {
                Some(Ok(time)) => expiry = Some(time),
                Some(Err(_)) => {
                    parsed.faults.push((number, "the time is not like 2030-01-31T12:00:00Z".into()))
                }
                None => {}
            }
        } else if !line.is_empty()
            && !std::mem::take(&mut hidden)
            && expiry.is_none_or(|time| time > now)
        {
            match label(line, dialect) {
                Ok(_) if parsed.labels.len() >= MAX_LABELS => {
                    parsed
                        .faults
                        .push((number, format!("it is past the limit of {MAX_LABELS} labels")));
                    break;
                }
                Ok((key, value)) => {
                    parsed.labels.insert(key, value);
                    parsed.expiry = parsed.expiry.into_iter().chain(expiry).min();
                }
                Err(fault) => parsed.faults.push((number, fault)),
            }
        }
    }
    parsed
}

fn label(line: &str, dialect: Dialect) -> Result<(QualifiedName, LabelValue), String> {
    let (key, value) =
        line.split_once('=').map_or((line, "true"), |(key, value)| (key.trim(), value.trim()));
    let is_file = dialect == Dialect::FeatureFile;
    let full = if is_file && !key.contains('/') {
        format!("{FEATURE_DOMAIN}/{key}")
    } else {
        key.to_owned()
    };
    let key: QualifiedName = full.parse().map_err(|why| format!("the key {why}"))?;
    let open = key.is_under(FEATURE_DOMAIN) || key.is_under("profile.node.kubernetes.io");
    if key.is_under("hostlet.dev") || is_file && key.is_under("kubernetes.io") && !open {
        return Err(format!("{} is in a reserved domain", one_line(key.as_str(), 100)));
    }
    let value = value.parse().map_err(|why| format!("the value of {key} {why}"))?;
    Ok((key, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(parsed: &LabelFile) -> String {
        parsed.labels.iter().map(|(key, value)| format!("{key}={value} ")).collect()
    }

    #[test]
    fn nfds_format_is_read_and_a_bad_line_costs_only_itself() {
        let text = "\u{feff}# a comment\r\ngpu\r\na.b/c = 1\r\nbad=two words\n# \
                    +no-label\nhidden\nkubernetes.io/os=x\n# \
                    +expiry-time=1969-01-01T00:00:00Z\nold\n# \
                    +expiry-time=1971-01-01T00:00:00+01:00\na.b/d=";
        let parsed = read(text, Dialect::FeatureFile, Timestamp::UNIX_EPOCH);
        assert_eq!(labels(&parsed), "a.b/c=1 a.b/d= feature.node.kubernetes.io/gpu=true ");
        assert_eq!(parsed.faults.iter().map(|fault| fault.0).collect::<Vec<_>>(), [4, 7]);
        assert_eq!(parsed.expiry, "1970-12-31T23:00:00Z".parse().ok());
    }

    #[test]
    fn a_commands_keys_are_taken_as_they_are() {
        let parsed = read(
            "role=primary\ntopology.kubernetes.io/zone=a\nhostlet.dev/host=no",
            Dialect::Command,
            Timestamp::UNIX_EPOCH,
        );
        assert_eq!(
            (labels(&parsed).as_str(), parsed.faults.len()),
            ("role=primary topology.kubernetes.io/zone=a ", 1)
        );
    }
}
