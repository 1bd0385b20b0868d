//! Reads the fields of an object that is held as JSON, and says what is wrong with one.

use std::{fmt::Display, str::FromStr};

use serde_json::Value;

use crate::model::text::one_line;

/// What is wrong with one field.
#[derive(Debug, Clone, PartialEq)]
pub struct FieldError {
    pub field: String,
    pub why: String,
}

impl FieldError {
    pub fn new(field: impl ToString, why: impl ToString) -> Self {
        Self { field: one_line(&field.to_string(), 400), why: one_line(&why.to_string(), 400) }
    }

    /// The same error, as seen from the object or list that has the field's parent as `name`.
    pub fn under(self, name: &dyn Display) -> Self {
        Self::new(format!("{name}.{}", self.field).trim_end_matches('.'), self.why)
    }
}

/// Empty unless `value` is a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless `value` is a list.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

/// The keys and values of a map of strings.
pub fn entries(value: &Value) -> impl Iterator<Item = (&str, &str)> + Clone {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), text(value)))
}

pub fn remove(field: &str, object: &mut Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(field);
    }
}

/// Makes `to[field]` what `from[field]` is, even if that is absent.
pub fn copy(field: &str, from: &Value, to: &mut Value) {
    match from.get(field) {
        Some(value) => to[field] = value.clone(),
        None => remove(field, to),
    }
}

/// Fails unless `text` is a valid `T`.
pub fn check<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<(), FieldError> {
    text.parse::<T>().map(drop).map_err(|why| FieldError::new(field, format!("{text:?} {why}")))
}

pub fn require(holds: bool, field: &str, why: &str) -> Result<(), FieldError> {
    if holds { Ok(()) } else { Err(FieldError::new(field, why)) }
}
