//! The three bodies that kubectl sends only as protobuf: those of `auth can-i`, `auth whoami` and
//! `certificate approve`. The tags are those of k8s.io/api.

use prost::Message;
use serde::Serialize;
use serde_json::{Value, json};

use super::policy::Attributes;

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";

#[derive(Message)]
struct Envelope {
    #[prost(bytes, tag = 2)]
    raw: Vec<u8>,
}

#[derive(Message, Serialize)]
struct AccessReview {
    #[prost(message, tag = 2)]
    spec: Option<AccessSpec>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct AccessSpec {
    #[prost(message, tag = 1)]
    resource_attributes: Option<ResourceAttributes>,
}

#[derive(Message, Serialize)]
struct ResourceAttributes {
    #[prost(string, tag = 1)]
    namespace: String,
    #[prost(string, tag = 2)]
    verb: String,
    #[prost(string, tag = 5)]
    resource: String,
    #[prost(string, tag = 6)]
    subresource: String,
    #[prost(string, tag = 7)]
    name: String,
}

#[derive(Message, Serialize)]
struct Approval {
    #[prost(message, tag = 1)]
    metadata: Option<Metadata>,
    #[prost(message, tag = 3)]
    status: Option<Decisions>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 6)]
    resource_version: String,
}

#[derive(Message, Serialize)]
struct Decisions {
    #[prost(message, repeated, tag = 1)]
    conditions: Vec<Decision>,
}

#[derive(Message, Serialize)]
struct Decision {
    #[prost(string, tag = 1)]
    r#type: String,
    #[prost(string, tag = 2)]
    reason: String,
    #[prost(string, tag = 3)]
    message: String,
    #[prost(string, tag = 6)]
    status: String,
}

/// `None` for any other request.
pub fn decode(asked: &Attributes, body: &[u8]) -> Option<Result<Value, String>> {
    match (asked.resource.as_str(), asked.subresource.as_str()) {
        ("selfsubjectreviews", _) => Some(Ok(json!({}))),
        ("selfsubjectaccessreviews", _) => Some(unwrap::<AccessReview>(body)),
        (_, "approval") => Some(unwrap::<Approval>(body)),
        _ => None,
    }
}

fn unwrap<T: Message + Default + Serialize>(body: &[u8]) -> Result<Value, String> {
    let envelope =
        Envelope::decode(body.strip_prefix(b"k8s\0").ok_or("it is not Kubernetes protobuf")?);
    envelope
        .and_then(|envelope| T::decode(&envelope.raw[..]))
        .map(|message| json!(message))
        .map_err(|error| error.to_string())
}
