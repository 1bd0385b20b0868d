//! Sends the same random requests to the registry and to kube-apiserver, and compares the answers.
//! `docs/registry.md` lists the differences that [`comparable`] leaves out.

mod objects;

use std::collections::HashMap;

use fastrand::Rng;
use hostlet::model::quantity::Quantity;

use self::objects::{Kind, OWN_NODE, object, pick};
use crate::support::*;

const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// Each side has its own uids and versions, so a request names them by these words.
const CURRENT: &str = "CURRENT-VERSION";
const OWN_UID: &str = "OWN-UID";

/// The method, the object's path, what follows it, and the body.
fn request(rng: &mut Rng, kind: Kind) -> (&'static str, String, String, Value) {
    let collection = kind.collection();
    let name = format!("diff-{}", rng.u8(..4));
    let path = format!("{collection}/{name}");
    let mut body = object(rng, kind, &name);
    let subresource = rng.choice(kind.subresources()).unwrap().to_string();
    match rng.u8(..12) {
        0..3 => {
            let query = rng.choice(["", "", "", "", "?dryRun=All", "?dryRun=yes"]).unwrap();
            ("POST", collection.into(), query.into(), body)
        }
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
                "?labelSelector={}&fieldSelector={}&{}",
                rng.choice(selectors).unwrap().replace('>', "%3E"),
                rng.choice(fields).unwrap(),
                rng.choice([
                    "",
                    "",
                    "watch=False",
                    "limit=-1",
                    "limit=x",
                    "resourceVersionMatch=Exact"
                ])
                .unwrap()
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
    const OWN: [&str; 6] =
        ["extra", "uid", "resourceVersion", "creationTimestamp", "managedFields", "generation"];
    let kept =
        |value: &Value| ![json!(null), json!(""), json!({}), json!([]), json!(0)].contains(value);
    match value {
        Value::Object(fields) if fields.contains_key("cpu") => {
            let amount = |text: &Value| Quantity::parse(text.as_str()?)?.in_thousandths();
            fields
                .iter()
                .map(|(name, text)| (name.clone(), json!(format!("{:?}", amount(text)))))
                .collect()
        }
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
        Value::Array(items) => {
            items.iter().filter(|item| item["key"] != NOT_READY).map(comparable).collect()
        }
        other => other.clone(),
    }
}

/// The code, and the reason of a failure or else the object.
fn outcome(
    api: &Api,
    admin: &Api,
    (method, path, rest, body): &(&str, String, String, Value),
) -> (u16, Value) {
    let stored = admin.try_get(path).unwrap_or_default();
    let own = |field: &str| stored["metadata"][field].as_str().unwrap_or("2").to_owned();
    let body =
        body.to_string().replace(CURRENT, &own("resourceVersion")).replace(OWN_UID, &own("uid"));
    let path = format!("{path}{rest}");
    let answer = match *method {
        "GET" => api.fetch(&path),
        _ => api.call(method, &path, &serde_json::from_str(&body).unwrap()),
    };
    let content = match answer.code {
        400.. => answer.json()["reason"].clone(),
        _ if *method == "DELETE" => Value::Null,
        _ => comparable(&answer.json()),
    };
    (answer.code, content)
}

/// Keeps the registry's own controller from writing to the sets, as none does in Kubernetes.
fn hold_the_controllers_lease(registry: &Registry) {
    let all = "/apis/coordination.k8s.io/v1/leases";
    let lease = wait_for("a leader", SOON, || registry.admin.get(all)["items"].get(0).cloned());
    let name = |field: &str| lease["metadata"][field].as_str().unwrap().to_owned();
    let path = format!("{}/{}", hostlet::cluster::paths::leases(&name("namespace")), name("name"));
    let admin = registry.admin.clone();
    let take = move |count: u32| {
        let spec = json!({"holderIdentity": "the test", "leaseTransitions": count});
        admin.send(hyper::Method::PATCH, &path, &json!({"spec": spec})).is_ok()
    };
    take(1);
    // It ends with the registry.
    std::thread::spawn(move || {
        for count in 2.. {
            std::thread::sleep(seconds(1));
            if !take(count) {
                return;
            }
        }
    });
    registry.host().wait_for_log("Standing by");
}

/// Kubernetes gives it to each new Node, and then refuses any PUT of the node's that lacks it.
fn remove_not_ready_taint(admin: &Api, name: &str) {
    if admin.node(name).is_some() {
        admin.edit_node(name, "", |node| node.spec.taints.retain(|taint| taint.key != NOT_READY));
    }
}

#[test]
fn the_registry_answers_as_kubernetes_does() {
    // The shared cluster's controllers would write to these Nodes too.
    let kubernetes = Kubernetes::start();
    kubernetes.kubectl(concat!(
        "apply -f ",
        env!("CARGO_MANIFEST_DIR"),
        "/packaging/controller/crd.yaml"
    ));
    wait_until("NodeSets", || kubernetes.admin.try_get(Kind::NodeSet.collection()).is_ok());
    let registry = Registry::start();
    hold_the_controllers_lease(&registry);
    let sides: [&Cluster; 2] = [&kubernetes, &registry];
    let nodes = sides.map(|side| side.user(&format!("system:node:{OWN_NODE}"), "system:nodes"));
    // Few enough Events and certificate requests for one node's limit on creating them.
    let shares = [
        (Kind::Node, 5),
        (Kind::Lease, 2),
        (Kind::NodeSet, 2),
        (Kind::Event, 1),
        (Kind::SigningRequest, 1),
    ];
    let kinds: Vec<Kind> = shares.into_iter().flat_map(|(kind, share)| vec![kind; share]).collect();
    let mut rng = Rng::with_seed(5);
    let mut codes: HashMap<(Kind, u16), u32> = HashMap::new();
    let mut differences = Vec::new();
    for _ in 0..3000 {
        let kind = *rng.choice(&kinds).unwrap();
        let request = request(&mut rng, kind);
        let (method, path, rest, body) = &request;
        // The registry denies at once a request that another makes for a node.
        let as_node = rng.u8(..4) == 0 || kind == Kind::SigningRequest && *method == "POST";
        let [theirs, ours] = [0, 1].map(|side| {
            let admin = &sides[side].admin;
            outcome(if as_node { &nodes[side] } else { admin }, admin, &request)
        });
        *codes.entry((kind, theirs.0)).or_default() += 1;
        if (kind, theirs.0) == (Kind::Node, 201) {
            remove_not_ready_taint(&kubernetes.admin, body["metadata"]["name"].as_str().unwrap());
        }
        // Where a node asks for what is not its own, the registry looks for no other fault first.
        let is_own =
            path.ends_with(OWN_NODE) || *method == "POST" && body["metadata"]["name"] == OWN_NODE;
        let both_refuse = theirs.0 >= 400 && ours.0 >= 400 && [theirs.0, ours.0].contains(&403);
        if theirs != ours && !(as_node && !is_own && both_refuse) {
            differences.push(format!(
                "{method} {path}{rest} (as the node: {as_node}) {body}\n  \
                 kubernetes {} {}\n  registry   {} {}",
                theirs.0, theirs.1, ours.0, ours.1
            ));
        }
    }
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    for kind in Kind::ALL {
        for code in [200, 201, 400, 403, 404, 409, 422] {
            assert!(codes.get(&(kind, code)).is_some_and(|&count| count > 0), "{kind:?} {code}");
        }
    }
}
