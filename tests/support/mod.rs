//! What the suites and the benchmark share: real servers, the built binary, and ways to wait.
#![allow(dead_code, unused_imports, reason = "each suite uses its own part")]

mod agent;
mod api;
mod cluster;
mod kubelet;
mod kubernetes;
pub mod metrics;
mod network;
mod process;
mod prometheus;
mod registry;
mod relay;
mod script;
mod site;

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

pub use agent::{Agent, binary};
pub use api::{Answer, Api, Node, Watch};
pub use cluster::{Authority, Cluster, write_kubeconfig};
pub use kubelet::Kubelet;
pub use kubernetes::{Kubernetes, test_ip};
pub use network::Network;
pub use process::{Output, Process, run, try_run};
pub use prometheus::Prometheus;
pub use registry::{Registry, signing_request};
pub use relay::{Relay, answer_on};
pub use script::Script;
pub use serde_json::{Value, json};
pub use site::{Site, spec_with_label};

/// How long anything may take that has no timer in its way. It bounds a hang, and is no target.
pub const SOON: Duration = Duration::from_secs(40);

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, limit: Duration, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < limit, "waited {limit:?} in vain for {what}");
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(5), seconds(1) / 4),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, SOON, || holds().then_some(()));
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, wanted: &str) {
    assert!(text.as_ref().contains(wanted), "no {wanted:?} in:\n{}", text.as_ref());
}

/// A number that no other caller in this process gets.
pub fn serial() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A free port below the ephemeral range, so that it stays free while its server restarts.
pub fn free_port() -> u16 {
    let candidate =
        || u16::try_from(11_000 + (std::process::id() % 20) * 1000 + serial() % 1000).unwrap();
    let is_free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(candidate).find(is_free).unwrap()
}
