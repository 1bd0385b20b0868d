//! Reads what an API request asks for from its method, path and query, as kube-apiserver does.

use hyper::{
    Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderName},
    http::request::Parts,
};
use percent_encoding::percent_decode_str;

use super::{
    kind::{Kind, Subresource},
    kinds,
    policy::{Attributes, Verb},
    status::{Result, Status},
    stored::Key,
};
use crate::model::selector::Selector;

/// Of a label or field selector.
const MAX_REQUIREMENTS: usize = 100;
/// Any further ones are ignored.
const MAX_PARAMETERS: usize = 64;

pub struct Request {
    pub head: Parts,
    /// Such as `v1` or `coordination.k8s.io/v1`.
    pub api_version: String,
    pub asked: Attributes,
    /// The path after the subresource, decoded.
    pub rest: String,
    /// Empty until [`Self::read_selectors`].
    pub fields: Selector,
    pub labels: Selector,
    parameters: Vec<(String, String)>,
}

impl Request {
    pub fn parse(head: Parts) -> Result<Self> {
        let path = percent_decode_str(head.uri.path()).decode_utf8_lossy().into_owned();
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (api_version, segments) = match &segments[..] {
            ["api", version, rest @ ..] => (version.to_string(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return Err(Status::out_of_scope(&path)),
        };
        let (has_watch_prefix, segments) = match segments {
            ["watch", rest @ ..] if head.method == Method::GET => (true, rest),
            _ => (false, segments),
        };
        let (namespace, segments) = match segments {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", segments),
        };
        let segment = |index: usize| segments.get(index).copied().unwrap_or_default().to_owned();
        let asked = Attributes {
            verb: Verb::Other,
            resource: segment(0),
            name: segment(1),
            subresource: segment(2),
            namespace: namespace.into(),
        };
        let query = head.uri.query().unwrap_or_default();
        let mut request = Self {
            parameters: form_urlencoded::parse(query.as_bytes())
                .into_owned()
                .take(MAX_PARAMETERS)
                .collect(),
            rest: segments.iter().skip(3).flat_map(|segment| ["/", segment]).collect(),
            fields: Selector::default(),
            labels: Selector::default(),
            head,
            api_version,
            asked,
        };
        request.asked.verb = if has_watch_prefix { Verb::Watch } else { request.verb()? };
        Ok(request)
    }

    fn verb(&self) -> Result<Verb> {
        let is_named = !self.asked.name.is_empty();
        Ok(match self.head.method {
            Method::GET if is_named => Verb::Get,
            Method::GET if self.flag("watch") => Verb::Watch,
            Method::GET => Verb::List,
            Method::POST if !is_named => Verb::Create,
            Method::PUT if is_named => Verb::Update,
            Method::PATCH if is_named => Verb::Patch,
            Method::DELETE if is_named => Verb::Delete,
            ref method => {
                return Err(Status::not_allowed(format!("the registry takes no {method} here")));
            }
        })
    }

    /// For a list or a watch. One that selects a single name asks for the right to that name only.
    pub fn read_selectors(&mut self) -> Result<()> {
        let within_limits = |selector: Option<Selector>, what: &str| {
            let selector = selector.filter(|each| each.match_expressions.len() <= MAX_REQUIREMENTS);
            selector.ok_or_else(|| {
                Status::bad_request(format!(
                    "the {what} selector is malformed, or has over 16 KiB or \
                     {MAX_REQUIREMENTS} terms"
                ))
            })
        };
        self.labels = within_limits(Selector::of_labels(self.parameter("labelSelector")), "label")?;
        self.fields = within_limits(Selector::of_fields(self.parameter("fieldSelector")), "field")?;
        let matching = self.choice("resourceVersionMatch", &["Exact", "NotOlderThan"])?;
        if self.asked.verb == Verb::List
            && matching.is_some()
            && self.parameter("resourceVersion").is_empty()
        {
            let why = "resourceVersionMatch needs a resourceVersion";
            return Err(Status::new(StatusCode::UNPROCESSABLE_ENTITY, why));
        }
        if self.asked.name.is_empty() {
            self.asked.name = self.fields.pinned("metadata.name").unwrap_or_default().into();
        }
        Ok(())
    }

    pub fn subresource(&self) -> Option<Subresource> {
        self.asked.subresource.parse().ok()
    }

    pub fn kind(&self) -> Result<&'static Kind> {
        let Attributes { verb, resource, subresource, namespace, .. } = &self.asked;
        let takes_many = matches!(verb, Verb::List | Verb::Watch);
        let fits = |kind: &&Kind| {
            let has_subresource = match self.subresource() {
                Some(known) => !takes_many && kind.subresources.contains(&known),
                None => subresource.is_empty(),
            };
            let is_in_scope = if kind.namespaced {
                takes_many || !namespace.is_empty()
            } else {
                namespace.is_empty()
            };
            kind.plural == resource
                && kind.api_version() == self.api_version
                && has_subresource
                && is_in_scope
                && (self.rest.is_empty() || self.subresource() == Some(Subresource::Proxy))
        };
        let kind = kinds::ALL.iter().copied().find(fits);
        kind.ok_or_else(|| Status::out_of_scope(self.head.uri.path()))
    }

    pub fn key(&self) -> Key {
        Key::new(&self.asked.namespace, &self.asked.name)
    }

    fn find(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Empty if it is absent.
    pub fn parameter(&self, name: &str) -> &str {
        self.find(name).unwrap_or_default()
    }

    /// Any value is true but `0` and `false`, in any case. So is no value at all.
    pub fn flag(&self, name: &str) -> bool {
        self.find(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    /// A number that is not above 0 counts as absent.
    pub fn number(&self, name: &str) -> Result<Option<u64>> {
        let Some(text) = self.find(name).filter(|text| !text.is_empty()) else { return Ok(None) };
        let number: i64 = text
            .parse()
            .map_err(|_| Status::bad_request(format!("{name} must be a whole number")))?;
        Ok(u64::try_from(number).ok().filter(|&number| number > 0))
    }

    /// `None` if it is absent. Fails if it is not one of `allowed`.
    pub fn choice(&self, name: &str, allowed: &[&str]) -> Result<Option<&str>> {
        match self.parameter(name) {
            "" => Ok(None),
            value if allowed.contains(&value) => Ok(Some(value)),
            _ => Err(Status::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                format!("{name} must be one of: {}", allowed.join(", ")),
            )),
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
}
