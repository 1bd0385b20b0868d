//! Where objects are in the API.

use crate::model::{lease::NODE_NAMESPACE, names::NodeName};

pub const NODES: &str = "/api/v1/nodes";
pub const NODE_SETS: &str = "/apis/hostlet.dev/v1alpha1/nodesets";
pub const PODS: &str = "/api/v1/pods";
pub const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
pub const SIGNING_REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
pub const OWN_ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
pub const TOKEN_REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
pub const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

pub fn node(name: &NodeName) -> String {
    format!("{NODES}/{name}")
}

pub fn leases(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

pub fn node_lease(name: &str) -> String {
    format!("{}/{name}", leases(NODE_NAMESPACE))
}

/// A collection of the core API group within a namespace.
pub fn namespaced(namespace: &str, resource: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{resource}")
}

/// `path` with those of the `parameters` that have a value.
pub fn with_query(path: &str, parameters: &[(&str, &str)]) -> String {
    let present = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(present).finish();
    format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' })
}
