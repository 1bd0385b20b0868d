//! What one client can make the registry hold, parse or write.

use std::io::Write;

use hostlet::{
    cluster::{ApiError, paths},
    pki::{issue::PrivateKey, tls},
};
use hyper::{Method, Request};

use crate::{cluster, support::*};

const OWN: &str = "/api/v1/nodes/a";
const EVENTS: &str = "/api/v1/namespaces/default/events";

fn node() -> Api {
    cluster().user("system:node:a", "system:nodes")
}

fn megabytes() -> u64 {
    cluster().host().status_figure("VmRSS") >> 10
}

fn big_status(bytes: usize) -> Value {
    let big = json!({"type": "Big", "status": "True", "message": "x".repeat(bytes)});
    json!({"conditions": [{"type": "Ready", "status": "True"}, big]})
}

fn label(n: usize) -> Value {
    json!({"metadata": {"labels": {"n": n.to_string()}}})
}

/// How many writes succeed before one gets a 429 with Retry-After.
#[track_caller]
fn count_until_limited(at_most: usize, write: impl Fn(usize) -> Result<Value, ApiError>) -> usize {
    for n in 0..at_most {
        match write(n) {
            Ok(_) => {}
            Err(ApiError::Unavailable { code: Some(code), after, .. }) if code == 429 => {
                assert!(after >= seconds(1));
                return n;
            }
            Err(other) => panic!("{other}"),
        }
    }
    panic!("{at_most} writes were not limited");
}

#[test]
fn every_list_has_a_limit_and_so_has_a_bodys_parsed_size() {
    let node = node();
    let list = |count: usize, item: fn(usize) -> Value| (0..count).map(item).collect::<Value>();
    let map = |count| (0..count).map(|n| (format!("k{n}"), json!("1"))).collect::<Value>();
    let owner = |n| json!({"apiVersion": "v1", "kind": "A", "name": "a", "uid": format!("{n}")});
    for (part, field, value) in [
        ("metadata", "finalizers", list(100_000, |n| json!(format!("a.b/{n}")))),
        ("metadata", "labels", map(4097)),
        ("metadata", "annotations", map(4097)),
        ("metadata", "ownerReferences", list(65, owner)),
        ("spec", "taints", list(1025, |n| json!({"key": format!("k{n}"), "effect": "NoExecute"}))),
        ("status", "conditions", list(1025, |n| json!({"type": format!("C{n}")}))),
        ("status", "addresses", list(1025, |n| json!({"address": format!("a{n}")}))),
        ("status", "capacity", map(1025)),
    ] {
        let mut object = json!({"metadata": {"name": "a"}});
        object[part][field] = value;
        let answer = node.call("POST", paths::NODES, &object);
        assert_eq!(answer.code, 422, "{field}");
        assert_has(answer.body, &format!("{part}.{field}: must have at most"));
    }
    for junk in [list(20_001, |_| json!({"a": 0})), list(200_001, |_| json!(0))] {
        let object = json!({"metadata": {"name": "a"}, "junk": junk});
        assert_eq!(node.call("POST", paths::NODES, &object).code, 413);
    }
    node.create(paths::NODES, json!({"metadata": {"name": "a", "labels": map(4096)}}));
    cluster().admin.patch_node("a", label(1));
    let terms = vec!["a"; 101].join(",");
    assert_eq!(cluster().admin.fetch(&format!("/api/v1/nodes?labelSelector={terms}")).code, 400);
}

#[test]
fn a_node_that_writes_in_a_loop_is_slowed_and_still_renews() {
    let node = node();
    let lease = json!({"metadata": {"name": "a"}, "spec": {"holderIdentity": "a"}});
    node.create(&paths::leases("kube-node-lease"), lease);
    let subject = json!({"kind": "Node", "name": "a"});
    node.create(EVENTS, json!({"metadata": {"name": "e"}, "involvedObject": subject}));
    let patch = |n| node.send(Method::PATCH, &format!("{EVENTS}/e"), &json!({"count": n}));
    assert!(count_until_limited(5000, patch) >= 498);

    for second in 10..60 {
        let time = format!("2030-01-01T00:00:{second}.000000Z");
        node.patch(&paths::node_lease("a"), json!({"spec": {"renewTime": time}}));
    }
    let other = cluster().user("system:node:b", "system:nodes");
    other.create(paths::NODES, json!({"metadata": {"name": "b"}}));
}

#[test]
fn a_node_has_a_quota_of_events() {
    let node = node();
    let subject = json!({"kind": "Node", "name": "a"});
    let event = json!({
        "metadata": {"generateName": "e-"},
        "involvedObject": subject,
        "message": "x".repeat(15_000),
    });
    let stored = count_until_limited(100, |_| node.send(Method::POST, EVENTS, &event));
    assert!((60..70).contains(&stored), "{stored}");
}

