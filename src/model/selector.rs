//! Label and field selectors.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::names::{LabelValue, QualifiedName};

const MAX_BYTES: usize = 16 << 10;

/// Matches what meets all of its requirements, so an empty one matches everything.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: BTreeMap<String, String>,
    pub match_expressions: Vec<Requirement>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Requirement {
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let new = |key: &str, operator, values: Vec<&str>| Self {
            key: key.trim().into(),
            operator,
            values: values.into_iter().map(|value| value.trim().into()).collect(),
        };
        if let Some((head, list)) = text.split_once('(') {
            let operator = match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => (key, Operator::In),
                [key, "notin"] => (key, Operator::NotIn),
                _ => return None,
            };
            return Some(new(operator.0, operator.1, list.strip_suffix(')')?.split(',').collect()));
        }
        let signs = [
            ("!=", Operator::NotIn),
            ("==", Operator::In),
            ("=", Operator::In),
            (">", Operator::Gt),
            ("<", Operator::Lt),
        ];
        let compared = signs.into_iter().find_map(|(sign, operator)| {
            text.split_once(sign).map(|(key, value)| new(key, operator, vec![value]))
        });
        compared.or(Some(match text.strip_prefix('!') {
            Some(key) => new(key, Operator::DoesNotExist, Vec::new()),
            None => new(text, Operator::Exists, Vec::new()),
        }))
    }

    /// Whether this is a valid requirement on a label.
    pub fn is_valid(&self) -> bool {
        let values = match self.operator {
            Operator::In | Operator::NotIn => !self.values.is_empty(),
            Operator::Exists | Operator::DoesNotExist => self.values.is_empty(),
            Operator::Gt | Operator::Lt => {
                matches!(&self.values[..], [number] if number.parse::<i64>().is_ok())
            }
        };
        values
            && self.key.parse::<QualifiedName>().is_ok()
            && self.values.iter().all(|value| value.parse::<LabelValue>().is_ok())
    }
}

impl Selector {
    /// Reads a selector such as `a=1,b notin (x,y),!c`.
    pub fn of_labels(text: &str) -> Option<Self> {
        Self::parse(text)
            .filter(|selector| selector.match_expressions.iter().all(Requirement::is_valid))
    }

    /// Reads a selector such as `metadata.name=a,type!=Normal`.
    pub fn of_fields(text: &str) -> Option<Self> {
        let compares = |r: &Requirement| {
            matches!(r.operator, Operator::In | Operator::NotIn) && r.values.len() == 1
        };
        Self::parse(text).filter(|selector| selector.match_expressions.iter().all(compares))
    }

    fn parse(text: &str) -> Option<Self> {
        if text.trim().is_empty() {
            return Some(Self::default());
        }
        let mut in_list = false;
        let parts = Some(text).filter(|text| text.len() <= MAX_BYTES)?.split(|c| {
            in_list = c == '(' || in_list && c != ')';
            c == ',' && !in_list
        });
        let match_expressions =
            parts.map(|part| Requirement::parse(part.trim())).collect::<Option<_>>()?;
        Some(Self { match_expressions, ..Self::default() })
    }

    pub fn matches<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.match_labels.iter().all(|(key, value)| value_of(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.accepts(value_of(&requirement.key)))
    }

    pub fn matches_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        self.matches(|key| labels.get(key).map(String::as_str))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.match_labels
            .keys()
            .chain(self.match_expressions.iter().map(|requirement| &requirement.key))
            .map(String::as_str)
    }

    /// The one value that `key` must have, if there is one.
    pub fn pinned(&self, key: &str) -> Option<&str> {
        self.match_expressions.iter().find_map(|requirement| match &requirement.values[..] {
            [value] if requirement.key == key && requirement.operator == Operator::In => {
                Some(value.as_str())
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        let labels =
            [("a", "1"), ("b", "x"), ("e", "")].map(|(k, v)| (k.to_owned(), v.to_owned())).into();
        let verdict =
            |text| Selector::of_labels(text).map(|selector| selector.matches_labels(&labels));
        for text in ["", "a", "!c", "a=1,b==x", "c!=1", "b in (x, y), a notin(2)", "a>0", "e="] {
            assert_eq!(verdict(text), Some(true), "{text}");
        }
        for text in ["c", "!a", "a=1,b=y", "c in (x)", "b<5", "c="] {
            assert_eq!(verdict(text), Some(false), "{text}");
        }
        for text in ["a=1,", "a in (1", "a b", "a=b=c", "a>x", "!a=1", "a in ((1))", "é"] {
            assert_eq!(verdict(text), None, "{text}");
        }
    }
}
