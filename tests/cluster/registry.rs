//! The registry with real clients, on a real full disk, and on the way to Kubernetes.

use std::process::Command;

use hyper::Method;

use crate::{cluster, support::*};

#[test]
fn kubectl_works() {
    let registry = Registry::start_on(Agent::bare("registry"), "0.0.0.0");
    let _agent = Agent::registered(&registry, "db-01", "labels.rack = 12");
    let mut watch = Command::new("kubectl");
    watch
        .args(["get", "nodes", "-w"])
        .env("KUBECONFIG", &registry.admin_kubeconfig)
        .env("HOME", registry.file("home"));
    let watch = Process::spawn(&mut watch, &registry.file("watch.log"));
    watch.wait_for_log("db-01");
    for (arguments, expected) in [
        ("get nodes", "db-01   Ready    <none>"),
        ("get no -o wide -l 'rack in (12)'", test_ip().as_str()),
        ("label node db-01 node-role.kubernetes.io/db=", "labeled"),
        ("get node db-01", "Ready    db"),
        ("annotate node db-01 a='b c'", "annotated"),
        ("taint node db-01 x=y:NoSchedule", "tainted"),
        ("describe node db-01", "x=y:NoSchedule"),
        ("describe node db-01", "Registered as Node db-01"),
        ("taint node db-01 x-", "untainted"),
        ("cordon db-01", "cordoned"),
        ("uncordon db-01", "uncordoned"),
        ("wait --for=condition=Ready node/db-01", "condition met"),
        ("get --raw /api/v1/nodes/db-01/proxy/healthz", "ok"),
        ("get leases,events -A", "Registered"),
        ("version", "hostlet"),
        ("api-resources", "coordination.k8s.io/v1"),
        ("auth can-i delete nodes", "yes"),
        ("auth whoami", "system:masters"),
        ("delete node db-01", "deleted"),
    ] {
        assert_has(registry.kubectl(arguments), expected);
    }
    watch.wait_for_log("Ready,SchedulingDisabled");
    assert_has(registry.try_kubectl("run x --image=x").stderr, "hostlet registry");
}

#[test]
fn prometheus_discovers_and_scrapes_through_the_registry() {
    let registry = Registry::start_on(Agent::bare("registry"), "0.0.0.0");
    let _agent = Agent::registered(&registry, "db-01", "");
    let manual = include_str!("../../docs/monitoring.md");
    let recipe = manual.split("```sh").find(|block| block.contains("--role scraper")).unwrap();
    let recipe = recipe.split("```").next().unwrap();
    let modes = run(&format!(
        "cd {}; umask 022; sudo() {{ shift; {} \"$@\" --config {}; }}\n{recipe}\nstat -c %a client-key.pem kubeconfig",
        registry.folder.path().display(),
        binary(),
        registry.host().file("hostlet.toml").display()
    ));
    assert_eq!(modes, "600\n600\n");
    let prometheus = Prometheus::start(&registry, &registry.file("kubeconfig"), |_| {
        let job = include_str!("../../packaging/monitoring/prometheus-registry.yaml");
        job.replace("/etc/prometheus/hostlet", registry.folder.path().to_str().unwrap())
            .replace("registry.example.com:6443", &format!("127.0.0.1:{}", registry.port))
    });
    assert!(prometheus.wait_for("node_memory_MemTotal_bytes{node='db-01'}") > 0.0);
}

#[test]
fn a_full_disk_gives_an_error_and_harms_nothing() {
    let host = Agent::bare("registry");
    let state = host.file("state").display().to_string();
    run(&format!("mkdir {state}; mount -t tmpfs -o size=2m tmpfs {state}"));
    let registry = Registry::start_on(host, "127.0.0.1");
    let _agent = Agent::registered(&registry, "alive", "");
    let node = |n: usize| {
        json!({
            "metadata": {"name": format!("n{n}"), "annotations": {"a": "x".repeat(50_000)}},
        })
    };
    let create = |n| registry.admin.send(Method::POST, "/api/v1/nodes", &node(n));
    let stored = (0..100).take_while(|&n| create(n).is_ok()).count();
    assert_has(create(stored).unwrap_err().to_string(), "full");
    registry.admin.wait_for_renewals("alive", 1);

    run(&format!("mount -o remount,size=20m {state}"));
    create(stored).unwrap();
    registry.restart();
    assert_eq!(registry.admin.get("/api/v1/nodes")["items"].as_array().unwrap().len(), stored + 2);
    run(&format!("umount --lazy {state}"));
}

#[test]
fn a_host_moves_to_kubernetes_with_the_same_file() {
    let registry = Registry::start();
    let mut agent = Agent::unjoined(cluster(), "mover", "labels.rack = 12");
    agent.start().wait_for_problem("NotConfigured");
    agent.run(&registry.join_command()).ok();
    registry.admin.wait_for_label("mover", "rack", Some("12"));

    agent.run(&cluster().join_command()).ok();
    cluster().admin.wait_for_label("mover", "rack", Some("12"));
    agent.wait_until_current();
    registry.admin.wait_for_condition("mover", "HostletRunning", Some(false));
}

#[test]
fn the_certificate_and_the_join_line_follow_an_address_that_comes_late() {
    let network = Network::new();
    let mut host = Agent::bare("registry");
    host.prefix = network.prefix();
    host.start_as("registry serve").wait_for_log("administrator's kubeconfig");
    for subnet in ["198.18.14", "198.18.15"] {
        network.add_nic("lan", subnet);
        let address = format!("{subnet}.2");
        let show = format!("openssl s_client -connect {address}:6443 | openssl x509 -text");
        // The registry's own timer is longer than this wait.
        wait_until("the certificate", || {
            let shown = try_run(Command::new("sh").args(["-c", &show])).stdout;
            shown.contains(&format!("IP Address:{address}"))
        });
        assert_has(host.run("registry token").ok(), &format!("join {address}:6443"));
        network.ip("link delete lan");
    }
}
