//! The Tables that `kubectl get` prints.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::field::{items, text};

const NONE: &str = "<none>";

pub const NAME: Column = Column::new("Name", |object| cell(object, "/metadata/name"));
pub const AGE: Column = Column::new("Age", |object| age(&object["metadata"]["creationTimestamp"]));

#[derive(Debug)]
pub struct Column {
    heading: &'static str,
    /// Whether only `-o wide` shows it.
    wide: bool,
    cell: fn(&Value) -> String,
}

impl Column {
    pub const fn new(heading: &'static str, cell: fn(&Value) -> String) -> Self {
        Self { heading, wide: false, cell }
    }

    pub const fn wide(heading: &'static str, cell: fn(&Value) -> String) -> Self {
        Self { heading, wide: true, cell }
    }

    fn definition(&self) -> Value {
        json!({
            "name": self.heading,
            "type": "string",
            "format": if self.heading == NAME.heading { "name" } else { "" },
            "description": "",
            "priority": u8::from(self.wide),
        })
    }
}

/// The value at a JSON pointer.
pub fn cell(object: &Value, pointer: &str) -> String {
    match object.pointer(pointer) {
        Some(Value::String(text)) if !text.is_empty() => text.clone(),
        Some(Value::String(_)) | None => NONE.into(),
        Some(other) => other.to_string(),
    }
}

pub fn joined<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let list = words.collect::<Vec<_>>().join(",");
    if list.is_empty() { NONE.into() } else { list }
}

/// The object's Ready condition, or null.
pub fn ready(object: &Value) -> &Value {
    items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == "Ready")
        .unwrap_or(&Value::Null)
}

pub fn age(time: &Value) -> String {
    let Ok(time) = text(time).parse::<Timestamp>() else { return NONE.into() };
    match (Timestamp::now().as_second() - time.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..10_800 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn definitions(columns: &[Column]) -> Value {
    columns.iter().map(Column::definition).collect()
}

pub fn cells(columns: &[Column], object: &Value) -> Value {
    columns.iter().map(|column| (column.cell)(object)).collect()
}
