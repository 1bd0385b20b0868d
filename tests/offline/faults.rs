//! Answers that a real API server cannot be made to give on demand.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use hostlet::{
    https::{
        self, Handler, Peer,
        reply::{self, Reply},
    },
    pki::{Identity, tls},
};
use hyper::{Request, body::Incoming};

use crate::support::*;

/// Gives its answers in turn, over HTTP/1.1, and notes when the Node was asked for.
struct Script {
    answers: &'static [(u16, &'static str)],
    asked: Mutex<Vec<Instant>>,
}

impl Handler for Script {
    async fn handle(&self, request: Request<Incoming>, peer: &Peer) -> Reply {
        peer.welcome();
        if request.uri() == "/version" {
            return reply::text(hyper::StatusCode::OK, r#"{"gitVersion": "v1.34.0"}"#);
        }
        let mut asked = self.asked.lock().unwrap();
        let (code, body) = self.answers[asked.len() % self.answers.len()];
        asked.push(Instant::now());
        let mut reply = reply::text(code.try_into().unwrap(), body);
        if code == 429 {
            reply.headers_mut().insert("retry-after", 2.into());
        }
        reply
    }
}

fn agent_facing(answers: &'static [(u16, &'static str)]) -> (Agent, Arc<Script>) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let cluster =
        Cluster::new(listener.local_addr().unwrap().port(), Authority::generate(), "127.0.0.1:0");
    let pem = cluster.authority.issue_for_server(&["127.0.0.1"]).into_bytes();
    let tls = tls::server(&Identity::from_pem(&pem, &pem).unwrap(), &[tls::HTTP1]).unwrap();
    let script = Arc::new(Script { answers, asked: Mutex::default() });
    let tls = tokio::sync::watch::channel(tls).1;
    RUNTIME.spawn(https::serve(listener, tls, hostlet::endpoint::LIMITS, script.clone()));
    let mut agent = Agent::new(&cluster, "scripted", "");
    agent.start();
    (agent, script)
}

impl Script {
    fn wait_for_requests(&self, count: usize) -> Vec<Instant> {
        wait_for("requests", SOON, || {
            Some(self.asked.lock().unwrap().clone()).filter(|all| all.len() >= count)
        })
    }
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
