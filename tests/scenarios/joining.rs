//! Joining, rotating and leaving.

use std::{fs, os::unix::fs::PermissionsExt};

use hostlet::cluster::paths::SIGNING_REQUESTS;

use crate::{cluster, support::*};

fn requests_of(user: &str) -> Vec<Value> {
    let all = cluster().admin.get(SIGNING_REQUESTS)["items"].as_array().cloned().unwrap();
    all.into_iter().filter(|request| request["spec"]["username"] == user).collect()
}

/// The server, token and hash of a new join command.
fn invitation() -> [String; 3] {
    let command = cluster().join_command();
    [1, 3, 5].map(|index| command.split_whitespace().nth(index).unwrap().to_owned())
}

#[test]
fn the_printed_command_joins_a_running_agent_once() {
    let mut agent = Agent::unjoined(cluster(), "joiner", "");
    let command = cluster().join_command();
    assert_has(agent.start().wait_for_problem("NotConfigured"), "hostlet join");
    let output = agent.run(&command).ok();
    assert_has(&output, "Registered as Node joiner");
    let file = agent.file("state/kubeconfig");
    let token = command.split_whitespace().nth(3).unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let stored = fs::read_to_string(&file).unwrap();
    assert!(![&output, &stored, &agent.log()].iter().any(|text| text.contains(&token[7..])));

    assert_has(agent.run(&command).ok(), "Already joined");
    assert_eq!(fs::read_to_string(&file).unwrap(), stored);
    agent.run("doctor").ok();
}

#[test]
fn each_way_to_fail_is_explained_and_stores_nothing() {
    let [server, token, hash] = invitation();
    let agent = Agent::unjoined(cluster(), "refused-joiner", "");
    let join =
        |token: &str, trust: &str| agent.run(&format!("join {server} --token {token} {trust}"));
    let pin = format!("--discovery-token-ca-cert-hash {hash}");
    agent.write("ca.crt", &cluster().authority.certificate);
    let by_file = format!("--ca-file {}", agent.file("ca.crt").display());
    let forged = format!("{}.0000000000000000", &token[..6]);
    for (output, code, text) in [
        (
            join(&token, &format!("--discovery-token-ca-cert-hash sha256:{}", "0".repeat(64))),
            1,
            hash.as_str(),
        ),
        (join(&forged, &pin), 1, "has expired"),
        (join("gone00.0000000000000000", &pin), 1, "has expired"),
        (join(&forged, &by_file), 1, "has expired"),
        (join(&token, ""), 2, "--ca-file"),
        (join("short.token", &pin), 2, "6 lower-case"),
    ] {
        assert_eq!(output.code, Some(code), "{output:?}");
        assert_has(output.stderr, text);
    }
    assert!(!agent.file("state/kubeconfig").exists());
    try_run(agent.command(&format!("join {server} {by_file}")).env("HOSTLET_TOKEN", &token)).ok();
}

#[test]
fn a_live_nodes_name_is_refused() {
    let ready = json!({
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"kubeletVersion": "v1.34.0"},
    });
    cluster()
        .admin
        .create("/api/v1/nodes", json!({"metadata": {"name": "occupied"}, "status": ready}));
    let output = Agent::unjoined(cluster(), "occupied", "").run(&cluster().join_command());
    assert_eq!(output.code, Some(1));
    assert_has(output.stderr, "belongs to a kubelet");
}

#[test]
fn a_certificate_is_rotated_before_it_expires() {
    let mut agent = Agent::unjoined(cluster(), "rotating", "");
    // 90% of its life will have passed in 8 s.
    agent.store_credential(cluster(), &cluster().url(), -262, 38);
    let first = agent.stored_certificate();
    agent.start().wait_until_current();
    wait_until("the new certificate to be in use", || {
        agent.log().matches("Authenticating as").count() == 2
    });
    assert!(jiff::Timestamp::now() < first.not_after);
    assert_ne!(agent.stored_certificate().public_key, first.public_key);
    cluster().admin.wait_for_renewals("rotating", 1);
    assert_eq!(requests_of("system:node:rotating").len(), 1);
    assert!(!agent.log().contains("WARN"), "{}", agent.log());
}

#[test]
fn a_host_that_was_off_past_expiry_joins_again_once_it_has_a_token() {
    let [server, token, hash] = invitation();
    let mut agent = Agent::unjoined(cluster(), "overslept", "");
    agent.store_credential(cluster(), &cluster().url(), -200, -100);
    assert_has(agent.start().wait_for_problem("CertificateExpired"), "hostlet join");
    agent.write("token", &format!("{token}\r\n"));
    agent.reconfigure(&format!(
        "[join]\nserver = '{server}'\ntoken_file = '../token'\nca_cert_hash = '{hash}'"
    ));
    agent.wait_until_current();
}

