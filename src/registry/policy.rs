//! Who may do what. It is fixed: a certificate's group picks one of these roles.

use serde::Deserialize;

use crate::model::{
    lease::NODE_NAMESPACE,
    user::{NODES_GROUP, User},
};

pub const ADMINS: &str = "system:masters";
pub const READERS: &str = "hostlet:readers";
pub const SCRAPERS: &str = "hostlet:scrapers";
pub const JOINERS: &str = "system:bootstrappers";
/// The registry itself, when it calls a Node's endpoint.
pub const PROXY: &str = "hostlet:proxy";

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    /// A review may ask about any word.
    #[default]
    #[serde(other)]
    Other,
}

/// As a SubjectAccessReview has them.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Attributes {
    pub verb: Verb,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

pub fn node_of(user: &User) -> Option<&str> {
    if user.is_in(NODES_GROUP) { user.username.strip_prefix("system:node:") } else { None }
}

/// Whether a node reads or renews its own Lease.
pub fn is_heartbeat(user: &User, asked: &Attributes) -> bool {
    matches!(asked.verb, Verb::Get | Verb::Update | Verb::Patch)
        && asked.resource == "leases"
        && asked.namespace == NODE_NAMESPACE
        && node_of(user) == Some(&asked.name)
}

pub fn allows(user: &User, asked: &Attributes) -> bool {
    let verb = asked.verb;
    let resource = asked.resource.as_str();
    let subresource = asked.subresource.as_str();
    let reads = matches!(verb, Verb::Get | Verb::List | Verb::Watch);
    let requests_certificates = (resource, subresource) == ("certificatesigningrequests", "")
        && (reads || verb == Verb::Create);
    let role = |group: &String| match group.as_str() {
        ADMINS => true,
        READERS => reads && matches!(subresource, "" | "status" | "scale"),
        SCRAPERS => {
            reads
                && resource == "nodes"
                && matches!(subresource, "" | "metrics" | "stats" | "healthz")
        }
        PROXY => verb == Verb::Get && resource == "nodes" && !subresource.is_empty(),
        JOINERS => {
            requests_certificates || (verb, resource, subresource) == (Verb::Get, "nodes", "")
        }
        NODES_GROUP => {
            node_of(user).is_some_and(|node| requests_certificates || node_may(node, asked, reads))
        }
        _ => false,
    };
    verb == Verb::Create && resource.starts_with("selfsubject") || user.groups.iter().any(role)
}

fn node_may(node: &str, asked: &Attributes, reads: bool) -> bool {
    let creates = asked.verb == Verb::Create;
    let edits = matches!(asked.verb, Verb::Update | Verb::Patch);
    let own = asked.name == node;
    match (asked.resource.as_str(), asked.subresource.as_str()) {
        ("nodes", "") => creates || own && (reads || edits),
        ("nodes", "status") => own && edits,
        ("leases", "") => {
            asked.namespace == NODE_NAMESPACE
                && (creates || own && !matches!(asked.verb, Verb::List | Verb::Watch))
        }
        ("events", "") => creates || edits,
        ("pods", "") => reads,
        ("tokenreviews" | "subjectaccessreviews", "") => creates,
        _ => false,
    }
}
