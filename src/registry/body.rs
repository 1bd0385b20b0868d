//! Receives a request's body, and parses it, within limits on its size before and after parsing.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::{
    StatusCode,
    body::{Body, Incoming},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    budget::Ticket,
    policy::Verb,
    protobuf,
    request::Request,
    status::{Result, Status},
};

pub const STRATEGIC_MERGE_PATCH: &str = "application/strategic-merge-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const DEADLINE: Duration = Duration::from_secs(30);
const DISCARD_DEADLINE: Duration = Duration::from_secs(2);
/// Once parsed, an object takes several hundred bytes and any other value several dozen, however
/// short it was as text.
const MAX_OBJECTS: usize = 20_000;
const MAX_VALUES: usize = 200_000;

fn too_large(why: String) -> Status {
    Status::new(StatusCode::PAYLOAD_TOO_LARGE, why)
}

pub async fn receive(body: &mut Incoming, limit: usize, ticket: &mut Ticket) -> Result<Vec<u8>> {
    let incomplete = || Status::bad_request("the body did not arrive whole");
    let mut make_room = |bytes: &mut Vec<u8>, more: usize| {
        let needed = bytes.len().saturating_add(more);
        if needed > limit {
            return Err(too_large(format!("this body may have at most {limit} bytes")));
        }
        if needed > bytes.capacity() {
            let capacity = needed.max(bytes.capacity() * 2).min(limit);
            ticket.reserve(capacity - bytes.capacity())?;
            bytes.reserve_exact(capacity - bytes.len());
        }
        Ok(())
    };
    let read = async {
        let mut bytes = Vec::new();
        make_room(&mut bytes, body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|_| incomplete())?.into_data().unwrap_or_default();
            make_room(&mut bytes, data.len())?;
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    };
    timeout(DEADLINE, read).await.unwrap_or_else(|_| Err(incomplete()))
}

/// Reads the rest of a refused body. Many clients read no answer until they have sent all of it.
pub async fn discard(mut body: Incoming) {
    let read = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = timeout(DISCARD_DEADLINE, read).await;
}

/// Always gives a JSON object.
pub fn parse(request: &Request, bytes: &[u8]) -> Result<Value> {
    let parsed = match (request.asked.verb, request.media_type()) {
        (Verb::Delete, _) if bytes.is_empty() => return Ok(json!({})),
        (Verb::Patch, MERGE_PATCH | STRATEGIC_MERGE_PATCH)
        | (Verb::Create | Verb::Update | Verb::Delete, "application/json" | "") => {
            check_complexity(bytes)?;
            Some(serde_json::from_slice(bytes).map_err(|error| error.to_string()))
        }
        (_, protobuf::MEDIA_TYPE) => protobuf::decode(&request.asked, bytes),
        _ => None,
    };
    match parsed {
        Some(Ok(object @ Value::Object(_))) => Ok(object),
        Some(Ok(_)) => Err(Status::bad_request("the body is not a JSON object")),
        Some(Err(why)) => Err(Status::bad_request(format!("the body is malformed: {why}"))),
        None => Err(Status::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the registry takes JSON, and as patches only merge patches",
        )),
    }
}

/// Counts what the parser would allocate, without allocating it.
fn check_complexity(json: &[u8]) -> Result<()> {
    if json.len() <= MAX_OBJECTS {
        return Ok(());
    }
    let mut objects = 0;
    let mut values = 0;
    let mut in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'{' if !in_string => objects += 1,
            b',' | b'[' if !in_string => values += 1,
            _ => {}
        }
    }
    if objects > MAX_OBJECTS || values > MAX_VALUES {
        let why = format!("a body may have at most {MAX_OBJECTS} objects and {MAX_VALUES} values");
        return Err(too_large(why));
    }
    Ok(())
}
