//! The registry on a host in trouble: a full disk, a clock that steps, and few descriptors.

use std::{fs, net::TcpStream, process::Command};

use hostlet::cluster::paths;

use crate::support::*;

#[test]
fn on_a_full_disk_it_starts_serves_reads_and_heartbeats_and_revokes() {
    let host = Agent::bare("registry");
    let state = host.file("state").display().to_string();
    run(&format!("mkdir {state}; mount -t tmpfs -o size=4m tmpfs {state}"));
    let fill =
        || try_run(Command::new("sh").args(["-c", &format!("cat /dev/zero >>{state}/filler")]));
    let registry = Registry::start_on(host, "127.0.0.1");
    let admin = &registry.admin;
    let _agent = Agent::registered(&registry, "alive", "");
    let users =
        ["pat", "sam"].map(|name| (name, Api::of(&registry.issue(&format!("--user {name}")))));
    let token = registry.token();
    let large =
        json!({"metadata": {"generateName": "n-", "annotations": {"a": "x".repeat(200_000)}}});

    // A clean stop removes SQLite's log, and a kill leaves it.
    for ((name, user), stop) in users.iter().zip([Agent::stop, Agent::kill]) {
        stop(&mut registry.host());
        fill();
        registry.restart();
        fill();
        assert_has(admin.call("POST", paths::NODES, &large).body, "full");
        user.get("/api/v1/nodes/alive");
        admin.wait_for_renewals("alive", 1);
        registry.command(&format!("revoke --user {name}"));
        assert_eq!(user.fetch(paths::NODES).code, 401);
    }
    fill();
    let newcomer = registry.user("system:node:new", "system:nodes");
    newcomer.create(&paths::leases("kube-node-lease"), json!({"metadata": {"name": "new"}}));
    registry.command(&format!("revoke --token {token}"));
    assert_eq!(registry.with_token(&token).fetch(paths::SIGNING_REQUESTS).code, 401);
    registry.command(&format!("backup {}", registry.file("backup.db").display()));

    fs::remove_file(format!("{state}/filler")).unwrap();
    admin.create(paths::NODES, large);
    run(&format!("umount --lazy {state}"));
}

/// A registry whose wall clock, and that of its commands, is off by what its file `clock` says.
fn with_fake_clock(offset: &str) -> Registry {
    let mut host = Agent::bare("registry");
    let library = run("echo /usr/lib/*/faketime/libfaketimeMT.so.1");
    host.write("clock", offset);
    host.prefix = vec![
        "env".into(),
        format!("LD_PRELOAD={}", library.trim()),
        format!("FAKETIME_TIMESTAMP_FILE={}", host.file("clock").display()),
        "FAKETIME_NO_CACHE=1".into(),
        "FAKETIME_DONT_FAKE_MONOTONIC=1".into(),
    ];
    Registry::start_on(host, "127.0.0.1")
}

#[test]
fn its_controller_and_its_kubeconfig_work_after_a_clock_step() {
    for offset in ["+2h", "+20y", "-20y"] {
        let registry = with_fake_clock(offset);
        registry.host().write("clock", "+0");
        let file = registry.host().file("state/registry/admin.kubeconfig");
        // kubectl checks the dates of the CA's certificate too.
        wait_until("the folder's kubeconfig", || {
            registry.try_kubectl(&format!("--kubeconfig {} get nodes", file.display())).code
                == Some(0)
        });
        registry.admin.create(paths::NODES, json!({"metadata": {"name": "a"}}));
        let spec = json!({"selector": {}, "template": {"labels": {"set": "s"}}});
        let set = json!({"metadata": {"name": "s"}, "spec": spec});
        registry.admin.create("/apis/hostlet.dev/v1alpha1/nodesets", set);
        registry.admin.wait_for_label("a", "set", Some("s"));
    }
}

#[test]
fn a_clock_step_neither_voids_a_credential_nor_lets_one_escape_revocation() {
    let registry = with_fake_clock("+2h");
    let issue = |name: &str| Api::of(&registry.issue(&format!("--user {name}")));
    let code = |api: &Api| api.fetch(paths::NODES).code;
    let early = issue("pat");
    let revoked = issue("sam");
    registry.command("revoke --user sam");

    registry.host().write("clock", "+0");
    assert_eq!([&early, &revoked, &issue("sam")].map(code), [200, 401, 200]);
    registry.command("revoke --user pat");
    assert_eq!([&early, &issue("pat")].map(code), [401, 200]);
}

#[test]
fn with_few_descriptors_strangers_make_way_and_the_log_says_so() {
    let mut host = Agent::bare("registry");
    host.prefix = vec!["prlimit".into(), "--nofile=256".into()];
    let registry = Registry::start_on(host, "127.0.0.1");
    registry.host().wait_for_log("With 256 file descriptors");
    let connect = |_| TcpStream::connect(("127.0.0.1", registry.port)).unwrap();
    let strangers: Vec<_> = (0..400).map(connect).collect();
    assert_eq!(registry.admin.fetch(paths::NODES).code, 200);
    assert!(registry.host().descriptors() < 192);

    // It did not get in by waiting for the strangers' time to run out.
    let newest = strangers.last().unwrap();
    newest.set_nonblocking(true).unwrap();
    assert_eq!(newest.peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
