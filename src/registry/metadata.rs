//! Kubernetes' rules for the metadata of an object of any kind.

use std::collections::HashSet;

use serde_json::Value;

use super::field::{FieldError, check, entries, items, require, text};
use crate::model::names::{LabelValue, NodeName, QualifiedName};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// Takes the new metadata, and the metadata that it replaces.
pub fn validate(new: &Value, old: Option<&Value>) -> Result<(), FieldError> {
    check::<NodeName>("metadata.name", text(&new["name"]))?;
    for (key, value) in entries(&new["labels"]) {
        check::<QualifiedName>("metadata.labels", key)?;
        check::<LabelValue>("metadata.labels", value)?;
    }
    let annotations = entries(&new["annotations"]);
    annotations.clone().try_for_each(|(key, _)| {
        check::<QualifiedName>("metadata.annotations", &key.to_lowercase())
    })?;
    let bytes: usize = annotations.map(|(key, value)| key.len() + value.len()).sum();
    require(
        bytes <= MAX_ANNOTATION_BYTES,
        "metadata.annotations",
        "may not be more than 262144 bytes",
    )?;
    for owner in items(&new["ownerReferences"]) {
        let whole =
            ["apiVersion", "kind", "name", "uid"].iter().all(|field| owner.get(field).is_some());
        require(whole, "metadata.ownerReferences", "needs apiVersion, kind, name and uid")?;
    }
    items(&new["finalizers"])
        .try_for_each(|name| check::<QualifiedName>("metadata.finalizers", text(name)))?;
    let Some(old) = old else { return Ok(()) };
    require(new["uid"] == old["uid"], "metadata.uid", "field is immutable")?;
    let earlier: HashSet<_> = items(&old["finalizers"]).map(text).collect();
    let none_added = items(&new["finalizers"]).all(|name| earlier.contains(text(name)));
    require(
        none_added || old["deletionTimestamp"].is_null(),
        "metadata.finalizers",
        "none can be added during deletion",
    )
}
