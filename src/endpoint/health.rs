//! `/healthz`, in the form that Kubernetes components use.

use hyper::StatusCode;

use crate::{
    https::reply::{self, Reply},
    model::lease,
    runtime::vitals::Monitor,
};

pub fn reply(monitor: &Monitor, query: &str) -> Reply {
    let vitals = monitor.vitals.borrow().clone();
    let checks = [
        ("ping", true),
        ("syncloop", monitor.watchdog.all_turning()),
        ("registered", vitals.node.is_some()),
        ("heartbeat", vitals.heartbeat_age().is_none_or(|age| age < lease::DURATION)),
    ];
    let healthy = checks.iter().all(|(_, passed)| *passed);
    if healthy && !form_urlencoded::parse(query.as_bytes()).any(|(key, _)| key == "verbose") {
        return reply::text(StatusCode::OK, "ok");
    }
    let line = |(name, passed): (&str, bool)| match passed {
        true => format!("[+]{name} ok\n"),
        false => format!("[-]{name} failed: see `hostlet status` on the host\n"),
    };
    let (status, verdict) = match healthy {
        true => (StatusCode::OK, "passed"),
        false => (StatusCode::INTERNAL_SERVER_ERROR, "failed"),
    };
    reply::text(status, format!("{}healthz check {verdict}\n", checks.map(line).concat()))
}
