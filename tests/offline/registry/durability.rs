//! What the registry has acknowledged, it keeps.

use std::fs;

use hyper::Method;

use crate::{cluster, support::*};

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[test]
fn no_acknowledged_write_is_lost_to_a_kill() {
    let registry = cluster();
    let mut rng = fastrand::Rng::with_seed(5);
    let mut newest = 0;
    for round in 0..8 {
        let write = |writer: u32| {
            let node = |n| json!({"metadata": {"name": format!("n-{round}-{writer}-{n}")}});
            (0..)
                .map_while(|n: u32| {
                    registry.admin.send(Method::POST, "/api/v1/nodes", &node(n)).ok()
                })
                .collect::<Vec<_>>()
        };
        let acknowledged: Vec<Value> = std::thread::scope(|scope| {
            let writers: Vec<_> = (0..4).map(|writer| scope.spawn(move || write(writer))).collect();
            registry.admin.wait_for_node(
                &format!("n-{round}-0-{}", rng.u32(1..40)),
                "to exist",
                |_| true,
            );
            registry.host().kill();
            writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
        });
        registry.restart();
        assert!(acknowledged.iter().all(|node| version(node) > newest));
        newest = acknowledged.iter().map(version).max().unwrap();
        let stored = registry.admin.get("/api/v1/nodes");
        assert!(acknowledged.iter().all(|node| stored["items"].as_array().unwrap().contains(node)));
    }
}

#[test]
fn a_backup_of_a_running_registry_restores_its_nodes_and_its_trust() {
    let registry = cluster();
    let mut agent = Agent::registered(cluster(), "kept", "labels.a = 1");
    let uid = registry.admin.node("kept").unwrap().metadata.uid;
    let backup = registry.file("backup.db");
    registry.command(&format!("backup {}", backup.display()));
    assert_eq!(registry.host().run(&format!("registry backup {}", backup.display())).code, Some(1));
    agent.start().wait_until_current();
    let later = registry.admin.create("/api/v1/nodes", json!({"metadata": {"name": "later"}}));

    registry.host().kill();
    registry.host().wipe_state();
    fs::create_dir_all(registry.host().file("state/registry")).unwrap();
    let [misnamed, named] = ["monday.db", "registry.db"]
        .map(|name| registry.host().file(&format!("state/registry/{name}")));
    fs::copy(&backup, &misnamed).unwrap();
    assert_has(registry.host().run("registry serve").stderr, "Rename it");
    fs::rename(misnamed, named).unwrap();
    registry.restart();

    agent.reconfigure("labels.a = 2");
    assert_eq!(registry.admin.wait_for_label("kept", "a", Some("2")).metadata.uid, uid);
    assert!(!agent.log().contains("held by another"));
    assert!(
        registry.admin.node("later").is_none()
            && version(&registry.admin.get("/api/v1/nodes/kept")) > version(&later)
    );
}

#[test]
fn a_second_process_and_a_damaged_file_are_refused() {
    let mut host = cluster().host();
    assert_has(
        host.run("registry serve --listen 127.0.0.1:0").stderr,
        "Another hostlet is running",
    );
    host.stop();
    host.wipe_state();
    host.write("state/registry/registry.db", &"not a database ".repeat(100));
    assert_has(host.run("registry serve").stderr, "restore a backup");
    assert!(
        fs::read_to_string(host.file("state/registry/registry.db")).unwrap().starts_with("not a")
    );
}
