//! A hostlet Node among pods, DaemonSets, admission policies and RBAC.

use crate::{cluster, support::*};

fn pod_spec(extra: Value) -> Value {
    let mut spec = json!({
        "containers": [{"name": "c", "image": "none"}],
        "tolerations": [{"operator": "Exists"}],
    });
    json_patch::merge(&mut spec, &extra);
    spec
}

#[test]
fn a_bound_pod_is_warned_and_a_drain_completes() {
    let _agent = Agent::registered(cluster(), "drained", "");
    let pod =
        json!({"metadata": {"name": "stray"}, "spec": pod_spec(json!({"nodeName": "drained"}))});
    cluster().admin.create("/api/v1/namespaces/default/pods", pod);
    assert_eq!(cluster().admin.wait_for_event("stray", "NodeRunsNoPods")["type"], "Warning");
    assert_eq!(cluster().kubectl("get pod stray -o jsonpath={.status.phase}"), "Pending");
    cluster().kubectl("drain drained --force --ignore-daemonsets --timeout=40s");
    assert_has(cluster().try_kubectl("get pod stray").stderr, "NotFound");
    assert_has(cluster().kubectl("describe node drained"), "Registered as Node drained");
    assert_eq!(cluster().kubectl("get --raw /api/v1/nodes/drained/proxy/healthz"), "ok");
}

#[test]
fn daemon_sets_that_tolerate_everything_put_no_pod_on_it() {
    let admin = &cluster().admin;
    let _agent = Agent::registered(cluster(), "daemons", "labels.daemons = 1");
    let sets = "/apis/apps/v1/namespaces/default/daemonsets";
    for (name, os) in [("linux-only", json!("linux")), ("anywhere", Value::Null)] {
        let spec = pod_spec(json!({"nodeSelector": {"daemons": "1", "kubernetes.io/os": os}}));
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
        admin.create(sets, json!({"metadata": {"name": name}, "spec": spec}));
    }
    let pod = wait_for("the scheduler's verdict", SOON, || {
        let pod = admin.get("/api/v1/pods?labelSelector=app=anywhere")["items"][0].clone();
        (pod["status"]["conditions"][0]["reason"] == "Unschedulable").then_some(pod)
    });
    assert_eq!(pod["spec"]["nodeName"], Value::Null);
    let status = admin.get(&format!("{sets}/linux-only"))["status"].clone();
    assert_eq!(
        (&status["observedGeneration"], &status["desiredNumberScheduled"]),
        (&json!(1), &json!(0))
    );
}

#[test]
fn an_unchanged_host_writes_only_its_lease() {
    let _agent =
        Agent::registered(cluster(), "idle", "labels.a = 1\nresources.'example.com/r' = 4000");
    assert_eq!(
        cluster().requests("idle").iter().filter(|r| r.ends_with("e nodes")).collect::<Vec<_>>(),
        ["create nodes"]
    );
    // By now the controllers have finished their own first changes to the Node.
    cluster().admin.wait_for_renewals("idle", 3);
    let before = cluster().requests("idle").len();
    cluster().admin.wait_for_renewals("idle", 6);
    let minute = cluster().requests("idle").split_off(before);
    let (reads, writes): (Vec<_>, Vec<_>) =
        minute.iter().partition(|request| request.starts_with("get "));
    assert_eq!(writes, ["update leases"; 6]);
    assert!(reads.len() <= 4, "{reads:?}");
}

#[test]
fn a_token_is_reviewed_once_and_rights_are_by_subresource() {
    let agent = Agent::registered(cluster(), "reviewed", "");
    let reader = cluster().with_token(&cluster().reader_token("health-reader", "nodes/healthz"));
    for _ in 0..3 {
        assert_eq!(reader.fetch_from(agent.port(), "/healthz").code, 200);
    }
    let reviews: Vec<_> =
        cluster().requests("reviewed").into_iter().filter(|r| r.ends_with("reviews")).collect();
    assert_eq!(reviews, ["create tokenreviews", "create subjectaccessreviews"]);
    assert_eq!(reader.fetch_from(agent.port(), "/pods").code, 403);
}

#[test]
fn a_token_file_is_followed_and_half_a_token_is_not() {
    cluster().kubectl("create serviceaccount by-token");
    cluster().kubectl(
        "create clusterrolebinding by-token --clusterrole=cluster-admin \
         --serviceaccount=default:by-token",
    );
    let token = || cluster().kubectl("create token by-token");
    let mut agent = Agent::new(cluster(), "by-token", "");
    let first = token();
    agent.connect(cluster(), &cluster().url(), &first);
    agent.start().wait_until_current();

    agent.write("secret", &first[..first.len() / 2]);
    agent.reconfigure("labels.a = 1");
    assert_has(agent.wait_for_problem("Unauthorized"), "not in use yet");
    cluster().admin.wait_for_label("by-token", "a", Some("1"));

    // A new account of the same name makes the first token worthless.
    cluster().kubectl("delete serviceaccount by-token");
    cluster().kubectl("create serviceaccount by-token");
    agent.write("secret", &token());
    agent.reconfigure("labels.a = 2");
    cluster().admin.wait_for_label("by-token", "a", Some("2"));
    agent.wait_until_current();
    assert_eq!(agent.log().matches("Authenticating as").count(), 2);
    assert!(!agent.log().contains(&first[..40]));
}

#[test]
fn one_entry_that_the_server_refuses_is_found_among_many() {
    let agent = Agent::registered(cluster(), "crowded", "");
    // Another writer leaves too little room for one of our annotations, which no rule foretells.
    cluster().admin.patch_node(
        "crowded",
        json!({"metadata": {"annotations": {"theirs": "x".repeat(200 << 10)}}}),
    );
    let labels: String = (0..200).map(|n| format!("k{n} = 1\n")).collect();
    agent.reconfigure(&format!(
        "annotations.big = '{}'\nannotations.small = 1\n[labels]\n{labels}",
        "x".repeat(100 << 10)
    ));
    assert_has(agent.wait_for_problem("Refused"), "refused annotation big (");
    let node = cluster().admin.node("crowded").unwrap();
    assert!((0..200).all(|n| node.metadata.labels.contains_key(&format!("k{n}"))));
    assert_eq!(node.metadata.annotations["small"], "1");
}
