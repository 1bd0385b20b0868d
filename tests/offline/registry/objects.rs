//! Watches, paging, liveness and bad input.

use http_body_util::BodyExt;
use hyper::{Request, body::Bytes};

use crate::{cluster, support::*};

const NODES: &str = "/api/v1/nodes";

fn create(name: &str, annotation: &str) -> Value {
    cluster()
        .admin
        .create(NODES, json!({"metadata": {"name": name, "annotations": {"a": annotation}}}))
}

fn events_since(object: &Value, query: &str) -> Vec<Value> {
    let version = object["metadata"]["resourceVersion"].as_str().unwrap();
    let path = format!("{NODES}?watch=1&timeoutSeconds=1&resourceVersion={version}{query}");
    cluster()
        .admin
        .fetch(&path)
        .body
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn a_watch_resumes_and_past_its_history_gets_410() {
    let admin = &cluster().admin;
    let first = create("a", "");
    for rack in [json!("1"), json!("2"), json!("1")] {
        admin.patch_node("a", json!({"metadata": {"labels": {"rack": rack}}}));
    }
    admin.delete("/api/v1/nodes/a");
    let types = |query| {
        events_since(&first, query).iter().map(|event| event["type"].clone()).collect::<Value>()
    };
    assert_eq!(types(""), json!(["MODIFIED", "MODIFIED", "MODIFIED", "DELETED"]));
    assert_eq!(types("&labelSelector=rack%3D1"), json!(["ADDED", "DELETED", "ADDED", "DELETED"]));

    (0..25).for_each(|n| drop(create(&format!("big-{n}"), &"x".repeat(200_000))));
    assert_eq!(events_since(&first, "")[0]["object"]["code"], 410);
}

#[test]
fn a_watcher_that_does_not_read_is_dropped_and_delays_nobody() {
    let admin = &cluster().admin;
    create("a", &"x".repeat(8000));
    let connection = RUNTIME.block_on(admin.connect(None)).unwrap();
    let request = Request::get(format!("{NODES}?watch=1")).body(Bytes::new()).unwrap();
    let unread = RUNTIME.block_on(connection.send(request)).unwrap();
    (0..1600)
        .for_each(|n| admin.patch_node("a", json!({"metadata": {"labels": {"n": n.to_string()}}})));
    let ended =
        RUNTIME.block_on(async { tokio::time::timeout(SOON, unread.into_body().collect()).await });
    assert!(
        ended.unwrap().unwrap().to_bytes().iter().filter(|&&byte| byte == b'\n').count() < 1600
    );
}

#[test]
fn pages_cover_every_object_once() {
    (0..600).for_each(|n| drop(create(&format!("n{n:03}"), "")));
    let listed =
        RUNTIME.block_on(hostlet::cluster::watch::list::<Node>(&cluster().admin.client, NODES, ""));
    let names: Vec<String> = listed.unwrap().0.into_iter().map(|node| node.metadata.name).collect();
    assert_eq!(names, (0..600).map(|n| format!("n{n:03}")).collect::<Vec<_>>());
}

#[test]
fn bad_input_gets_a_status_and_changes_nothing() {
    let admin = &cluster().admin;
    let node = create("a", "");
    let send = |method: &str, path: &str, media: &str, body: String| {
        let request = Request::builder().method(method).uri(path).header("content-type", media);
        admin.raw(None, request.body(body.into()).unwrap())
    };
    let post = |body| send("POST", NODES, "application/json", body);
    let patch = |media, body: &str| send("PATCH", "/api/v1/nodes/a", media, body.into());
    for (answer, code) in [
        (post(" ".repeat((3 << 20) + 1)), 413),
        (post("[".repeat(100_000)), 400),
        (post("{\"metadata\": {\"name\": \"b\"}".into()), 400),
        (post(json!({"metadata": {"name": "../b"}}).to_string()), 422),
        (post(json!({"metadata": {"name": "b"}, "status": {"conditions": 7}}).to_string()), 400),
        (patch("application/merge-patch+json", r#"{"metadata": 7}"#), 422),
        (patch("application/json-patch+json", "[]"), 415),
        (admin.fetch(&format!("{NODES}?labelSelector=a+in+(")), 400),
        (admin.fetch(&format!("{NODES}?labelSelector={}a", "a,".repeat(9000))), 400),
        (admin.fetch(&format!("{NODES}?continue=junk")), 400),
        (admin.fetch("/apis/apps/v1/deployments"), 404),
        (cluster().with_token(&"x".repeat(10_000)).fetch(NODES), 401),
    ] {
        assert_eq!(
            (answer.code, &answer.json()["kind"]),
            (code, &json!("Status")),
            "{}",
            answer.body
        );
    }
    assert_eq!(admin.get(NODES)["items"], json!([node]));
}

#[test]
fn a_silent_host_turns_unknown_and_a_live_one_does_not() {
    let admin = &cluster().admin;
    let [_live, dead] = ["live", "dead"].map(|name| Agent::registered(cluster(), name, ""));
    let live = admin.watch_node("live");
    drop(dead);
    wait_for("the Lease to run out", SOON * 2, || {
        admin.node("dead").filter(|node| node.is_true("Ready").is_none())
    });
    assert!(live.so_far().iter().all(|node| node.is_true("Ready") == Some(true)));
}
