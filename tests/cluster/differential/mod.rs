//! Sends the same random requests to the registry and to kube-apiserver, and compares the answers.
//! `docs/registry.md` lists the differences that [`comparable`] leaves out.

use std::collections::HashMap;

use fastrand::Rng;
use hyper::Request;

use crate::support::*;

const NODES: &str = "/api/v1/nodes";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

/// Each side has its own uids and versions, so a request names them by these words.
const CURRENT: &str = "CURRENT-VERSION";
const OWN_UID: &str = "OWN-UID";

fn pick<const N: usize>(rng: &mut Rng, options: [Value; N]) -> Value {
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

fn object(rng: &mut Rng, collection: &str, name: &str) -> Value {
    let labels = mostly(
        rng,
        [json!({"diff": "x"}), json!({"diff": "y", "a.b/c": ""}), json!({"diff": "x", "n": "7"})],
        [json!({"diff": "not valid"}), json!({"-": "x"}), json!({"diff": 1})],
    );
    let annotations =
        mostly(rng, [json!(null), json!({"A.b/c": "any\ntext é"})], [json!({"a b": ""})]);
    let mut object =
        json!({"metadata": {"name": name, "labels": labels, "annotations": annotations}});
    if collection == LEASES {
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
        return object;
    }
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
        ],
    );
    object
}

/// The method, the object's path, what follows it, and the body.
fn request(rng: &mut Rng) -> (&'static str, String, String, Value) {
    let collection = if rng.u8(..3) == 0 { LEASES } else { NODES };
    let name = format!("diff-{}", rng.u8(..4));
    let path = format!("{collection}/{name}");
    let mut body = object(rng, collection, &name);
    let subresource = if collection == NODES && rng.bool() { "/status" } else { "" }.to_owned();
    match rng.u8(..12) {
        0..3 => ("POST", collection.into(), String::new(), body),
        3 => ("GET", path, String::new(), Value::Null),
        4 => {
            let selectors = [
                "diff",
                "diff%3Dx",
                "diff,n",
                "diff,!n",
                "diff+in+(y,z)",
                "diff,n>6",
                "diff,n!%3D7",
                "diff+in+(",
            ];
            let fields = ["", "metadata.name%3Ddiff-1", "metadata.name!%3Ddiff-1", "nothing%3D1"];
            let query = format!(
                "?labelSelector={}&fieldSelector={}",
                rng.choice(selectors).unwrap().replace('>', "%3E"),
                rng.choice(fields).unwrap()
            );
            ("GET", collection.into(), query, Value::Null)
        }
        5 => {
            let conditions = [
                json!({}),
                json!({"uid": OWN_UID}),
                json!({"uid": "other"}),
                json!({"resourceVersion": "1"}),
            ];
            ("DELETE", path, String::new(), json!({"preconditions": pick(rng, conditions)}))
        }
        verb => {
            if let Some(version) =
                rng.choice([None, Some(CURRENT), Some(CURRENT), Some("1")]).unwrap()
            {
                body["metadata"]["resourceVersion"] = version.into();
            }
            (if verb < 9 { "PUT" } else { "PATCH" }, path, subresource, body)
        }
    }
}

/// Without what only one server writes, and without empty values.
fn comparable(value: &Value) -> Value {
    const OWN: [&str; 5] =
        ["uid", "resourceVersion", "creationTimestamp", "managedFields", "generation"];
    let kept =
        |value: &Value| ![json!(null), json!(""), json!({}), json!([]), json!(0)].contains(value);
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(key, _)| {
                !OWN.contains(&key.as_str()) && !["kind", "apiVersion"].contains(&key.as_str())
            });
            Value::Object(
                fields
                    .map(|(key, value)| (key.clone(), comparable(value)))
                    .filter(|(_, value)| kept(value))
                    .collect(),
            )
        }
        Value::Array(items) => items
            .iter()
            .filter(|item| item["key"] != "node.kubernetes.io/not-ready")
            .map(comparable)
            .collect(),
        other => other.clone(),
    }
}

#[test]
fn the_registry_answers_as_kubernetes_does() {
    // The shared cluster's controllers would write to these Nodes too.
    let kubernetes = Kubernetes::start();
    let registry = Registry::start();
    let mut rng = Rng::with_seed(5);
    let mut codes = HashMap::new();
    let mut differences = Vec::new();
    for _ in 0..1500 {
        let (method, path, rest, body) = request(&mut rng);
        let [theirs, ours] = [&kubernetes.admin, &registry.admin].map(|api| {
            let stored = api.try_get(&path).unwrap_or_default();
            let own = |field: &str| stored["metadata"][field].as_str().unwrap_or("2").to_owned();
            let body = body
                .to_string()
                .replace(CURRENT, &own("resourceVersion"))
                .replace(OWN_UID, &own("uid"));
            let media =
                if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
            let request = Request::builder()
                .method(method)
                .uri(format!("{path}{rest}"))
                .header("content-type", media);
            let answer = api.raw(
                None,
                request.body(if method == "GET" { String::new() } else { body }.into()).unwrap(),
            );
            let content = match answer.code {
                400.. => answer.json()["reason"].clone(),
                _ if method == "DELETE" => Value::Null,
                _ => comparable(&answer.json()),
            };
            (answer.code, content)
        });
        *codes.entry(theirs.0).or_insert(0) += 1;
        if theirs != ours {
            differences.push(format!(
                "{method} {path}{rest} {body}\n  kubernetes {} {}\n  registry   {} {}",
                theirs.0, theirs.1, ours.0, ours.1
            ));
        }
    }
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(8)].join("\n")
    );
    assert!([200, 201, 400, 404, 409, 422].iter().all(|code| codes[code] > 10), "{codes:?}");
}
