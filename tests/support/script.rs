//! A server that gives answers that a real one cannot be made to give on demand.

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

use super::*;

/// Gives its answers in turn, over HTTP/1.1, and notes when it was asked.
pub struct Script {
    pub port: u16,
    answers: &'static [(u16, &'static str)],
    asked: Mutex<Vec<Instant>>,
}

impl Handler for Script {
    async fn handle(&self, request: Request<Incoming>, peer: &Peer) -> Reply {
        peer.mark_authorized();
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

impl Script {
    pub fn serve(authority: &Authority, answers: &'static [(u16, &'static str)]) -> Arc<Self> {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let pem = authority.issue_for_server(&["127.0.0.1"]).into_bytes();
        let tls = tls::server(&Identity::from_pem(&pem, &pem).unwrap(), &[tls::HTTP1]).unwrap();
        let script = Arc::new(Self {
            port: listener.local_addr().unwrap().port(),
            answers,
            asked: Mutex::default(),
        });
        RUNTIME.spawn(https::serve(
            listener,
            tokio::sync::watch::channel(tls).1,
            hostlet::endpoint::LIMITS,
            script.clone(),
        ));
        script
    }

    pub fn wait_for_requests(&self, count: usize) -> Vec<Instant> {
        wait_for("requests", SOON, || {
            Some(self.asked.lock().unwrap().clone()).filter(|all| all.len() >= count)
        })
    }
}