#[test]
fn the_configuration_joins_and_leaving_lasts_until_the_next_join() {
    let [server, token, hash] = invitation();
    let mut agent = Agent::unjoined(
        cluster(),
        "leaver",
        &format!("[join]\nserver = '{server}'\ntoken = '{token}'\nca_cert_hash = '{hash}'"),
    );
    agent.start().wait_until_current();
    assert!(
        !cluster()
            .admin
            .fetch_from(agent.port(), "/configz")
            .json()
            .to_string()
            .contains(&token[7..])
    );
    assert_has(agent.run("leave").ok(), "kubectl delete node leaver");
    cluster().admin.delete("/api/v1/nodes/leaver");
    assert_has(agent.start().wait_for_problem("Left"), "hostlet join");
    agent.run("reload").ok();
    assert!(!agent.file("state/kubeconfig").exists() && cluster().admin.node("leaver").is_none());
    assert_has(agent.run("join").ok(), "Registered as Node leaver");
}

#[test]
fn leaving_deletes_the_node_where_the_credential_may() {
    let mut agent = Agent::new(cluster(), "tidy", "");
    agent.use_admin_credential(cluster());
    agent.start().wait_until_current();
    assert_has(agent.run("leave").ok(), "Nothing of this host");
    wait_until("the Lease to go", || cluster().admin.lease("tidy").is_none());
    assert_eq!(cluster().admin.node("tidy"), None);
    agent.run("join").ok();
    agent.wait_until_current();
}

/// Whether the endpoint's certificate is signed by the cluster for `name`.
fn is_verified(agent: &Agent, name: &str) -> bool {
    let server =
        hostlet::cluster::Server::parse(&format!("127.0.0.1:{}", agent.port()), Some(name))
            .unwrap();
    let tls = hostlet::pki::tls::client(&cluster().admin.client.credential().roots, None).unwrap();
    RUNTIME.block_on(hostlet::cluster::Connection::open(&server, tls)).is_ok()
}

#[test]
fn one_serving_request_waits_across_restarts_and_a_new_address_makes_another() {
    let config =
        |address| format!("endpoint.request_certificate = true\nnode.addresses = '{address}'");
    let mut agent = Agent::new(cluster(), "signed", &config("192.0.2.1"));
    let command = agent.start().wait_for_problem("CertificatePending");
    assert_eq!(agent.start().wait_for_problem("CertificatePending"), command);
    assert_has(agent.run("doctor").stdout, "kubectl certificate approve");
    assert_eq!(cluster().admin.fetch_from(agent.port(), "/healthz").code, 200);
    assert!(!is_verified(&agent, "192.0.2.1") && requests_of("system:node:signed").len() == 1);

    cluster().admin.approve(command.rsplit(' ').next().unwrap());
    wait_until("the signed certificate", || is_verified(&agent, "192.0.2.1"));
    agent.start().wait_until_current();
    assert!(is_verified(&agent, "signed"));

    agent.reconfigure(&config("192.0.2.2"));
    cluster()
        .admin
        .approve(agent.wait_for_problem("CertificatePending").rsplit(' ').next().unwrap());
    wait_until("the next certificate", || is_verified(&agent, "192.0.2.2"));
    assert_eq!(requests_of("system:node:signed").len(), 2);
}

#[test]
fn a_certificate_in_files_is_served_and_half_of_one_is_not() {
    let mut agent = Agent::new(cluster(), "given", "endpoint.certificate = '../tls.pem'");
    let pem = cluster().authority.issue_for_server(&["given"]);
    agent.write("tls.pem", &pem);
    agent.start().wait_until_current();
    agent.write("tls.pem", &pem[..pem.len() / 2]);
    agent.run("reload").ok();
    assert_has(agent.wait_for_problem("BadServingCertificate"), "tls.pem");
    assert!(is_verified(&agent, "given"));
}

#[test]
fn a_line_from_a_script_works_or_says_what_to_do_instead() {
    let [server, token, hash] = invitation();
    let agent = Agent::unjoined(cluster(), "scripted-joiner", "");
    let join = |flags: &str| {
        agent.run(&format!(
            "join {server} --discovery-token {token} --discovery-token-ca-cert-hash {hash} {flags}"
        ))
    };
    for (flags, advice) in [
        ("--control-plane --certificate-key 00", "Remove --control-plane"),
        ("--dry-run", "hostlet render"),
        ("--node-name other", "Set node.name = \"other\""),
        ("--discovery-file file", "--kubeconfig"),
        ("--tls-bootstrap-token other", "one token"),
    ] {
        let output = join(flags);
        assert_eq!(output.code, Some(2), "{flags}");
        assert_has(output.stderr, advice);
    }
    let unverified =
        format!("join {server} --token {token} --discovery-token-unsafe-skip-ca-verification");
    assert_has(agent.run(&unverified).stderr, "never skips");
    assert_has(agent.run(&format!("join fd00::1:6443 --token {token}")).stderr, "in brackets");
    join("--cri-socket unix:///none --ignore-preflight-errors=all --v=5 -v 2 --node-name scripted-joiner").ok();
}
