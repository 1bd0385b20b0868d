//! Who may do what. It is fixed: a certificate's group picks one of these roles.

use serde::Deserialize;
use serde_json::Value;

use super::{
    kinds::{self, Kind},
    signer,
    status::{Result, Status},
    validate::{entries, text},
};
use crate::{
    model::{
        lease::NODE_NAMESPACE,
        text::abbreviate_list,
        user::{NODES_GROUP, User},
    },
    plan::refusal::is_restricted_label,
};

pub const ADMINS: &str = "system:masters";
pub const READERS: &str = "hostlet:readers";
pub const SCRAPERS: &str = "hostlet:scrapers";
pub const JOINERS: &str = "system:bootstrappers";
/// The registry itself, when it calls a Node's endpoint.
pub const PROXY: &str = "hostlet:proxy";

/// As a SubjectAccessReview has them.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Attributes {
    pub verb: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

pub fn node_of(user: &User) -> Option<&str> {
    user.username.strip_prefix("system:node:").filter(|_| user.is_in(NODES_GROUP))
}

pub fn allows(user: &User, asked: &Attributes) -> bool {
    let verb = asked.verb.as_str();
    let resource = asked.resource.as_str();
    let subresource = asked.subresource.as_str();
    let reads = matches!(verb, "get" | "list" | "watch");
    let requests_certificates = (resource, subresource) == (kinds::SIGNING_REQUESTS.plural, "")
        && (reads || verb == "create");
    let role = |group: &String| match group.as_str() {
        ADMINS => true,
        READERS => reads && matches!(subresource, "" | "status" | "scale"),
        SCRAPERS => {
            reads
                && resource == "nodes"
                && matches!(subresource, "" | "metrics" | "stats" | "healthz")
        }
        PROXY => verb == "get" && resource == "nodes" && !subresource.is_empty(),
        JOINERS => requests_certificates || (verb, resource, subresource) == ("get", "nodes", ""),
        NODES_GROUP => {
            node_of(user).is_some_and(|node| requests_certificates || node_may(node, asked, reads))
        }
        _ => false,
    };
    verb == "create" && resource.starts_with("selfsubject") || user.groups.iter().any(role)
}

fn node_may(node: &str, asked: &Attributes, reads: bool) -> bool {
    let creates = asked.verb == "create";
    let edits = matches!(asked.verb.as_str(), "update" | "patch");
    let own = asked.name == node;
    match (asked.resource.as_str(), asked.subresource.as_str()) {
        ("nodes", "") => creates || own && (reads || edits),
        ("nodes", "status") => own && edits,
        ("leases", "") => {
            asked.namespace == NODE_NAMESPACE
                && (creates || own && !matches!(asked.verb.as_str(), "list" | "watch"))
        }
        ("events", "") => creates || edits,
        ("pods", "") => reads,
        ("tokenreviews" | "subjectaccessreviews", "") => creates,
        _ => false,
    }
}

/// What Kubernetes' NodeRestriction admission plugin enforces on a write.
pub fn restrict(user: &User, kind: &Kind, new: &Value, old: Option<&Value>) -> Result<()> {
    let Some(node) = node_of(user) else { return Ok(()) };
    let refuse =
        |what: &str| Err(Status::forbidden(format!("node {node:?} is not allowed to {what}")));
    let metadata = &new["metadata"];
    let before = old.unwrap_or(&Value::Null);
    if kind.is(&kinds::EVENTS) {
        let own = |event: &Value| {
            event["involvedObject"]["kind"] == "Node" && event["involvedObject"]["name"] == node
        };
        return if own(new) && old.is_none_or(own) {
            Ok(())
        } else {
            refuse("write Events about anything but itself")
        };
    }
    if kind.is(&kinds::SIGNING_REQUESTS) {
        let own = signer::parse(text(&new["spec"]["request"]))
            .is_none_or(|request| request.user == user.username);
        return if own { Ok(()) } else { refuse("request a certificate for another") };
    }
    if metadata["name"] != node {
        return refuse(&format!("write the {} of another", kind.name));
    }
    if !kind.is(&kinds::NODES) {
        return Ok(());
    }
    let labels = &metadata["labels"];
    let old_labels = &before["metadata"]["labels"];
    let keys = entries(labels).chain(entries(old_labels)).map(|(key, _)| key);
    let restricted: Vec<_> =
        keys.filter(|key| is_restricted_label(key) && labels[*key] != old_labels[*key]).collect();
    if !restricted.is_empty() {
        refuse(&format!("modify labels: {}", abbreviate_list(restricted)))
    } else if old.is_some() && new["spec"]["taints"] != before["spec"]["taints"] {
        refuse("modify taints")
    } else if old.is_some() && metadata["ownerReferences"] != before["metadata"]["ownerReferences"]
    {
        refuse("modify ownerReferences")
    } else {
        Ok(())
    }
}
