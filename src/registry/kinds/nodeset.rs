//! NodeSets. `packaging/controller/crd.yaml` says the same to Kubernetes.

use serde_json::Value;

use super::common::{CONDITIONS, METADATA, TAINTS, TYPE};
use crate::{
    model::nodeset::Spec,
    registry::{
        field::{FieldError, items, remove, require, text},
        kind::{Admission, Kind, Subresource},
        schema::Schema::{self, Flag, List, Map, Number, Object, Text},
        table::{AGE, Column, NAME, cell, joined, ready},
    },
};

pub static NODE_SETS: Kind = Kind {
    name: "NodeSet",
    plural: "nodesets",
    group: "hostlet.dev",
    version: "v1alpha1",
    subresources: &[Subresource::Status, Subresource::Scale],
    capacity: 1000,
    max_bytes: 1536 << 10,
    total_bytes: 512 << 20,
    schema: Object(&[TYPE, METADATA, (&["spec"], SPEC), (&["status"], STATUS)]),
    columns: &[
        NAME,
        Column::new("Desired", |set| cell(set, "/spec/replicas")),
        Column::new("Current", |set| cell(set, "/status/replicas")),
        Column::new("Ready", |set| cell(ready(set), "/status")),
        Column::new("Reason", |set| cell(ready(set), "/reason")),
        AGE,
        Column::wide("Members", |set| joined(items(&set["status"]["members"]).map(text))),
    ],
    needs_version: true,
    is_custom: true,
    admit,
    validate,
    ..Kind::DEFAULT
};

const SPEC: Schema = Object(&[
    (&["selector"], SELECTOR),
    (&["conditions"], List(64, &Object(&[(&["type", "status"], Text)]))),
    (&["replicas"], Number),
    (&["evictPods"], Flag),
    (&["template"], Object(&[(&["labels", "annotations"], Map(64, &Text)), TAINTS])),
]);

const SELECTOR: Schema =
    Object(&[(&["matchLabels"], Map(64, &Text)), (&["matchExpressions"], List(64, &REQUIREMENT))]);

const REQUIREMENT: Schema = Object(&[(&["key", "operator"], Text), (&["values"], NAMES)]);

/// There may be one for each Node.
const NAMES: Schema = List(50_000, &Text);

const STATUS: Schema = Object(&[
    (&["observedGeneration", "replicas"], Number),
    (&["members"], NAMES),
    (&["applied"], List(4096, &APPLIED)),
    CONDITIONS,
]);

const APPLIED: Schema = Object(&[
    (&["nodes"], NAMES),
    (&["entries"], List(4096, &Object(&[(&["key", "value"], Text)]))),
]);

/// The generation counts changes to the spec, and a new set has no status.
fn admit(new: &mut Value, admission: &Admission) {
    let old = admission.old.unwrap_or(&Value::Null);
    let generation = old["metadata"]["generation"].as_i64().unwrap_or(0);
    new["metadata"]["generation"] = (generation + i64::from(new["spec"] != old["spec"])).into();
    if admission.old.is_none() {
        remove("status", new);
    }
}

fn validate(new: &Value, _: Option<&Value>) -> Result<(), FieldError> {
    let is_count = new["status"]["replicas"].as_i64().is_none_or(|count| count >= 0);
    require(is_count, "status.replicas", "must not be negative")?;
    Spec::read(&new["spec"]).map(drop).map_err(|fault| FieldError::new("spec", fault))
}
