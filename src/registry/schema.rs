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
    List(&'static Schema),
    Map(&'static Schema),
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
            (Self::Quantity, Value::String(text)) => {
                Quantity::parse(text.strip_prefix('-').unwrap_or(text)).is_some()
            }
            (Self::Base64, Value::String(text)) => BASE64_STANDARD.decode(text).is_ok(),
            (Self::List(schema), Value::Array(items)) => {
                return items
                    .iter_mut()
                    .enumerate()
                    .try_for_each(|(index, item)| schema.within(&index, item, unknown));
            }
            (Self::Map(schema), Value::Object(entries)) => {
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
        result.map_err(|error| FieldError::new(under(&error.field), error.why))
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
            Self::List(_) => "a list",
            Self::Map(_) | Self::Object(_) => "an object",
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

fn conform_fields(
    fields: &[Fields],
    entries: &mut Map<String, Value>,
    unknown: &mut Vec<String>,
) -> Result<(), FieldError> {
    let mut result = Ok(());
    entries.retain(|name, value| {
        let Some((_, schema)) = fields.iter().find(|(names, _)| names.contains(&name.as_str()))
        else {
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
    result
}
