//! The labels, annotations and other marks that hostlet itself puts on a Node.

pub const HOST_LABEL: &str = "hostlet.dev/host";
pub const HOST_NAME_LABEL: &str = "hostlet.dev/hostname";
/// No node may set this on itself, so none can pass its Node off as the controller's to delete.
pub const AGENTLESS_LABEL: &str = "node-restriction.kubernetes.io/hostlet-agentless";
pub const NO_PODS_TAINT: &str = "hostlet.dev/no-pods";

/// Names the one process that may write the Node.
pub const HOLDER_ANNOTATION: &str = "hostlet.dev/holder";
/// The holder of every agentless host's Node.
pub const CONTROLLER_HOLDER: &str = "hostlet-controller";
/// The annotation by which a caller can recognise the endpoint, whoever signed its certificate.
pub const ENDPOINT_KEY: &str = "hostlet.dev/endpoint-key";

/// Marks a `kubeletVersion` as hostlet's.
pub const VERSION_MARK: &str = "-hostlet.";
