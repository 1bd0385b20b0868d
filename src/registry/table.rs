//! The Tables that `kubectl get` prints.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    collection::Stored,
    validate::{entries, items, text},
};

/// A heading that begins with `+` is shown only by `-o wide`.
pub type Columns = &'static [(&'static str, fn(&Value) -> String)];

const NAME: (&str, fn(&Value) -> String) = ("Name", |object| at(object, "/metadata/name"));
const AGE: (&str, fn(&Value) -> String) =
    ("Age", |object| age(&object["metadata"]["creationTimestamp"]));

pub const PLAIN: Columns = &[NAME, AGE];
pub const NODE: Columns = &[
    NAME,
    ("Status", node_status),
    ("Roles", |node| {
        listed(
            entries(&node["metadata"]["labels"])
                .filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/")),
        )
    }),
    AGE,
    ("Version", |node| at(node, "/status/nodeInfo/kubeletVersion")),
    ("+Internal-IP", |node| address(node, "InternalIP")),
    ("+External-IP", |node| address(node, "ExternalIP")),
    ("+OS-Image", |node| at(node, "/status/nodeInfo/osImage")),
    ("+Kernel-Version", |node| at(node, "/status/nodeInfo/kernelVersion")),
    ("+Container-Runtime", |node| at(node, "/status/nodeInfo/containerRuntimeVersion")),
];
pub const LEASE: Columns = &[NAME, ("Holder", |lease| at(lease, "/spec/holderIdentity")), AGE];
pub const EVENT: Columns = &[
    ("Last Seen", |event| age(&event["lastTimestamp"])),
    ("Type", |event| at(event, "/type")),
    ("Reason", |event| at(event, "/reason")),
    ("Object", |event| {
        format!(
            "{}/{}",
            at(event, "/involvedObject/kind").to_lowercase(),
            at(event, "/involvedObject/name")
        )
    }),
    ("Message", |event| at(event, "/message")),
];
pub const SIGNING_REQUEST: Columns = &[
    NAME,
    AGE,
    ("SignerName", |request| at(request, "/spec/signerName")),
    ("Requestor", |request| at(request, "/spec/username")),
    ("Condition", |request| {
        let decisions =
            items(&request["status"]["conditions"]).map(|condition| text(&condition["type"]));
        listed(decisions.chain(request["status"].get("certificate").map(|_| "Issued")))
            .replace(NONE, "Pending")
    }),
];

pub const NODE_SET: Columns = &[
    NAME,
    ("Desired", |set| at(set, "/spec/replicas")),
    ("Current", |set| at(set, "/status/replicas")),
    ("Ready", |set| at(ready(set), "/status")),
    ("Reason", |set| at(ready(set), "/reason")),
    AGE,
    ("+Members", |set| listed(items(&set["status"]["members"]).map(text))),
];

const NONE: &str = "<none>";

fn at(object: &Value, pointer: &str) -> String {
    match object.pointer(pointer) {
        Some(Value::String(text)) => text.clone(),
        other => other.map_or_else(|| NONE.into(), Value::to_string),
    }
}

fn listed<'a>(words: impl Iterator<Item = &'a str>) -> String {
    Some(words.collect::<Vec<_>>().join(","))
        .filter(|list| !list.is_empty())
        .unwrap_or_else(|| NONE.into())
}

fn ready(object: &Value) -> &Value {
    items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == "Ready")
        .unwrap_or(&Value::Null)
}

fn node_status(node: &Value) -> String {
    let state = match ready(node)["status"].as_str() {
        Some("True") => "Ready",
        Some(_) => "NotReady",
        None => "Unknown",
    };
    format!(
        "{state}{}",
        if node["spec"]["unschedulable"] == true { ",SchedulingDisabled" } else { "" }
    )
}

fn address(node: &Value, kind: &str) -> String {
    listed(
        items(&node["status"]["addresses"])
            .filter(|entry| entry["type"] == kind)
            .map(|entry| text(&entry["address"]))
            .take(1),
    )
}

fn age(time: &Value) -> String {
    let Ok(time) = text(time).parse::<Timestamp>() else { return NONE.into() };
    match (Timestamp::now().as_second() - time.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..10_800 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// A Table with no rows yet.
pub fn heading(columns: Columns, metadata: Value) -> Value {
    let define = |(heading, _): &(&str, _)| {
        let format = if *heading == "Name" { "name" } else { "" };
        let priority = u8::from(heading.starts_with('+'));
        json!({
            "name": heading.trim_start_matches('+'),
            "type": "string",
            "format": format,
            "description": "",
            "priority": priority,
        })
    };
    let definitions: Vec<_> = columns.iter().map(define).collect();
    json!({
        "kind": "Table",
        "apiVersion": "meta.k8s.io/v1",
        "metadata": metadata,
        "columnDefinitions": definitions,
    })
}

/// `whole` is whether the row carries the whole object, or only its metadata.
pub fn row(columns: Columns, stored: &Stored, whole: bool) -> Value {
    let mut object: Value = stored.parse();
    let cells: Vec<String> = columns.iter().map(|(_, cell)| cell(&object)).collect();
    if !whole {
        let metadata = object["metadata"].take();
        object = json!({"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1"});
        object["metadata"] = metadata;
    }
    let mut row = json!({"cells": cells});
    row["object"] = object;
    row
}
