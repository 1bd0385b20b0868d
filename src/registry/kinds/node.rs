//! Nodes.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    common::{CONDITIONS, METADATA, TAINTS, TYPE},
    lease::LEASES,
};
use crate::{
    model::{
        lease::NODE_NAMESPACE,
        names::is_under,
        node::Node,
        quantity::Quantity,
        taint::{self, Taint},
        text::abbreviate_list,
    },
    plan::{adoption, refusal::is_restricted_label},
    registry::{
        field::{FieldError, entries, items, require, text},
        kind::{Admission, Dependent, Kind, Selectable, Subresource},
        schema::Schema::{self, Always, Flag, List, Map, Number, Object, Text},
        table::{AGE, Column, NAME, cell, joined, ready},
    },
};

pub static NODES: Kind = Kind {
    name: "Node",
    plural: "nodes",
    short_names: &["no"],
    subresources: &[Subresource::Status, Subresource::Proxy],
    selectable: &[Selectable { path: "spec.unschedulable", default: "false" }],
    max_bytes: 1536 << 10,
    total_bytes: 2 << 30,
    schema: Object(&[TYPE, METADATA, (&["spec"], Always(&SPEC)), (&["status"], Always(&STATUS))]),
    columns: COLUMNS,
    dependent: Some(Dependent { kind: &LEASES, namespace: NODE_NAMESPACE }),
    shown_to_tokens,
    admit,
    restrict,
    validate,
    ..Kind::DEFAULT
};

const SPEC: Schema =
    Object(&[(&["providerID", "podCIDR"], Text), (&["unschedulable"], Flag), TAINTS]);

const STATUS: Schema = Object(&[
    (&["capacity", "allocatable"], Map(1024, &Schema::Quantity)),
    CONDITIONS,
    (&["addresses"], List(1024, &Object(&[(&["type", "address"], Always(&Text))]))),
    (&["daemonEndpoints"], Always(&Object(&[(&["kubeletEndpoint"], Always(&ENDPOINT))]))),
    (&["nodeInfo"], Always(&NODE_INFO)),
]);

const ENDPOINT: Schema = Object(&[(&["Port"], Always(&Number))]);

const NODE_INFO: Schema = Object(&[
    (&["machineID", "systemUUID", "bootID"], Always(&Text)),
    (&["kernelVersion", "osImage", "operatingSystem", "architecture"], Always(&Text)),
    (&["containerRuntimeVersion", "kubeletVersion", "kubeProxyVersion"], Always(&Text)),
]);

const COLUMNS: &[Column] = &[
    NAME,
    Column::new("Status", status),
    Column::new("Roles", roles),
    AGE,
    Column::new("Version", |node| cell(node, "/status/nodeInfo/kubeletVersion")),
    Column::wide("Internal-IP", |node| address(node, "InternalIP")),
    Column::wide("External-IP", |node| address(node, "ExternalIP")),
    Column::wide("OS-Image", |node| cell(node, "/status/nodeInfo/osImage")),
    Column::wide("Kernel-Version", |node| cell(node, "/status/nodeInfo/kernelVersion")),
    Column::wide("Container-Runtime", |node| {
        cell(node, "/status/nodeInfo/containerRuntimeVersion")
    }),
];

fn status(node: &Value) -> String {
    let state = match ready(node)["status"].as_str() {
        Some("True") => "Ready",
        Some(_) => "NotReady",
        None => "Unknown",
    };
    if node["spec"]["unschedulable"] == true {
        format!("{state},SchedulingDisabled")
    } else {
        state.into()
    }
}

fn roles(node: &Value) -> String {
    let labels = entries(&node["metadata"]["labels"]);
    joined(labels.filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/")))
}

fn address(node: &Value, kind: &str) -> String {
    let first = items(&node["status"]["addresses"]).find(|entry| entry["type"] == kind);
    joined(first.map(|entry| text(&entry["address"])).into_iter())
}

/// `hostlet join` asks whether its name is free, and gives up on a 403. It needs to be told only of
/// a live Node that is not hostlet's, in order to give the right advice. The signer refuses the
/// name of any live Node.
fn shown_to_tokens(json: &[u8]) -> Option<Value> {
    let node: Node = serde_json::from_slice(json).ok()?;
    if !adoption::is_live(&node) || adoption::is_hostlets(&node) {
        return None;
    }
    let status = json!({
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"kubeletVersion": node.status.node_info.kubelet_version},
    });
    let metadata = json!({"name": node.metadata.name});
    Some(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}))
}

fn admit(new: &mut Value, _: &Admission) {
    if new["status"].get("allocatable").is_none()
        && let Some(capacity) = new["status"].get("capacity").cloned()
    {
        new["status"]["allocatable"] = capacity;
    }
}

fn restrict(node: &str, new: &Value, admission: &Admission) -> Result<(), String> {
    if new["metadata"]["name"] != node {
        return Err("write the Node of another".into());
    }
    let labels = &new["metadata"]["labels"];
    let old_labels = &admission.old.unwrap_or(&Value::Null)["metadata"]["labels"];
    let keys = entries(labels).chain(entries(old_labels)).map(|(key, _)| key);
    let restricted: Vec<_> =
        keys.filter(|key| is_restricted_label(key) && labels[*key] != old_labels[*key]).collect();
    if !restricted.is_empty() {
        return Err(format!("modify labels: {}", abbreviate_list(restricted)));
    }
    let Some(old) = admission.old else { return Ok(()) };
    if new["spec"]["taints"] != old["spec"]["taints"] {
        return Err("modify taints".into());
    }
    if new["metadata"]["ownerReferences"] != old["metadata"]["ownerReferences"] {
        return Err("modify ownerReferences".into());
    }
    Ok(())
}

fn validate(new: &Value, old: Option<&Value>) -> Result<(), FieldError> {
    let taints = Option::<Vec<Taint>>::deserialize(&new["spec"]["taints"])
        .map_err(|error| FieldError::new("spec.taints", error))?;
    taint::validate(&taints.unwrap_or_default())
        .map_err(|error| FieldError::new(format!("spec.{}", error.field()), error))?;
    for list in ["capacity", "allocatable"] {
        for (name, amount) in entries(&new["status"][list]) {
            let is_count = name == "pods" || name.contains('/') && !is_under(name, "kubernetes.io");
            let valid = if is_count { Quantity::whole(amount) } else { Quantity::parse(amount) };
            require(
                valid.is_some(),
                &format!("status.{list}.{name}"),
                "must not be negative, and a count must be whole",
            )?;
        }
    }
    let range = new["spec"]["podCIDR"].as_str();
    let is_subnet = range.is_none_or(|range| range.parse::<ipnet::IpNet>().is_ok());
    require(is_subnet, "spec.podCIDR", "must be a subnet")?;
    let Some(old) = old else { return Ok(()) };
    for field in ["providerID", "podCIDR"] {
        let kept = old["spec"][field].is_null() || old["spec"][field] == new["spec"][field];
        require(kept, &format!("spec.{field}"), "can be set only once")?;
    }
    let mut seen = HashSet::new();
    let unique = items(&new["status"]["addresses"]).all(|address| seen.insert(address));
    require(unique, "status.addresses", "has a duplicate")
}
