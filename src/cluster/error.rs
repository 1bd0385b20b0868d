//! Sorts every answer of the API server by what to do next.

use std::time::Duration;

use hyper::{HeaderMap, StatusCode, header::RETRY_AFTER};
use serde::Deserialize;

use crate::model::text::one_line;

/// A longer `Retry-After` is cut to this, so that one bad answer cannot silence a host for a day.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// Adopt it or leave it.
    #[error("it already exists")]
    AlreadyExists,
    /// Read and plan again.
    #[error("it was changed by someone else")]
    Conflict,
    /// Create it.
    #[error("it does not exist")]
    NotFound,
    /// The server cannot answer at that resourceVersion: it is too old, or from before a restore.
    #[error("its resourceVersion has expired")]
    Expired,
    /// Try again, no sooner than `after`. There is a `code` if the server answered.
    #[error("{cause}")]
    Unavailable { code: Option<StatusCode>, cause: String, after: Duration },
    /// The connection was closing, and the server has not acted on the request.
    #[error("the server closed the connection")]
    NotProcessed,
    /// Ask for less.
    #[error("its answer is too large")]
    TooLarge,
    /// The server accepted a write, but stored something else.
    #[error("an admission policy changed the write")]
    Mutated,
    /// The credential is not accepted.
    #[error("401 Unauthorized")]
    Unauthorized,
    /// This request is not allowed or not valid.
    #[error("{code}: {message}")]
    Refused { code: u16, message: String },
    /// The server's certificate is not one that we trust.
    #[error("{0}")]
    Untrusted(String),
}

impl ApiError {
    pub fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable { code: None, cause: cause.to_string(), after: Duration::ZERO }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    reason: String,
    message: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    retry_after_seconds: u64,
    causes: Vec<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    reason: String,
}

/// `Ok` if the request is done.
pub fn classify(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Result<(), ApiError> {
    if code.is_success() {
        return Ok(());
    }
    // Flow control, unknown API groups and load balancers answer in plain text.
    let status = serde_json::from_slice(body).unwrap_or_else(|_| Status {
        message: String::from_utf8_lossy(body).into_owned(),
        ..Status::default()
    });
    let message = one_line(&status.message, 1024);
    let is_from_the_future =
        status.details.causes.iter().any(|cause| cause.reason == "ResourceVersionTooLarge");
    Err(match (code.as_u16(), status.reason.as_str()) {
        (409, "AlreadyExists") => ApiError::AlreadyExists,
        (409, _) => ApiError::Conflict,
        (410, _) => ApiError::Expired,
        (504, _) if is_from_the_future => ApiError::Expired,
        // Any other 404 says nothing about the object: it may come from a proxy.
        (404, "NotFound") => ApiError::NotFound,
        (401, _) => ApiError::Unauthorized,
        (code @ (400 | 403 | 405 | 413 | 415 | 422), _) => ApiError::Refused { code, message },
        _ => {
            let header =
                headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let seconds = header.unwrap_or(status.details.retry_after_seconds);
            let after = Duration::from_secs(seconds).min(MAX_RETRY_AFTER);
            let cause = format!("{code}: {}", one_line(&message, 200));
            ApiError::Unavailable { code: Some(code), cause, after }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(code: u16, retry_after: Option<&str>, body: &str) -> Result<(), ApiError> {
        let headers = retry_after.map(|value| (RETRY_AFTER, value.parse().unwrap()));
        classify(code.try_into().unwrap(), &headers.into_iter().collect(), body.as_bytes())
    }

    #[test]
    fn statuses_are_sorted_by_code_and_reason() {
        let refused = |code| Err(ApiError::Refused { code, message: "m".into() });
        for (code, reason, expected) in [
            (201, "", Ok(())),
            (409, "AlreadyExists", Err(ApiError::AlreadyExists)),
            (409, "Conflict", Err(ApiError::Conflict)),
            (410, "Expired", Err(ApiError::Expired)),
            (404, "NotFound", Err(ApiError::NotFound)),
            (401, "Unauthorized", Err(ApiError::Unauthorized)),
            (403, "Forbidden", refused(403)),
            (422, "Invalid", refused(422)),
        ] {
            let body = format!(r#"{{"kind":"Status","reason":"{reason}","message":"m"}}"#);
            assert_eq!(answer(code, None, &body), expected);
        }
    }

    #[test]
    fn everything_else_is_retried_when_the_server_says() {
        for (code, header, body, seconds) in [
            (429, Some("3"), "Too many requests, please try again later.", 3),
            (429, None, r#"{"details":{"retryAfterSeconds":2}}"#, 2),
            (503, Some("86400"), "", 60),
            (502, Some("soon"), "<html>Bad Gateway</html>", 0),
            (404, None, "404 page not found", 0),
            (302, None, "", 0),
        ] {
            let answer = answer(code, header, body);
            let expected = Duration::from_secs(seconds);
            assert!(
                matches!(answer, Err(ApiError::Unavailable { after, .. }) if after == expected),
                "{code}"
            );
        }
    }
}
