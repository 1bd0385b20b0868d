//! The controller with real kubectl, several copies, and a CRD that comes and goes.

use crate::{site, support::*};

const EGRESS: &str = r#"apply -f - <<END
apiVersion: hostlet.dev/v1alpha1
kind: NodeSet
metadata: {name: egress}
spec:
  selector: {matchLabels: {pool: a}}
  conditions: [{type: Ready, status: "True"}]
  template:
    labels: {node-role.kubernetes.io/egress: ""}
END"#;

#[test]
fn kubectl_works_on_both_servers() {
    for site in [site(""), Site::Registry(Registry::start())] {
        ["a", "b", "c"].iter().for_each(|name| site.add_node(name));
        site.kubectl(EGRESS);
        site.kubectl("scale nodeset egress --replicas=2");
        site.wait_for_set("egress", "Applied", &["a", "b"]);
        site.kubectl("scale nodeset egress --current-replicas=2 --replicas=1");
        site.kubectl("wait --for=condition=Ready nodeset/egress");
        let table = site.kubectl("get nodesets -o wide");
        assert_has(
            table.split_whitespace().collect::<Vec<_>>().join(" "),
            "DESIRED CURRENT READY REASON AGE MEMBERS egress 1 1 True Applied",
        );
        assert_has(site.kubectl("get node a"), "egress");
        assert_has(site.kubectl(&EGRESS.replace("egress: \"\"", "gateway: \"\"")), "configured");
        site.admin.wait_for_label("a", "node-role.kubernetes.io/gateway", Some(""));
        for (from, to) in [
            ("\"True\"", "Maybe"),
            ("pool: a", "pool: a b"),
            ("  selector:", "  replicas: -1\n  selector:"),
            ("selector", "selectr"),
        ] {
            assert_ne!(site.try_kubectl(&EGRESS.replace(from, to)).code, Some(0), "{to}");
        }
        site.kubectl("delete nodeset egress");
        assert_eq!(site.labelled("node-role.kubernetes.io/gateway"), [""; 0]);
    }
}

#[test]
fn a_standby_takes_over_and_finishes_what_changed_while_none_led() {
    let site = site("");
    site.add_node("a");
    let last_second =
        json!([{"type": "A", "status": "True", "lastHeartbeatTime": "9999-12-31T23:59:59Z"}]);
    site.admin.create(
        "/api/v1/nodes",
        json!({"metadata": {"name": "odd"}, "status": {"conditions": last_second}}),
    );
    site.add_set("bad", spec_with_label(None, "not a key", ""));
    ["edited", "deleted"]
        .iter()
        .for_each(|name| site.add_set(name, spec_with_label(None, name, "")));
    ["edited", "deleted"].iter().for_each(|name| drop(site.wait_for_set(name, "Applied", &["a"])));
    site.wait_for_set("bad", "InvalidSpec", &[]);

    let mut standby = Site::another_controller(&site);
    standby.wait_for_log("Standing by");
    site.controller().kill();
    site.edit_set("edited", json!({"template": {"labels": {"edited": null, "new": ""}}}));
    site.delete_set("deleted");
    let labels = site.admin.wait_for_label("a", "new", Some("")).metadata.labels;
    assert_eq!(labels.keys().collect::<Vec<_>>(), ["new", "pool"]);

    standby.stop();
    assert_eq!(
        site.kubectl(
            "-n kube-system get lease hostlet-controller -o jsonpath={.spec.holderIdentity}"
        ),
        ""
    );
}

#[test]
fn in_a_pod_it_installs_its_crd_and_outlives_that_and_the_server() {
    let cluster = Kubernetes::start();
    cluster.kubectl("create serviceaccount root");
    cluster.kubectl(
        "create clusterrolebinding root --clusterrole=cluster-admin --serviceaccount=default:root",
    );
    let mut pod = Agent::bare("controller");
    pod.write("account/token", &cluster.kubectl("create token root"));
    pod.write("account/ca.crt", &cluster.authority.certificate);
    pod.disguise(&format!(
        "mount -t tmpfs tmpfs /run; at=/run/secrets/kubernetes.io; mkdir -p $at; ln -s {} \
         $at/serviceaccount
         export KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT={}",
        pod.file("account").display(),
        cluster.port
    ));
    pod.start_as("controller").wait_for_log("Installed the definition");
    let site = Site::Kubernetes(Box::new(cluster), pod.into());
    let Site::Kubernetes(cluster, _) = &site else { unreachable!() };
    let apply = || {
        wait_until("the CRD to be served", || site.try_kubectl(EGRESS).code == Some(0));
        site.wait_for_set("egress", "Applied", &["a"]);
    };
    site.add_node("a");
    apply();

    let watch = site.admin.watch_node("a");
    cluster.kill_api_server();
    cluster.start_api_server();
    site.add_node("b");
    site.wait_for_set("egress", "Applied", &["a", "b"]);
    assert!(
        watch
            .so_far()
            .iter()
            .all(|node| node.metadata.labels.contains_key("node-role.kubernetes.io/egress"))
    );

    site.admin.delete("/api/v1/nodes/b");
    site.kubectl("delete crd nodesets.hostlet.dev");
    site.admin.wait_for_label("a", "node-role.kubernetes.io/egress", None);
    site.controller().wait_for_log("does not serve NodeSets");
    site.kubectl(&format!("apply -f <({} manifests)", binary()));
    apply();
}

#[test]
fn the_controller_and_an_agent_recover_from_a_restore_of_etcd() {
    let site = crate::site("");
    let Site::Kubernetes(cluster, _) = &site else { unreachable!() };
    let agent = Agent::registered(cluster, "agent", "labels.version = 1");
    ["a", "b", "c"].iter().for_each(|name| site.add_node(name));
    site.add_set("set", spec_with_label(Some(1), "member", "yes"));
    site.wait_for_set("set", "Applied", &["a"]);
    cluster.back_up_etcd();

    for n in 0..100 {
        site.admin.patch_node("c", json!({"metadata": {"labels": {"n": n.to_string()}}}));
    }
    agent.reconfigure("labels.version = 2");
    site.admin.wait_for_label("agent", "version", Some("2"));
    site.edit_set("set", json!({"replicas": 3}));
    site.wait_for_set("set", "Applied", &["a", "b", "c"]);
    cluster.restore_etcd();

    site.edit_set("set", json!({"replicas": 2}));
    site.wait_for_set("set", "Applied", &["a", "b"]);
    assert_eq!(site.labelled("member"), ["a", "b"]);
    site.admin.wait_for_label("agent", "version", Some("2"));
}

#[test]
fn a_list_of_nodes_that_is_too_large_for_one_answer_is_paged() {
    let site = crate::site("");
    let ballast = json!({"ballast": "x".repeat(250_000)});
    for n in 0..150 {
        let metadata = json!({"name": format!("large-{n}"), "annotations": ballast});
        site.admin.create("/api/v1/nodes", json!({"metadata": metadata}));
    }
    site.add_node("worker");
    site.add_set("set", spec_with_label(Some(1), "member", ""));
    site.wait_for_set("set", "Applied", &["worker"]);
}
