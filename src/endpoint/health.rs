//! `/healthz`, in the form that Kubernetes components use.

use std::time::Instant;

use hyper::StatusCode;

use crate::{
    https::reply::{self, Reply},
    model::{lease, status::AgentStatus},
    runtime::watchdog::Watchdog,
};

pub fn reply(status: &AgentStatus, watchdog: &Watchdog, query: &str) -> Reply {
    let checks = [
        ("ping", true),
        ("syncloop", watchdog.is_fed()),
        ("registered", status.report.registered),
        ("heartbeat", status.heartbeat_age(Instant::now()).is_none_or(|age| age < lease::DURATION)),
    ];
    let healthy = checks.iter().all(|(_, passed)| *passed);
    if healthy && !form_urlencoded::parse(query.as_bytes()).any(|(key, _)| key == "verbose") {
        return reply::text(StatusCode::OK, "ok");
    }
    let line = |(name, passed): (&str, bool)| {
        if passed {
            format!("[+]{name} ok\n")
        } else {
            format!("[-]{name} failed: see `hostlet status` on the host\n")
        }
    };
    let (code, verdict) = if healthy {
        (StatusCode::OK, "passed")
    } else {
        (StatusCode::INTERNAL_SERVER_ERROR, "failed")
    };
    reply::text(code, format!("{}healthz check {verdict}\n", checks.map(line).concat()))
}
