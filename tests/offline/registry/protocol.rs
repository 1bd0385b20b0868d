//! Fields, paths and parameters that other clients rely on.

use hostlet::cluster::paths;

use crate::{cluster, support::*};

#[test]
fn every_required_field_is_served() {
    let admin = &cluster().admin;
    let status = json!({"conditions": [{}], "addresses": [{}]});
    let node = admin.create(paths::NODES, json!({"metadata": {"name": "a"}, "status": status}));
    let status = &node["status"];
    assert_eq!(node["spec"], json!({}));
    assert_eq!(status["nodeInfo"].as_object().unwrap().len(), 10);
    assert_eq!(status["daemonEndpoints"], json!({"kubeletEndpoint": {"Port": 0}}));
    assert_eq!(status["conditions"], json!([{"type": "", "status": ""}]));
    assert_eq!(status["addresses"], json!([{"type": "", "address": ""}]));
    assert_eq!(admin.get("/version").as_object().unwrap().len(), 9);
}

#[test]
fn paths_and_parameters_are_read_as_kubernetes_reads_them() {
    let admin = &cluster().admin;
    let _agent = Agent::registered(cluster(), "a", "");
    for (path, expected) in [
        ("nodes?watch=True&timeoutSeconds=1", "ADDED"),
        ("nodes?watch&timeoutSeconds=1", "ADDED"),
        ("nodes?watch=False", "NodeList"),
        ("nodes?limit=-1", "NodeList"),
        ("watch/nodes/a?timeoutSeconds=1", "ADDED"),
        ("nodes/%61", "nodeInfo"),
        ("nodes/a/proxy/stats%2Fsummary", "nodeName"),
        ("nodes?resourceVersion=9000000000000000000", "ResourceVersionTooLarge"),
        ("nodes?resourceVersion=1&resourceVersionMatch=Exact", "Expired"),
    ] {
        assert_has(admin.fetch(&format!("/api/v1/{path}")).body, expected);
    }
    let scraper = cluster().user("scraper", "hostlet:scrapers");
    for path in ["metrics%2F..%2Flogs%2F", "%6Cogs/", "metrics%3F/../logs"] {
        assert_eq!(scraper.fetch(&format!("/api/v1/nodes/a/proxy/{path}")).code, 403, "{path}");
    }
}

#[test]
fn a_patch_that_names_no_count_does_not_scale() {
    let admin = &cluster().admin;
    let sets = "/apis/hostlet.dev/v1alpha1/nodesets";
    let spec = json!({"selector": {}, "template": {}, "replicas": 3, "evictPods": true});
    let set = admin.create(sets, json!({"metadata": {"name": "s"}, "spec": spec}));
    assert_eq!(set["spec"], spec);
    let scale =
        |method, body| admin.call(method, &format!("{sets}/s/scale"), &body).json()["spec"].take();
    assert_eq!(scale("PATCH", json!({})), json!({"replicas": 3}));
    assert_eq!(scale("PATCH", json!({"spec": {"replicas": 2}})), json!({"replicas": 2}));
    assert_eq!(scale("PUT", json!({"spec": {}})), json!({"replicas": 0}));
}
