//! A NodeSet's `scale` subresource, which `kubectl scale` writes.

use hyper::body::Bytes;
use serde_json::{Value, json};

use super::policy::Verb;

/// The merge patch to a set that a Scale, or a patch to one, stands for.
pub fn patch(verb: Verb, scale: &Value) -> Value {
    let mut patch = json!({});
    // A Scale with no count has 0, but a patch that names no count leaves it as it is.
    match scale["spec"].get("replicas") {
        None if verb == Verb::Patch => {}
        None | Some(Value::Null) => patch["spec"] = json!({"replicas": 0}),
        Some(replicas) => patch["spec"] = json!({"replicas": replicas}),
    }
    if let Some(version) = scale["metadata"].get("resourceVersion") {
        patch["metadata"] = json!({"resourceVersion": version});
    }
    patch
}

/// The Scale of a stored set.
pub fn of(stored: &[u8]) -> Bytes {
    let set: Value = serde_json::from_slice(stored).unwrap_or_default();
    let metadata = &set["metadata"];
    json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "metadata": {
            "name": metadata["name"],
            "uid": metadata["uid"],
            "resourceVersion": metadata["resourceVersion"],
        },
        "spec": {"replicas": set["spec"]["replicas"]},
        "status": {"replicas": set["status"]["replicas"].as_u64().unwrap_or(0)},
    })
    .to_string()
    .into()
}
