//! Answers that a real API server cannot be made to give on demand.

use std::sync::Arc;

use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::support::*;

fn agent_facing(answers: &'static [(u16, &'static str)]) -> (Agent, Arc<Script>) {
    let authority = Authority::generate();
    let script = Script::serve(&authority, answers);
    let mut agent =
        Agent::new(&Cluster::new(script.port, authority, "127.0.0.1:0"), "scripted", "");
    agent.start();
    (agent, script)
}

#[test]
fn retry_after_is_obeyed_even_when_a_reload_comes() {
    let (agent, script) = agent_facing(&[(429, "Too many requests, please try again later.")]);
    script.wait_for_requests(1);
    agent.reconfigure("labels.a = 1");
    let asked = script.wait_for_requests(3);
    assert!(asked.windows(2).all(|pair| pair[1] - pair[0] >= seconds(2)), "{asked:?}");
}

#[test]
fn garbage_neither_stops_the_agent_nor_forges_log_lines() {
    let (mut agent, script) = agent_facing(&[
        (500, "boom"),
        (502, "<html>\nFORGED \x1b[31m</html>"),
        (200, "{\"metadata\": 7"),
        (200, "[]"),
        (404, "404 page not found"),
    ]);
    script.wait_for_requests(6);
    agent.wait_for_problem("ApiUnavailable");
    assert_has(agent.log(), "<html> FORGED  [31m");
    assert_eq!(agent.log().matches("unavailable").count(), 1, "{}", agent.log());
    agent.stop();
}

#[test]
fn a_k3s_token_is_sent_only_to_a_server_whose_ca_has_its_hash() {
    let root = Authority::generate();
    let other = Authority::generate();
    let sha256 = |bytes: &[u8]| hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes));
    let of_file = sha256(root.certificate.as_bytes());
    let of_root = sha256(&CertificateDer::from_pem_slice(root.certificate.as_bytes()).unwrap());
    let bundle = format!("{}{}", other.certificate, root.certificate);
    // Each server answers 401 once it has the token.
    for (signer, published, hash, outcome) in [
        (&root, &root.certificate, &of_file, "does not accept token"),
        (&root, &bundle, &of_root, "does not accept token"),
        (&other, &other.certificate, &of_file, "does not have the hash"),
        (&other, &bundle, &of_root, "is not trusted"),
    ] {
        let published: &str = published.clone().leak();
        let script =
            Script::serve(signer, vec![(200, published), (200, published), (401, "")].leak());
        let join =
            format!("join 127.0.0.1:{} --token K10{hash}::abcdef.0123456789abcdef", script.port);
        let agent = Agent::bare("k3s");
        agent.configure("node.name = 'k3s'");
        assert_has(agent.run(&join).stderr, outcome);
    }
}
