//! Something that happened, to be shown by `kubectl describe`.

use serde::Serialize;

use super::text::one_line;

const MAX_MESSAGE: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum EventType {
    Normal,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub r#type: EventType,
    pub reason: String,
    pub message: String,
}

impl Event {
    pub fn normal(reason: &str, message: &str) -> Self {
        let message = one_line(message, MAX_MESSAGE);
        Self { r#type: EventType::Normal, reason: reason.into(), message }
    }

    pub fn warning(reason: &str, message: &str) -> Self {
        Self { r#type: EventType::Warning, ..Self::normal(reason, message) }
    }
}
