//! Random objects of each kind. Most are valid.

use std::sync::LazyLock;

use fastrand::Rng;
use hostlet::{cluster::paths, pki::issue::PrivateKey};

use crate::support::*;

/// The node whose identity some of the requests have.
pub const OWN_NODE: &str = "diff-0";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Node,
    Lease,
    Event,
    SigningRequest,
    NodeSet,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Node, Self::Lease, Self::Event, Self::SigningRequest, Self::NodeSet];

    pub fn collection(self) -> &'static str {
        match self {
            Self::Node => paths::NODES,
            Self::Lease => "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases",
            Self::Event => "/api/v1/namespaces/default/events",
            Self::SigningRequest => paths::SIGNING_REQUESTS,
            Self::NodeSet => "/apis/hostlet.dev/v1alpha1/nodesets",
        }
    }

    pub fn subresources(self) -> &'static [&'static str] {
        match self {
            Self::Node => &["", "/status"],
            Self::Lease | Self::Event => &[""],
            Self::SigningRequest => &["", "/approval"],
            Self::NodeSet => &["", "", "/status"],
        }
    }
}

pub fn pick<const N: usize>(rng: &mut Rng, options: [Value; N]) -> Value {
    rng.choice(options).unwrap()
}

/// One of `good`, or now and then one of `bad`.
fn mostly<const G: usize, const B: usize>(
    rng: &mut Rng,
    good: [Value; G],
    bad: [Value; B],
) -> Value {
    if rng.u8(..16) == 0 { pick(rng, bad) } else { pick(rng, good) }
}

pub fn object(rng: &mut Rng, kind: Kind, name: &str) -> Value {
    let labels = mostly(
        rng,
        [json!({"diff": "x"}), json!({"diff": "y", "a.b/c": ""}), json!({"diff": "x", "n": "7"})],
        [json!({"diff": "not valid"}), json!({"-": "x"}), json!({"diff": 1})],
    );
    let annotations =
        mostly(rng, [json!(null), json!({"A.b/c": "any\ntext é"})], [json!({"a b": ""})]);
    let mut object =
        json!({"metadata": {"name": name, "labels": labels, "annotations": annotations}});
    match kind {
        Kind::Node => node(rng, &mut object),
        Kind::Lease => lease(rng, &mut object),
        Kind::Event => event(rng, &mut object),
        Kind::SigningRequest => request(rng, &mut object),
        Kind::NodeSet => set(rng, &mut object),
    }
    object
}

fn lease(rng: &mut Rng, object: &mut Value) {
    object["spec"] = mostly(
        rng,
        [
            json!({"holderIdentity": "a"}),
            json!({
                "renewTime": "2030-01-01T01:00:00.000001+01:00",
                "leaseDurationSeconds": 40,
            }),
        ],
        [json!({"leaseDurationSeconds": 0}), json!({"renewTime": "2030-01-01T00:00:00Z"})],
    );
}

fn node(rng: &mut Rng, object: &mut Value) {
    let taint = |effect| json!({"key": "k", "value": "v", "effect": effect});
    object["spec"] = mostly(
        rng,
        [
            json!({}),
            json!({"unschedulable": true, "unknown": 1}),
            json!({"taints": [taint("NoSchedule")]}),
            json!({"providerID": "a://1"}),
        ],
        [
            json!({"taints": [taint("Never")]}),
            json!({"taints": [taint("NoExecute"), taint("NoExecute")]}),
            json!({"providerID": "a://2"}),
        ],
    );
    object["status"] = mostly(
        rng,
        [
            json!({"capacity": {"cpu": 2, "memory": "1Gi"}}),
            json!({"capacity": {"cpu": "1e3", "a.b/c": "+1", "memory": "100u"}}),
            json!({
                "conditions": [
                    {
                        "type": "Up",
                        "status": "True",
                        "lastTransitionTime": "2030-01-01T00:00:00.5Z",
                    },
                ],
            }),
            json!({
                "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
                "nodeInfo": {"osImage": "x"},
            }),
        ],
        [
            json!({"capacity": {"cpu": "many"}}),
            json!({"capacity": {"a.b/c": "-1"}}),
            json!({"conditions": {}}),
            json!({"capacity": {"cpu": "1K"}}),
            json!({"capacity": {"a.b/c": "15e-1"}}),
        ],
    );
}

fn event(rng: &mut Rng, object: &mut Value) {
    object["involvedObject"] = json!({"kind": "Node", "name": OWN_NODE});
    object["reason"] = pick(rng, [json!("A"), json!("B")]);
    object["count"] = mostly(rng, [json!(1), json!(7)], [json!("many"), json!(1.5)]);
    object["lastTimestamp"] = mostly(rng, [json!("2030-01-01T01:00:00+01:00")], [json!("today")]);
}

/// For a serving certificate, which neither server decides on by itself.
fn request(rng: &mut Rng, object: &mut Value) {
    use base64::{Engine, prelude::BASE64_STANDARD};
    static PEM: LazyLock<String> = LazyLock::new(|| {
        let key = PrivateKey::generate().unwrap();
        key.request(&OWN_NODE.parse().unwrap(), &["192.0.2.1".into()]).unwrap()
    });
    let signer = json!(hostlet::model::signing::SERVING_SIGNER);
    object["spec"] = json!({
        "request": mostly(rng, [json!(BASE64_STANDARD.encode(&*PEM))], [json!("AAAA"), json!("!")]),
        "signerName": mostly(rng, [signer], [json!("no-path")]),
        "usages": mostly(rng, [json!(["server auth"])], [json!([]), json!(["flying"])]),
        "expirationSeconds": mostly(rng, [json!(null), json!(3600)], [json!(5)]),
    });
}

fn set(rng: &mut Rng, object: &mut Value) {
    object["apiVersion"] = json!("hostlet.dev/v1alpha1");
    object["kind"] = json!("NodeSet");
    let exists = |values: Value| {
        let term = json!({"key": "none", "operator": "Exists", "values": values});
        json!({"matchExpressions": [term]})
    };
    let taints = |effect| json!({"taints": [{"key": "k", "effect": effect}]});
    let selectors = [json!({"matchLabels": {"none": "a"}}), json!({"matchLabels": {"none": "b"}})];
    let templates = [json!({"labels": {"a": "b"}}), taints("NoSchedule")];
    object["spec"] = json!({
        "selector": mostly(rng, selectors, [exists(json!(["a"])), json!(7)]),
        "template": mostly(rng, templates, [taints("Never"), json!({"labels": {"a": "b c"}})]),
        "replicas": mostly(rng, [json!(1), json!(2)], [json!(-1), json!("two")]),
    });
    object["status"] = json!({"replicas": mostly(rng, [json!(0), json!(1)], [json!(-1)])});
}
