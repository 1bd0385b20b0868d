//! Each kind of object that the registry has. All else about storing and serving is common to them.

use super::{
    schema::Schema::{
        self, Base64, Flag, List, Map, MicroTime, Number, Object, Quantity, Text, Time,
    },
    table::{self, Columns},
    validate::{self, Validate},
};

#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub group: &'static str,
    pub version: &'static str,
    pub namespaced: bool,
    pub subresources: &'static [&'static str],
    /// What a field selector may name, beside the name and namespace.
    pub selectable: &'static [&'static str],
    /// How many there may be.
    pub capacity: usize,
    pub max_bytes: usize,
    pub schema: Schema,
    pub validate: Validate,
    pub columns: Columns,
}

impl Kind {
    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.into()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        self.plural == other.plural
    }
}

pub static ALL: &[&Kind] = &[&NODES, &LEASES, &EVENTS, &SIGNING_REQUESTS, &NODE_SETS, &PODS];
pub const NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

const TYPE: (&str, Schema) = ("kind apiVersion", Text);
const METADATA: (&str, Schema) = (
    "metadata",
    Object(&[
        ("name generateName namespace uid resourceVersion", Text),
        ("generation", Number),
        ("creationTimestamp deletionTimestamp", Time),
        ("labels annotations", Map(&Text)),
        ("finalizers", List(&Text)),
        (
            "ownerReferences",
            List(&Object(&[
                ("apiVersion kind name uid", Text),
                ("controller blockOwnerDeletion", Flag),
            ])),
        ),
    ]),
);
const TAINTS: Schema = List(&Object(&[("key value effect", Text), ("timeAdded", Time)]));
const CONDITIONS: (&str, Schema) = (
    "conditions",
    List(&Object(&[
        ("type status reason message", Text),
        ("lastHeartbeatTime lastTransitionTime lastUpdateTime", Time),
        ("observedGeneration", Number),
    ])),
);

const PLAIN: Kind = Kind {
    name: "",
    plural: "",
    short_names: &[],
    group: "",
    version: "v1",
    namespaced: false,
    subresources: &[],
    selectable: &[],
    capacity: 50_000,
    max_bytes: 16 << 10,
    schema: Object(&[]),
    validate: |_, _| Ok(()),
    columns: table::PLAIN,
};

pub static NODES: Kind = Kind {
    name: "Node",
    plural: "nodes",
    short_names: &["no"],
    subresources: &["status", "proxy"],
    selectable: &["spec.unschedulable"],
    max_bytes: 1536 << 10,
    schema: Object(&[
        TYPE,
        METADATA,
        (
            "spec",
            Object(&[("providerID podCIDR", Text), ("unschedulable", Flag), ("taints", TAINTS)]),
        ),
        (
            "status",
            Object(&[
                ("capacity allocatable", Map(&Quantity)),
                CONDITIONS,
                ("addresses", List(&Object(&[("type address", Text)]))),
                ("daemonEndpoints", Object(&[("kubeletEndpoint", Object(&[("Port", Number)]))])),
                (
                    "nodeInfo",
                    Object(&[
                        (
                            "machineID systemUUID bootID kernelVersion osImage operatingSystem \
                             architecture",
                            Text,
                        ),
                        ("containerRuntimeVersion kubeletVersion kubeProxyVersion", Text),
                    ]),
                ),
            ]),
        ),
    ]),
    validate: validate::node,
    columns: table::NODE,
    ..PLAIN
};

pub static LEASES: Kind = Kind {
    name: "Lease",
    plural: "leases",
    group: "coordination.k8s.io",
    namespaced: true,
    schema: Object(&[
        TYPE,
        METADATA,
        (
            "spec",
            Object(&[
                ("holderIdentity", Text),
                ("leaseDurationSeconds leaseTransitions", Number),
                ("acquireTime renewTime", MicroTime),
            ]),
        ),
    ]),
    validate: validate::lease,
    columns: table::LEASE,
    ..PLAIN
};

pub static EVENTS: Kind = Kind {
    name: "Event",
    plural: "events",
    short_names: &["ev"],
    namespaced: true,
    selectable: &[
        "involvedObject.kind",
        "involvedObject.name",
        "involvedObject.namespace",
        "involvedObject.uid",
        "involvedObject.apiVersion",
        "reason",
        "type",
    ],
    schema: Object(&[
        TYPE,
        METADATA,
        (
            "involvedObject",
            Object(&[("apiVersion kind name namespace uid resourceVersion fieldPath", Text)]),
        ),
        ("source", Object(&[("component host", Text)])),
        ("type reason message action reportingComponent reportingInstance", Text),
        ("firstTimestamp lastTimestamp", Time),
        ("eventTime", MicroTime),
        ("count", Number),
    ]),
    columns: table::EVENT,
    ..PLAIN
};

pub static SIGNING_REQUESTS: Kind = Kind {
    name: "CertificateSigningRequest",
    plural: "certificatesigningrequests",
    short_names: &["csr"],
    group: "certificates.k8s.io",
    subresources: &["approval"],
    selectable: &["spec.signerName"],
    schema: Object(&[
        TYPE,
        METADATA,
        (
            "spec",
            Object(&[
                ("request", Base64),
                ("signerName username", Text),
                ("usages groups", List(&Text)),
                ("expirationSeconds", Number),
            ]),
        ),
        ("status", Object(&[("certificate", Base64), CONDITIONS])),
    ]),
    validate: validate::signing_request,
    columns: table::SIGNING_REQUEST,
    ..PLAIN
};

pub static NODE_SETS: Kind = Kind {
    name: "NodeSet",
    plural: "nodesets",
    group: "hostlet.dev",
    version: "v1alpha1",
    subresources: &["status", "scale"],
    capacity: 1000,
    max_bytes: 1536 << 10,
    schema: Object(&[
        TYPE,
        METADATA,
        (
            "spec",
            Object(&[
                (
                    "selector",
                    Object(&[
                        ("matchLabels", Map(&Text)),
                        (
                            "matchExpressions",
                            List(&Object(&[("key operator", Text), ("values", List(&Text))])),
                        ),
                    ]),
                ),
                ("conditions", List(&Object(&[("type status", Text)]))),
                ("replicas", Number),
                ("template", Object(&[("labels annotations", Map(&Text)), ("taints", TAINTS)])),
            ]),
        ),
        (
            "status",
            Object(&[
                ("observedGeneration replicas", Number),
                ("members", List(&Text)),
                (
                    "applied",
                    List(&Object(&[
                        ("nodes", List(&Text)),
                        ("entries", List(&Object(&[("key value", Text)]))),
                    ])),
                ),
                CONDITIONS,
            ]),
        ),
    ]),
    validate: validate::node_set,
    columns: table::NODE_SET,
    ..PLAIN
};

/// There are none, but the agent and `kubectl describe node` ask.
pub static PODS: Kind = Kind {
    name: "Pod",
    plural: "pods",
    short_names: &["po"],
    namespaced: true,
    selectable: &["spec.nodeName", "status.phase"],
    capacity: 0,
    ..PLAIN
};
