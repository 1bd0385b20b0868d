//! Works out, for any kind, the object that a create, update or patch asks for. It does no I/O.

use hyper::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    field::{FieldError, copy, items, remove, text},
    kind::{Admission, Kind, NAMESPACES, Subresource},
    metadata, policy,
    status::{Result, Status},
    stored::Key,
};
use crate::model::{meta::whole_seconds, user::User};

/// One write, before it has met the stored object.
pub struct Edit<'a> {
    pub user: &'a User,
    pub kind: &'static Kind,
    /// Its name is empty in a create.
    pub key: Key,
    pub subresource: Option<Subresource>,
    pub form: Form,
    pub body: Value,
    /// Whether an unknown field is refused, and not just dropped.
    pub strict: bool,
    /// How many items a list may have beyond its limit.
    pub headroom: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    Create,
    Replace,
    Patch,
}

/// Whether a strategic patch means the same as a merge patch, as all of kubectl's own do.
pub fn is_plain_merge(patch: &Value) -> bool {
    const MERGED_BY_KEY: [&str; 4] = ["conditions", "addresses", "finalizers", "ownerReferences"];
    let plain = |(key, value): (&String, &Value)| {
        let merged = value.is_array() && MERGED_BY_KEY.contains(&key.as_str());
        !key.starts_with('$') && !merged && is_plain_merge(value)
    };
    patch.as_object().into_iter().flatten().all(plain) && items(patch).all(is_plain_merge)
}

impl Edit<'_> {
    pub fn invalid(&self, object: &Value, error: FieldError) -> Status {
        Status::invalid(self.kind, text(&object["metadata"]["name"]), error)
    }

    fn conform(&self, object: &mut Value) -> Result<(), FieldError> {
        let mut unknown = Vec::new();
        self.kind.schema.conform(object, &mut unknown)?;
        match unknown.first() {
            Some(field) if self.strict => Err(FieldError::new(field, "unknown field")),
            _ => Ok(()),
        }
    }

    /// What the writer asks for.
    pub fn proposal(&self, old: Option<&Value>) -> Result<Value> {
        let mut new = match (old, self.form) {
            (Some(old), Form::Patch) => old.clone(),
            _ => json!({}),
        };
        json_patch::merge(&mut new, &self.body);
        let checked_later: &[&str] = if self.kind.is_custom { &["spec", "status"] } else { &[] };
        let set_aside: Vec<_> =
            checked_later.iter().map(|&part| (part, new[part].take())).collect();
        self.conform(&mut new).map_err(|error| match self.form {
            Form::Patch => self.invalid(&new, error),
            _ => Status::bad_request(format!(
                "this is not a {}: {}: {}",
                self.kind.name, error.field, error.why
            )),
        })?;
        for (part, value) in set_aside {
            new[part] = value;
        }
        if new["metadata"].is_null() {
            new["metadata"] = json!({});
        }
        let agrees = |value: &Value, expected: &str| {
            value.is_null() || expected.is_empty() || value == expected
        };
        let named = self.form == Form::Create || new["metadata"]["name"] == self.key.name;
        if !agrees(&new["kind"], self.kind.name)
            || !agrees(&new["apiVersion"], &self.kind.api_version())
        {
            Err(Status::bad_request(format!(
                "this path takes a {} of {}",
                self.kind.name,
                self.kind.api_version()
            )))
        } else if !named || !agrees(&new["metadata"]["namespace"], &self.key.namespace) {
            Err(Status::bad_request("the object's name or namespace is not the one in the path"))
        } else {
            new["kind"] = self.kind.name.into();
            new["apiVersion"] = self.kind.api_version().into();
            if self.kind.namespaced {
                new["metadata"]["namespace"] = json!(self.key.namespace);
            } else {
                remove("namespace", &mut new["metadata"]);
            }
            Ok(new)
        }
    }

    pub fn created(&self, now: Timestamp) -> Result<Value> {
        let mut new = self.proposal(None)?;
        let metadata = &mut new["metadata"];
        if let (None, Some(prefix)) = (metadata.get("name"), metadata["generateName"].as_str()) {
            let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(5).collect();
            metadata["name"] =
                format!("{}{suffix}", &prefix[..prefix.floor_char_boundary(58)]).into();
        }
        let server_set = json!({
            "uid": uuid::Uuid::new_v4().to_string(),
            "creationTimestamp": whole_seconds(now),
        });
        ["uid", "creationTimestamp", "deletionTimestamp", "generation"]
            .iter()
            .for_each(|field| copy(field, &server_set, metadata));
        self.restrict(&new, None)?;
        self.check(new, None)
    }

    pub fn updated(&self, old: &Value) -> Result<Value> {
        let mut new = self.proposal(Some(old))?;
        self.restrict(&new, Some(old))?;
        let metadata = &mut new["metadata"];
        let before = &old["metadata"];
        let differs =
            |field: &str| metadata.get(field).is_some_and(|value| *value != before[field]);
        if differs("resourceVersion") || self.form == Form::Replace && differs("uid") {
            return Err(Status::conflict(self.kind, &self.key.name));
        }
        if self.kind.needs_version && metadata.get("resourceVersion").is_none() {
            return Err(self.invalid(
                old,
                FieldError::new("metadata.resourceVersion", "must be specified for an update"),
            ));
        }
        if metadata.get("uid").is_none() {
            copy("uid", before, metadata);
        }
        ["resourceVersion", "creationTimestamp", "deletionTimestamp", "generation"]
            .iter()
            .for_each(|field| copy(field, before, metadata));
        match self.subresource {
            Some(Subresource::Approval) => {}
            Some(Subresource::Status) => {
                copy("spec", old, &mut new);
                if self.kind.is_custom {
                    copy("metadata", old, &mut new);
                }
            }
            _ => copy("status", old, &mut new),
        }
        self.check(new, Some(old))
    }

    fn admission<'a>(&'a self, old: Option<&'a Value>) -> Admission<'a> {
        Admission { user: self.user, subresource: self.subresource, old }
    }

    fn restrict(&self, new: &Value, old: Option<&Value>) -> Result<()> {
        let Some(node) = policy::node_of(self.user) else { return Ok(()) };
        (self.kind.restrict)(node, new, &self.admission(old))
            .map_err(|what| Status::forbidden(format!("node {node:?} is not allowed to {what}")))
    }

    fn check(&self, mut new: Value, old: Option<&Value>) -> Result<Value> {
        if self.kind.is_custom {
            self.conform(&mut new).map_err(|error| self.invalid(&new, error))?;
        }
        self.kind
            .schema
            .check_lengths(&new, old.unwrap_or(&Value::Null), self.headroom)
            .map_err(|error| self.invalid(&new, error))?;
        (self.kind.admit)(&mut new, &self.admission(old));
        if self.kind.namespaced && !NAMESPACES.contains(&self.key.namespace.as_str()) {
            return Err(Status::new(
                StatusCode::NOT_FOUND,
                format!("namespaces {:?} not found", self.key.namespace),
            ));
        }
        metadata::validate(&new["metadata"], old.map(|old| &old["metadata"]))
            .and_then(|()| (self.kind.validate)(&new, old))
            .map_err(|error| self.invalid(&new, error))?;
        Ok(new)
    }
}
