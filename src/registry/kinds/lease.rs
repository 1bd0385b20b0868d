//! Leases, which carry the heartbeats.

use serde_json::Value;

use super::common::{METADATA, TYPE};
use crate::registry::{
    field::{FieldError, require},
    kind::{Admission, Kind},
    schema::Schema::{self, Always, MicroTime, Number, Object, Text},
    table::{AGE, Column, NAME, cell},
};

pub static LEASES: Kind = Kind {
    name: "Lease",
    plural: "leases",
    group: "coordination.k8s.io",
    namespaced: true,
    schema: Object(&[TYPE, METADATA, (&["spec"], Always(&SPEC))]),
    columns: &[NAME, Column::new("Holder", |lease| cell(lease, "/spec/holderIdentity")), AGE],
    create_on_update: true,
    needs_version: true,
    restrict,
    validate,
    is_renewal: Some(is_renewal),
    ..Kind::DEFAULT
};

const SPEC: Schema = Object(&[
    (&["holderIdentity"], Text),
    (&["leaseDurationSeconds", "leaseTransitions"], Number),
    (&["acquireTime", "renewTime"], MicroTime),
]);

fn restrict(node: &str, new: &Value, _: &Admission) -> Result<(), String> {
    if new["metadata"]["name"] == node { Ok(()) } else { Err("write the Lease of another".into()) }
}

fn validate(new: &Value, _: Option<&Value>) -> Result<(), FieldError> {
    let at_least =
        |field: &str, least| new["spec"][field].as_i64().is_none_or(|number| number >= least);
    require(
        at_least("leaseDurationSeconds", 1),
        "spec.leaseDurationSeconds",
        "must be greater than 0",
    )?;
    require(at_least("leaseTransitions", 0), "spec.leaseTransitions", "must not be negative")
}

fn is_renewal(new: &Value, old: &Value) -> bool {
    ["/metadata", "/spec/holderIdentity", "/spec/leaseDurationSeconds"]
        .into_iter()
        .all(|pointer| old.pointer(pointer) == new.pointer(pointer))
}
