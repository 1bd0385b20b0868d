//! The types of an object's fields. What is stored has exactly these, so that no writer can leave
//! something that makes a list unreadable to every client.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::field::FieldError;
use crate::model::{meta::whole_seconds, quantity::Quantity};

/// The names of some fields of an object, and the schema that they share.
pub type Fields = (&'static [&'static str], Schema);

#[derive(Debug)]
pub enum Schema {
    Text,
    Flag,
    Number,
    Time,
    MicroTime,
    Quantity,
    Base64,
    /// With the most items that it may have.
    List(usize, &'static Schema),
    /// With the most entries that it may have.
    Map(usize, &'static Schema),
    /// A field that Kubernetes serves even when it is empty, and that typed clients rely on.
    Always(&'static Schema),
    Object(&'static [Fields]),
}

impl Schema {
    /// Makes `value` canonical. Unknown fields are removed, and their paths added to `unknown`.
    pub fn conform(&self, value: &mut Value, unknown: &mut Vec<String>) -> Result<(), FieldError> {
        let fits = match (self, &mut *value) {
            (Self::Text, Value::String(_)) | (Self::Flag, Value::Bool(_)) => true,
            (Self::Number, Value::Number(number)) => {
                number.as_i64().is_some_and(|number| i32::try_from(number).is_ok())
            }
            (Self::Time, Value::String(text)) => {
                rewrite(text, |time| whole_seconds(time).to_string())
            }
            (Self::MicroTime, Value::String(text)) => {
                let digits = text
                    .split_once('.')
                    .map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
                digits == 6 && rewrite(text, |time| format!("{time:.6}"))
            }
            (Self::Quantity, Value::Number(number)) => {
                *value = number.to_string().into();
                return self.conform(value, unknown);
            }
            (Self::Quantity, Value::String(text)) => Quantity::is_well_formed(text),
            (Self::Base64, Value::String(text)) => BASE64_STANDARD.decode(text).is_ok(),
            (Self::Always(schema), _) => return schema.conform(value, unknown),
            (Self::List(_, schema), Value::Array(items)) => {
                return items
                    .iter_mut()
                    .enumerate()
                    .try_for_each(|(index, item)| schema.within(&index, item, unknown));
            }
            (Self::Map(_, schema), Value::Object(entries)) => {
                return entries
                    .iter_mut()
                    .try_for_each(|(key, entry)| schema.within(key, entry, unknown));
            }
            (Self::Object(fields), Value::Object(entries)) => {
                return conform_fields(fields, entries, unknown);
            }
            _ => false,
        };
        if fits {
            Ok(())
        } else {
            Err(FieldError::new("", format!("expected {}", self.description())))
        }
    }

    /// Fails if a list or map has grown past its limit, plus `headroom`. One that is over the limit
    /// already may stay so. Both values conform, and `old` is null where there was none.
    pub fn check_lengths(
        &self,
        new: &Value,
        old: &Value,
        headroom: usize,
    ) -> Result<(), FieldError> {
        let check = |length: usize, old_length: Option<usize>, limit: usize| {
            if length <= (limit + headroom).max(old_length.unwrap_or(0)) {
                return Ok(());
            }
            Err(FieldError::new("", format!("must have at most {limit} items")))
        };
        match (self, new) {
            (Self::Always(schema), _) => schema.check_lengths(new, old, headroom),
            (Self::Map(limit, _), Value::Object(entries)) => {
                check(entries.len(), old.as_object().map(Map::len), *limit)
            }
            (Self::List(limit, schema), Value::Array(items)) => {
                check(items.len(), old.as_array().map(Vec::len), *limit)?;
                items.iter().enumerate().try_for_each(|(index, item)| {
                    schema
                        .check_lengths(item, &old[index], headroom)
                        .map_err(|error| error.under(&index))
                })
            }
            (Self::Object(fields), Value::Object(entries)) => {
                entries.iter().try_for_each(|(name, value)| {
                    let Some(schema) = schema_of(fields, name) else { return Ok(()) };
                    schema
                        .check_lengths(value, &old[name], headroom)
                        .map_err(|error| error.under(name))
                })
            }
            _ => Ok(()),
        }
    }

    /// What Go's zero value of this type is in JSON.
    fn zero(&self) -> Value {
        match self {
            Self::Always(schema) => schema.zero(),
            Self::Number => 0.into(),
            Self::Object(fields) => {
                let mut entries = Map::new();
                add_missing(fields, &mut entries);
                entries.into()
            }
            _ => "".into(),
        }
    }

    /// Conforms a part of something, and puts the part's `name` before the paths that it gives.
    fn within(
        &self,
        name: &dyn std::fmt::Display,
        value: &mut Value,
        unknown: &mut Vec<String>,
    ) -> Result<(), FieldError> {
        let known = unknown.len();
        let under = |path: &str| format!("{name}.{path}").trim_end_matches('.').to_owned();
        let result = self.conform(value, unknown);
        unknown[known..].iter_mut().for_each(|path| *path = under(path));
        result.map_err(|error| error.under(name))
    }

    fn description(&self) -> &'static str {
        match self {
            Self::Text => "a string",
            Self::Flag => "true or false",
            Self::Number => "a 32-bit whole number",
            Self::Time => "an RFC 3339 time",
            Self::MicroTime => "an RFC 3339 time with six fractional digits",
            Self::Quantity => "a quantity such as 4 or 16Gi",
            Self::Base64 => "base64",
            Self::Always(schema) => schema.description(),
            Self::List(..) => "a list",
            Self::Map(..) | Self::Object(_) => "an object",
        }
    }
}

fn rewrite(text: &mut String, format: fn(Timestamp) -> String) -> bool {
    let Ok(time) = text.parse::<Timestamp>() else { return false };
    let canonical = format(time);
    // Go cannot read a year that has a sign.
    if text.starts_with(['-', '+']) || canonical.starts_with('-') {
        return false;
    }
    *text = canonical;
    true
}

fn schema_of<'a>(fields: &'a [Fields], name: &str) -> Option<&'a Schema> {
    fields.iter().find(|(names, _)| names.contains(&name)).map(|(_, schema)| schema)
}

fn add_missing(fields: &[Fields], entries: &mut Map<String, Value>) {
    for (names, schema) in fields.iter().filter(|(_, schema)| matches!(schema, Schema::Always(_))) {
        for &name in *names {
            if !entries.contains_key(name) {
                entries.insert(name.into(), schema.zero());
            }
        }
    }
}

fn conform_fields(
    fields: &[Fields],
    entries: &mut Map<String, Value>,
    unknown: &mut Vec<String>,
) -> Result<(), FieldError> {
    let mut result = Ok(());
    entries.retain(|name, value| {
        let Some(schema) = schema_of(fields, name) else {
            if unknown.len() < 8 {
                unknown.push(name.clone());
            }
            return false;
        };
        if !value.is_null() && result.is_ok() {
            result = schema.within(name, value, unknown);
        }
        // Kubernetes leaves empty values out of its JSON.
        match value {
            Value::Null | Value::Bool(false) => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(entries) => !entries.is_empty() || matches!(schema, Schema::Object(_)),
            _ => true,
        }
    });
    add_missing(fields, entries);
    result
}
