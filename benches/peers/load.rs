//! Many requests at once, and the Nodes that they carry.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicUsize, Ordering},
};

use hostlet::cluster::Client;
use hyper::Method;

use crate::{report::timed, support::*};

/// Makes `count` writes, `concurrency` at a time, and returns the milliseconds that took.
pub fn write_many(
    client: &Client,
    (count, concurrency): (usize, usize),
    request: impl Fn(usize) -> (Method, String, Value) + Send + Sync + 'static,
) -> f64 {
    let shared = Arc::new((AtomicUsize::new(0), request));
    let worker = |_| {
        let client = client.with_deadline(SOON);
        let shared = shared.clone();
        RUNTIME.spawn(async move {
            while let Some(n) =
                Some(shared.0.fetch_add(1, Ordering::Relaxed)).filter(|&n| n < count)
            {
                let (method, path, body) = shared.1(n);
                client.request(method, &path, body.to_string().into()).await.unwrap();
            }
        })
    };
    timed(|| {
        (0..concurrency)
            .map(worker)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|task| RUNTIME.block_on(task).unwrap())
    })
}

/// Creates Nodes `n{FIRST}` and onward as the agent would register this host, hardware labels and
/// all, in 100 racks.
pub fn create_nodes(client: &Client, numbers: std::ops::Range<usize>) -> f64 {
    static RENDERED: LazyLock<Value> =
        LazyLock::new(|| serde_json::from_str(&Agent::bare("n").run("render").ok()).unwrap());
    LazyLock::force(&RENDERED);
    write_many(client, (numbers.len(), 16), move |offset| {
        let mut node = RENDERED.clone();
        let n = numbers.start + offset;
        node["metadata"]["name"] = format!("n{n}").into();
        node["metadata"]["labels"]["kubernetes.io/hostname"] = format!("n{n}").into();
        node["metadata"]["labels"]["rack"] = (n % 100).to_string().into();
        (Method::POST, "/api/v1/nodes".into(), node)
    })
}

pub fn many_labels(count: usize, value: usize) -> String {
    (0..count).map(|n| format!("labels.'example.com/key-{n}' = {value}\n")).collect()
}
