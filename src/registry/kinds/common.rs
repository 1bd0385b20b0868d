//! The parts of a schema that several kinds have.

use crate::registry::schema::{
    Fields,
    Schema::{self, Always, Flag, List, Map, Number, Object, Text, Time},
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
        (&["labels", "annotations"], Map(4096, &Text)),
        (&["finalizers"], List(1024, &Text)),
        (&["ownerReferences"], List(64, &OWNER_REFERENCE)),
    ]),
);

pub const TAINTS: Fields = (
    &["taints"],
    List(1024, &Object(&[(&["key", "value", "effect"], Text), (&["timeAdded"], Time)])),
);

const CONDITION: Schema = Object(&[
    (&["type", "status"], Always(&Text)),
    (&["reason", "message"], Text),
    (&["lastHeartbeatTime", "lastTransitionTime", "lastUpdateTime"], Time),
    (&["observedGeneration"], Number),
]);

pub const CONDITIONS: Fields = (&["conditions"], List(1024, &CONDITION));
