//! A damaged database is refused or named, and never passed over in silence.

use std::fs;

use hostlet::cluster::paths;

use crate::{cluster, support::*};

const DATABASE: &str = "state/registry/registry.db";

/// Stops the registry, and returns its database with the log folded in.
fn stop() -> Vec<u8> {
    let mut host = cluster().host();
    host.stop();
    let connection = rusqlite::Connection::open(host.file(DATABASE)).unwrap();
    connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    drop(connection);
    fs::read(host.file(DATABASE)).unwrap()
}

fn replace(bytes: &mut [u8], from: &str, to: &str) {
    let starts: Vec<_> =
        (0..bytes.len()).filter(|&at| bytes[at..].starts_with(from.as_bytes())).collect();
    assert!(!starts.is_empty(), "{from}");
    for start in starts {
        bytes[start..start + to.len()].copy_from_slice(to.as_bytes());
    }
}

#[test]
fn an_empty_cut_or_missing_database_is_refused_and_left_as_it_is() {
    cluster().admin.create(paths::NODES, json!({"metadata": {"name": "a"}}));
    let whole = stop();
    let host = cluster().host();
    let mut bad_page = whole.clone();
    bad_page[3 * 4096..4 * 4096].fill(0);
    let mut bad_key = whole.clone();
    replace(&mut bad_key, "BEGIN PRIVATE KEY", "BEGIN PRIVATE KEX");
    for damaged in [&[], &whole[..1], &whole[..whole.len() / 2], &bad_page, &bad_key] {
        fs::write(host.file(DATABASE), damaged).unwrap();
        let output = host.run("registry serve");
        assert_eq!(output.code, Some(1));
        assert_has(output.stderr, "To restore a backup");
        assert_eq!(fs::read(host.file(DATABASE)).unwrap(), damaged);
        let copy = host.file("copy.db");
        assert_eq!(host.run(&format!("registry backup {}", copy.display())).code, Some(1));
        assert!(!copy.exists());
    }
    fs::remove_file(host.file(DATABASE)).unwrap();
    assert_has(host.run("registry serve").stderr, "it is missing");
    assert!(!host.file(DATABASE).exists());
}

#[test]
fn a_damaged_row_is_named_and_spoils_no_list_and_no_backup() {
    let admin = &cluster().admin;
    let node = |name: &str| {
        let time = format!("200{}-01-01T00:00:00Z", name.len());
        json!({
            "metadata": {"name": name, "labels": {"mark": format!("of-{name}")}},
            "status": {"conditions": [{"type": "A", "lastTransitionTime": time}]},
        })
    };
    for name in ["ok", "json", "label", "bad-time"] {
        admin.create(paths::NODES, node(name));
    }
    let mut bytes = stop();
    replace(&mut bytes, "of-json\"", "of-json\0");
    replace(&mut bytes, "of-label", "of,label");
    replace(&mut bytes, "2008-01-01", "2008-91-01");
    fs::write(cluster().host().file(DATABASE), bytes).unwrap();
    let count = || admin.get(paths::NODES)["items"].as_array().unwrap().len();

    cluster().restart();
    assert_eq!(count(), 1);
    let backup = cluster().file("backup.db");
    let said = cluster().command(&format!("backup {}", backup.display()));
    for row in ["nodes/json", "nodes/label", "nodes/bad-time"] {
        cluster().host().wait_for_log(row);
        assert_has(&said, row);
    }
    admin.create(paths::NODES, node("json"));
    cluster().restart();
    assert!(count() == 2 && !cluster().host().log().contains("nodes/json"));

    stop();
    fs::copy(backup, cluster().host().file(DATABASE)).unwrap();
    cluster().restart();
    assert!(count() == 1 && !cluster().host().log().contains("damaged"));
}
