//! Names and values that Kubernetes restricts, checked once at construction.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

const MAX_SEGMENT: usize = 63;
const MAX_SUBDOMAIN: usize = 253;

/// Why a string is not valid. Each message completes "it ...".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("is empty, or has an empty part")]
    Empty,
    #[error("has a part of {length} characters, and the limit is {limit}")]
    TooLong { length: usize, limit: usize },
    #[error("contains {0:?}")]
    Character(char),
    #[error("has a part that does not begin and end with a letter or digit")]
    Edge,
}

fn check_word(word: &str, limit: usize, allowed: fn(char) -> bool) -> Result<(), Invalid> {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    if word.is_empty() {
        Err(Invalid::Empty)
    } else if let Some(bad) = word.chars().find(|&c| !allowed(c)) {
        Err(Invalid::Character(bad))
    } else if word.len() > limit {
        Err(Invalid::TooLong { length: word.len(), limit })
    } else if !word.starts_with(alphanumeric) || !word.ends_with(alphanumeric) {
        Err(Invalid::Edge)
    } else {
        Ok(())
    }
}

fn is_segment_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

fn check_subdomain(name: &str) -> Result<(), Invalid> {
    let allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.');
    check_word(name, MAX_SUBDOMAIN, allowed)?;
    name.split('.').try_for_each(|part| check_word(part, MAX_SUBDOMAIN, allowed))
}

fn check_qualified(key: &str) -> Result<(), Invalid> {
    let name = match key.split_once('/') {
        Some((prefix, name)) => check_subdomain(prefix).map(|()| name)?,
        None => key,
    };
    check_word(name, MAX_SEGMENT, is_segment_character)
}

fn check_value(value: &str) -> Result<(), Invalid> {
    if value.is_empty() { Ok(()) } else { check_word(value, MAX_SEGMENT, is_segment_character) }
}

macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $check:ident, $rule:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// What a valid one looks like, for error messages.
            pub const RULE: &'static str = $rule;

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Invalid;
            fn try_from(text: String) -> Result<Self, Invalid> {
                $check(&text).map(|()| Self(text))
            }
        }

        impl FromStr for $name {
            type Err = Invalid;
            fn from_str(text: &str) -> Result<Self, Invalid> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

checked_string!(
    /// A lower-case DNS subdomain, so it is also safe in a URL path.
    NodeName,
    check_subdomain,
    "at most 253 lower-case letters, digits, '-' and '.'"
);
checked_string!(
    /// The key of a label, annotation, taint or extended resource.
    QualifiedName,
    check_qualified,
    "an optional lower-case domain and '/', then at most 63 letters, digits, '-', '_' and '.'"
);
checked_string!(
    /// The value of a label or taint. It may be empty.
    LabelValue,
    check_value,
    "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
);

impl NodeName {
    /// Host names are not case-sensitive, and may be written with the root's final dot.
    pub fn from_host_name(host_name: &str) -> Result<Self, Invalid> {
        host_name.strip_suffix('.').unwrap_or(host_name).to_ascii_lowercase().try_into()
    }

    pub fn localhost() -> Self {
        Self("localhost".into())
    }

    /// Whether hosts have this name only until DHCP or cloud-init gives them their own.
    pub fn is_placeholder(host_name: &str) -> bool {
        const PLACEHOLDERS: [&str; 6] =
            ["", "(none)", "localhost", "localhost4", "localhost6", "ip6-localhost"];
        let first_label = host_name.split('.').next().unwrap_or_default();
        PLACEHOLDERS.iter().any(|placeholder| first_label.eq_ignore_ascii_case(placeholder))
    }

    /// The user that the Node authorizer takes for this Node.
    pub fn user(&self) -> String {
        format!("system:node:{self}")
    }
}

impl QualifiedName {
    /// Whether the prefix is `domain` or one of its subdomains.
    pub fn is_under(&self, domain: &str) -> bool {
        is_under(&self.0, domain)
    }
}

/// Whether the prefix of `key` is `domain` or one of its subdomains.
pub fn is_under(key: &str, domain: &str) -> bool {
    key.split_once('/')
        .and_then(|(prefix, _)| prefix.strip_suffix(domain))
        .is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
}

impl LabelValue {
    /// Makes any string valid, the same way every time: other characters become `_`, and the
    /// result is trimmed and cut to length.
    pub fn cleaned(text: &str) -> Self {
        let punctuation = |c: char| !c.is_ascii_alphanumeric();
        let replaced: String = text
            .trim_start_matches(punctuation)
            .chars()
            .map(|c| if is_segment_character(c) { c } else { '_' })
            .take(MAX_SEGMENT)
            .collect();
        Self(replaced.trim_end_matches(punctuation).to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_names_are_lowered_or_refused() {
        assert_eq!(NodeName::from_host_name("DBHost01").unwrap().as_str(), "dbhost01");
        assert_eq!(NodeName::from_host_name("a.example.").unwrap().as_str(), "a.example");
        assert_eq!(NodeName::from_host_name("db_01"), Err(Invalid::Character('_')));
        assert_eq!(NodeName::from_host_name("(none)"), Err(Invalid::Character('(')));
        assert_eq!(NodeName::from_host_name("a..b"), Err(Invalid::Empty));
        assert_eq!(NodeName::from_host_name("a-.b"), Err(Invalid::Edge));
    }

    #[test]
    fn keys_follow_the_kubernetes_rules() {
        for good in ["a", "A_b.c", "example.com/Rack"] {
            assert!(good.parse::<QualifiedName>().is_ok(), "{good}");
        }
        for bad in ["", "/a", "a/", "a/b/c", "Example.com/a", "a b", &"x".repeat(64)] {
            assert!(bad.parse::<QualifiedName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_domain_covers_its_subdomains_only() {
        assert!(is_under("k8s.io/a", "k8s.io") && is_under("x.k8s.io/a", "k8s.io"));
        assert!(!is_under("x-k8s.io/a", "k8s.io") && !is_under("k8s.io", "k8s.io"));
    }

    #[test]
    fn host_strings_are_cleaned() {
        assert_eq!(LabelValue::cleaned("5.4.51-v8+").as_str(), "5.4.51-v8");
        assert_eq!(LabelValue::cleaned("7 (Core)").as_str(), "7__Core");
        assert_eq!(LabelValue::cleaned("?!").as_str(), "");
    }

    #[test]
    fn cleaning_gives_a_valid_value_and_is_stable() {
        let mut rng = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "aZ9-_. +é\n\0漢".chars().collect();
        for _ in 0..5000 {
            let text: String =
                (0..rng.usize(..120)).map(|_| *rng.choice(&alphabet).unwrap()).collect();
            let cleaned = LabelValue::cleaned(&text);
            assert_eq!(cleaned.as_str().parse(), Ok(cleaned.clone()), "{text:?}");
            assert_eq!(LabelValue::cleaned(cleaned.as_str()), cleaned);
        }
    }
}