#[test]
fn one_token_cannot_stop_joins_and_revoking_it_frees_its_requests() {
    let secret = cluster().token();
    let token = cluster().with_token(&secret);
    let mut request = signing_request("x", &PrivateKey::generate().unwrap());
    request["metadata"]["annotations"] = json!({"a": "x".repeat(14_000)});
    let stored =
        count_until_limited(2000, |_| token.send(Method::POST, paths::SIGNING_REQUESTS, &request));
    assert!(stored >= 1000, "{stored}");
    Agent::unjoined(cluster(), "other", "").run(&cluster().join_command()).ok();

    cluster().command(&format!("revoke --token {secret}"));
    wait_until("only the other host's request", || {
        let list = cluster().admin.get(&format!("{}?limit=2", paths::SIGNING_REQUESTS));
        list["items"].as_array().unwrap().len() == 1
    });
}

#[test]
fn unread_watches_of_a_large_node_hold_little_memory() {
    let admin = &cluster().admin;
    admin.create(paths::NODES, json!({"metadata": {"name": "a"}, "status": big_status(1_250_000)}));
    let node = node();
    let before = megabytes();
    let watch = "/api/v1/nodes?watch=1&fieldSelector=metadata.name=a";
    let _unread: Vec<_> = (0..12).map(|_| node.open(watch)).collect();
    for n in 0..120 {
        assert_eq!(admin.call("PATCH", OWN, &label(n)).code, 200);
    }
    assert!(megabytes() < before + 100, "{before} MiB grew to {}", megabytes());
}

/// Sends all but the last byte of a 3 MiB body.
fn unfinished_body(api: &Api) -> impl Sized + use<> {
    const SIZE: usize = 3 << 20;
    let credential = api.client.credential();
    let mut config =
        (*tls::client(&credential.roots, credential.identity.as_ref()).unwrap()).clone();
    config.alpn_protocols.clear();
    let session = rustls::ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap());
    let socket = std::net::TcpStream::connect(("127.0.0.1", cluster().port)).unwrap();
    let mut stream = rustls::StreamOwned::new(session.unwrap(), socket);
    let head = format!("POST /api/v1/nodes HTTP/1.1\r\nHost: x\r\nContent-Length: {SIZE}\r\n\r\n");
    // A refused body may be cut off.
    let _ =
        stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(&vec![b' '; SIZE - 1]));
    stream
}

#[test]
fn unfinished_bodies_count_against_their_sender_only() {
    let node = node();
    let large = json!({"metadata": {"name": "a", "junk": " ".repeat(2_500_000)}});
    let held = [unfinished_body(&node), unfinished_body(&node)];
    wait_until("a refusal", || node.call("POST", paths::NODES, &large).code == 429);
    assert_eq!(cluster().admin.call("POST", paths::NODES, &large).code, 201);
    drop(held);
    wait_until("room", || node.call("POST", paths::NODES, &large).code == 409);

    let reader = cluster().user("reader", "hostlet:readers");
    let review = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    assert_eq!(reader.call("POST", review, &large).code, 413);
}

#[test]
fn open_requests_and_connections_are_limited_for_each_user() {
    let node = node();
    let pods = "/api/v1/pods?watch=1";
    let connection = RUNTIME.block_on(node.connect(None)).unwrap();
    let watch =
        || RUNTIME.block_on(connection.send(Request::get(pods).body("".into()).unwrap())).unwrap();
    let watches: Vec<_> = (0..64).map(|_| watch()).collect();
    assert!(watches.iter().all(|answer| answer.status() == 200));
    assert_eq!(watch().status(), 429);
    assert_eq!(node.fetch(&paths::node_lease("a")).code, 404);
    drop((watches, connection));
    wait_until("the watches to end", || node.fetch(OWN).code == 404);

    let oldest = node.open(pods);
    let _later: Vec<_> = (0..16).map(|_| node.open(pods)).collect();
    assert_eq!(oldest.rest(), "");
}

#[test]
fn a_node_at_its_size_limit_can_be_cordoned_and_turns_unknown() {
    let node = node();
    let object = json!({"metadata": {"name": "a"}, "status": big_status(1000)});
    let size = node.call("POST", paths::NODES, &object).body.len();
    let fill = |more| {
        let status = big_status(1000 + (1536 << 10) - size + more);
        node.call("PATCH", "/api/v1/nodes/a/status", &json!({"status": status})).code
    };
    assert_eq!([fill(100), fill(0)], [413, 200]);
    let admin = &cluster().admin;
    admin.patch_node("a", json!({"spec": {"unschedulable": true}}));
    wait_for("Unknown", SOON * 2, || {
        admin.node("a").filter(|node| node.is_true("Ready").is_none())
    });
}
