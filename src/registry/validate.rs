//! Kubernetes' rules for the objects that the registry stores. Each has its shape already.

use std::{collections::HashSet, fmt::Display, str::FromStr};

use serde_json::Value;

use super::{signer, status::FieldError};
use crate::model::{
    names::{LabelValue, NodeName, QualifiedName, is_under},
    nodeset::Spec,
    quantity::Quantity,
    taint::EFFECTS,
};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// Takes the new object, and the one that it replaces.
pub type Validate = fn(&Value, Option<&Value>) -> Result<(), FieldError>;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&str, &str)> + Clone {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), text(value)))
}

fn check<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<(), FieldError> {
    text.parse::<T>().map(drop).map_err(|why| FieldError::new(field, format!("{text:?} {why}")))
}

fn require(holds: bool, field: &str, why: &str) -> Result<(), FieldError> {
    if holds { Ok(()) } else { Err(FieldError::new(field, why)) }
}

pub fn metadata(new: &Value, old: Option<&Value>) -> Result<(), FieldError> {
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
    let none_added =
        items(&new["finalizers"]).all(|name| items(&old["finalizers"]).any(|old| old == name));
    require(
        none_added || old["deletionTimestamp"].is_null(),
        "metadata.finalizers",
        "none can be added during deletion",
    )
}

pub fn node(new: &Value, old: Option<&Value>) -> Result<(), FieldError> {
    let mut seen = HashSet::new();
    for taint in items(&new["spec"]["taints"]) {
        let [key, value, effect] = ["key", "value", "effect"].map(|field| text(&taint[field]));
        check::<QualifiedName>("spec.taints.key", key)?;
        check::<LabelValue>("spec.taints.value", value)?;
        require(
            EFFECTS.contains(&effect),
            "spec.taints.effect",
            "must be NoSchedule, PreferNoSchedule or NoExecute",
        )?;
        require(
            seen.insert((key, effect)),
            "spec.taints",
            "taints must be unique by key and effect",
        )?;
    }
    for list in ["capacity", "allocatable"] {
        for (name, amount) in entries(&new["status"][list]) {
            let extended = name.contains('/') && !is_under(name, "kubernetes.io");
            let valid = if extended || name == "pods" {
                Quantity::whole(amount)
            } else {
                Quantity::parse(amount)
            };
            require(
                valid.is_some(),
                &format!("status.{list}.{name}"),
                "must not be negative, and a count must be whole",
            )?;
        }
    }
    let range = new["spec"]["podCIDR"].as_str();
    require(
        range.is_none_or(|range| range.parse::<ipnet::IpNet>().is_ok()),
        "spec.podCIDR",
        "must be a subnet",
    )?;
    let Some(old) = old else { return Ok(()) };
    for field in ["providerID", "podCIDR"] {
        let kept = old["spec"][field].is_null() || old["spec"][field] == new["spec"][field];
        require(kept, &format!("spec.{field}"), "can be set only once")?;
    }
    let mut seen = HashSet::new();
    require(
        items(&new["status"]["addresses"]).all(|address| seen.insert(address)),
        "status.addresses",
        "has a duplicate",
    )
}

pub fn lease(new: &Value, _: Option<&Value>) -> Result<(), FieldError> {
    let at_least =
        |field: &str, least| new["spec"][field].as_i64().is_none_or(|number| number >= least);
    require(
        at_least("leaseDurationSeconds", 1),
        "spec.leaseDurationSeconds",
        "must be greater than 0",
    )?;
    require(at_least("leaseTransitions", 0), "spec.leaseTransitions", "must not be negative")
}

pub fn signing_request(new: &Value, old: Option<&Value>) -> Result<(), FieldError> {
    let spec = &new["spec"];
    require(
        signer::parse(text(&spec["request"])).is_some(),
        "spec.request",
        "must be a signed PEM certificate request",
    )?;
    require(
        text(&spec["signerName"]).contains('/'),
        "spec.signerName",
        "must be a domain and a path",
    )?;
    require(!spec["usages"].is_null(), "spec.usages", "is required")?;
    require(
        spec["expirationSeconds"].as_i64().is_none_or(|seconds| seconds >= 600),
        "spec.expirationSeconds",
        "may not be under 600",
    )?;
    let has = |object: &Value, kind| {
        items(&object["status"]["conditions"]).any(|condition| condition["type"] == kind)
    };
    require(
        !(has(new, "Approved") && has(new, "Denied")),
        "status.conditions",
        "cannot be both Approved and Denied",
    )?;
    let kept = ["Approved", "Denied", "Failed"]
        .into_iter()
        .all(|kind| has(new, kind) || !old.is_some_and(|old| has(old, kind)));
    require(kept, "status.conditions", "a decision cannot be taken back")
}

pub fn node_set(new: &Value, _: Option<&Value>) -> Result<(), FieldError> {
    require(
        new["status"]["replicas"].as_i64().is_none_or(|count| count >= 0),
        "status.replicas",
        "must not be negative",
    )?;
    Spec::read(&new["spec"]).map(drop).map_err(|fault| FieldError::new("spec", fault))
}
