//! Reads what an API request asks for from its method, path, query and body.

use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    Method, StatusCode,
    body::Incoming,
    header::{ACCEPT, CONTENT_TYPE, HeaderName},
    http::request::Parts,
};
use serde_json::Value;

use super::{
    collection::Key,
    kind::Kind,
    kinds,
    policy::Attributes,
    protobuf,
    status::{Result, Status},
};
use crate::model::selector::Selector;

const MAX_BODY_BYTES: usize = 3 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

pub struct Request {
    pub head: Parts,
    /// Such as `v1` or `coordination.k8s.io/v1`.
    pub api_version: String,
    pub asked: Attributes,
    /// The path after the subresource.
    pub rest: String,
    pub fields: Selector,
    parameters: Vec<(String, String)>,
}

impl Request {
    pub fn parse(head: Parts) -> Result<Self> {
        let path = head.uri.path().to_owned();
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (api_version, segments) = match &segments[..] {
            ["api", version, rest @ ..] => (version.to_string(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return Err(Status::out_of_scope(&path)),
        };
        let (namespace, segments) = match segments {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", segments),
        };
        let [resource, name, subresource] =
            [0, 1, 2].map(|index| segments.get(index).copied().unwrap_or_default().to_owned());
        let rest = segments.iter().skip(3).flat_map(|segment| ["/", segment]).collect();
        let parameters = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect();
        let asked = Attributes {
            verb: String::new(),
            resource,
            subresource,
            namespace: namespace.into(),
            name,
        };
        let mut request =
            Self { head, api_version, asked, rest, fields: Selector::default(), parameters };
        request.asked.verb = request.verb()?.into();
        if matches!(request.asked.verb.as_str(), "list" | "watch") {
            let fields = Selector::of_fields(request.parameter("fieldSelector"));
            request.fields = fields.ok_or_else(|| {
                Status::bad_request("the field selector is malformed or over 16 KiB")
            })?;
            request.asked.name = request.fields.pinned("metadata.name").unwrap_or_default().into();
        }
        Ok(request)
    }

    fn verb(&self) -> Result<&'static str> {
        Ok(match (&self.head.method, self.asked.name.is_empty()) {
            (&Method::GET, true) if self.flag("watch") => "watch",
            (&Method::GET, true) => "list",
            (&Method::GET, false) => "get",
            (&Method::POST, true) => "create",
            (&Method::PUT, false) => "update",
            (&Method::PATCH, false) => "patch",
            (&Method::DELETE, false) => "delete",
            (method, _) => {
                return Err(Status::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    format!("the registry takes no {method} here"),
                ));
            }
        })
    }

    pub fn kind(&self) -> Result<&'static Kind> {
        let Attributes { resource, subresource, namespace, .. } = &self.asked;
        let fits = |kind: &&Kind| {
            kind.plural == resource
                && kind.api_version() == self.api_version
                && (subresource.is_empty()
                    || subresource.parse().is_ok_and(|known| kind.subresources.contains(&known)))
                && (self.rest.is_empty() || subresource == "proxy")
                && if kind.namespaced {
                    !namespace.is_empty() || matches!(self.asked.verb.as_str(), "list" | "watch")
                } else {
                    namespace.is_empty()
                }
        };
        kinds::ALL
            .iter()
            .copied()
            .find(fits)
            .ok_or_else(|| Status::out_of_scope(self.head.uri.path()))
    }

    pub fn key(&self) -> Key {
        Key::new(&self.asked.namespace, &self.asked.name)
    }

    /// Empty if it is absent.
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn flag(&self, name: &str) -> bool {
        matches!(self.parameter(name), "true" | "1")
    }

    /// 0 counts as absent, as it does in Kubernetes.
    pub fn number(&self, name: &str) -> Result<Option<u64>> {
        match self.parameter(name) {
            "" | "0" => Ok(None),
            text => text
                .parse()
                .map(Some)
                .map_err(|_| Status::bad_request(format!("{name} must be a whole number"))),
        }
    }

    fn header(&self, name: HeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn wants_table(&self) -> bool {
        self.header(ACCEPT).contains("as=Table")
    }

    pub fn media_type(&self) -> &str {
        self.header(CONTENT_TYPE).split(';').next().unwrap_or_default().trim()
    }

    /// Always a JSON object.
    pub async fn read(&self, body: Incoming) -> Result<Value> {
        let read =
            tokio::time::timeout(BODY_DEADLINE, Limited::new(body, MAX_BODY_BYTES).collect()).await;
        let bytes = match read {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                return Err(Status::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("a body may have at most {MAX_BODY_BYTES} bytes"),
                ));
            }
            _ => return Err(Status::bad_request("the body did not arrive whole")),
        };
        let object = match (self.asked.verb.as_str(), self.media_type()) {
            ("delete", _) if bytes.is_empty() => Some(Ok(Value::Object(serde_json::Map::new()))),
            (
                "patch",
                "application/merge-patch+json" | "application/strategic-merge-patch+json",
            )
            | ("create" | "update" | "delete", "application/json" | "") => {
                Some(serde_json::from_slice(&bytes).map_err(|e| e.to_string()))
            }
            (_, protobuf::MEDIA_TYPE) => protobuf::decode(&self.asked, &bytes),
            _ => None,
        };
        let unsupported = || {
            Status::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "the registry takes JSON, and as patches only merge patches",
            )
        };
        match object.ok_or_else(unsupported)? {
            Ok(object @ Value::Object(_)) => Ok(object),
            Ok(_) => Err(Status::bad_request("the body is not a JSON object")),
            Err(why) => Err(Status::bad_request(format!("the body is malformed: {why}"))),
        }
    }
}
