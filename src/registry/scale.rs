//! A NodeSet's `scale` subresource, which `kubectl scale` writes.

use serde_json::{Value, json};

/// The merge patch to a set that a Scale, or a patch to one, stands for.
pub fn patch(scale: &Value) -> Value {
    let mut patch =
        json!({"spec": {"replicas": scale["spec"].get("replicas").unwrap_or(&json!(0))}});
    if let Some(version) = scale["metadata"].get("resourceVersion") {
        patch["metadata"] = json!({"resourceVersion": version});
    }
    patch
}

pub fn of(stored: &[u8]) -> Value {
    let set: Value = serde_json::from_slice(stored).unwrap_or_default();
    let [name, uid, version] =
        ["name", "uid", "resourceVersion"].map(|field| &set["metadata"][field]);
    json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "metadata": {"name": name, "uid": uid, "resourceVersion": version},
        "spec": {"replicas": set["spec"]["replicas"]},
        "status": {"replicas": set["status"]["replicas"].as_u64().unwrap_or(0)},
    })
}
