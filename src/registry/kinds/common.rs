//! The parts of a schema that several kinds have.

use crate::registry::schema::{
    Fields,
    Schema::{self, Flag, List, Map, Number, Object, Text, Time},
};

pub const TYPE: Fields = (&["kind", "apiVersion"], Text);

const OWNER_REFERENCE: Schema = Object(&[
    (&["apiVersion", "kind", "name", "uid"], Text),
    (&["controller", "blockOwnerDeletion"], Flag),
]);

pub const METADATA: Fields = (
    &["metadata"],
    Object(&[
        (&["name", "generateName", "namespace", "uid", "resourceVersion"], Text),
        (&["generation"], Number),
        (&["creationTimestamp", "deletionTimestamp"], Time),
        (&["labels", "annotations"], Map(&Text)),
        (&["finalizers"], List(&Text)),
        (&["ownerReferences"], List(&OWNER_REFERENCE)),
    ]),
);

pub const TAINTS: Fields =
    (&["taints"], List(&Object(&[(&["key", "value", "effect"], Text), (&["timeAdded"], Time)])));

const CONDITION: Schema = Object(&[
    (&["type", "status"], Text),
    (&["reason", "message"], Text),
    (&["lastHeartbeatTime", "lastTransitionTime", "lastUpdateTime"], Time),
    (&["observedGeneration"], Number),
]);

pub const CONDITIONS: Fields = (&["conditions"], List(&CONDITION));
