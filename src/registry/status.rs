//! A request's failure, as the `Status` object that Kubernetes clients understand.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::{Value, json};

use super::{field::FieldError, kind::Kind};
use crate::{
    https::reply::{self, JSON, Reply},
    model::text::one_line,
};

pub type Result<T, E = Status> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq)]
pub struct Status {
    pub code: StatusCode,
    reason: &'static str,
    message: String,
    details: Value,
}

impl Status {
    /// With the reason that Kubernetes gives for `code`.
    pub fn new(code: StatusCode, message: impl AsRef<str>) -> Self {
        let reason = match code.as_u16() {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "InternalError",
        };
        Self { code, reason, message: one_line(message.as_ref(), 2048), details: json!({}) }
    }

    pub fn bad_request(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn unauthorized() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "Unauthorized")
    }

    pub fn not_allowed(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, message)
    }

    pub fn expired() -> Self {
        Self::new(StatusCode::GONE, "too old resource version: list again")
    }

    /// Clients know this one by its cause, and list again with no version.
    pub fn version_too_large() -> Self {
        let message = "Too large resource version";
        let details =
            json!({"causes": [{"reason": "ResourceVersionTooLarge", "message": message}]});
        Self { details, ..Self::new(StatusCode::GATEWAY_TIMEOUT, message) }
    }

    pub fn too_many_requests(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, message).retry_after(Duration::ZERO)
    }

    /// Rounds `wait` up to whole seconds.
    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.details["retryAfterSeconds"] = (wait.as_secs() + 1).into();
        self
    }

    pub fn out_of_scope(what: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            format!(
                "this is a hostlet registry of Nodes, not a Kubernetes cluster: it has no {what}"
            ),
        )
    }

    fn about(code: StatusCode, kind: &Kind, name: &str, what: &str) -> Self {
        let plural = kind.plural;
        let name = one_line(name, 300);
        let details = json!({"name": name, "group": kind.group, "kind": plural});
        Self { details, ..Self::new(code, format!("{plural} {name:?} {what}")) }
    }

    pub fn not_found(kind: &Kind, name: &str) -> Self {
        Self::about(StatusCode::NOT_FOUND, kind, name, "not found")
    }

    pub fn exists(kind: &Kind, name: &str) -> Self {
        Self {
            reason: "AlreadyExists",
            ..Self::about(StatusCode::CONFLICT, kind, name, "already exists")
        }
    }

    pub fn conflict(kind: &Kind, name: &str) -> Self {
        Self::about(StatusCode::CONFLICT, kind, name, "has been changed or replaced: read it again")
    }

    pub fn invalid(kind: &Kind, name: &str, FieldError { field, why }: FieldError) -> Self {
        let status = Self::about(
            StatusCode::UNPROCESSABLE_ENTITY,
            kind,
            name,
            &format!("is invalid: {field}: {why}"),
        );
        let causes = json!([{"reason": "FieldValueInvalid", "field": field, "message": why}]);
        Self {
            details: json!({"name": status.details["name"], "kind": kind.name, "causes": causes}),
            ..status
        }
    }

    pub fn object(&self) -> Value {
        json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "code": self.code.as_u16(), "reason": self.reason,
            "message": self.message, "details": self.details,
        })
    }

    pub fn reply(&self) -> Reply {
        let mut reply = json_reply(self.code, &self.object());
        if let Some(seconds) = self.details["retryAfterSeconds"].as_u64() {
            reply.headers_mut().insert(hyper::header::RETRY_AFTER, seconds.into());
        }
        reply
    }
}

pub fn json_reply(code: StatusCode, body: &Value) -> Reply {
    reply::whole(code, JSON, body.to_string())
}
