//! What the endpoint says about the agent itself: its metrics and `/configz`.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    cluster::Credential,
    config::{ServingCertificate, Settings},
    model::{VERSION, lease},
    runtime::{exposition::Exposition, logging, vitals::Monitor},
};

pub fn metrics(monitor: &Monitor, credential: &Credential) -> String {
    let vitals = monitor.vitals.borrow().clone();
    let mut out = Exposition::default();
    out.family("hostlet_build_info", "hostlet's version.").with(&[("version", VERSION)], 1);
    out.single(
        "hostlet_registered",
        "Whether the Node exists and is this agent's.",
        u8::from(vitals.node.is_some()),
    );
    if let Some(age) = vitals.heartbeat_age() {
        out.single(
            "hostlet_heartbeat_age_seconds",
            "Time since the Lease was renewed.",
            age.as_secs_f64(),
        );
    }
    for (name, help, tally) in [
        ("hostlet_syncs_total", "Passes over the Node.", vitals.syncs),
        ("hostlet_reloads_total", "Reloads of the configuration.", vitals.reloads),
    ] {
        out.family(name, help)
            .with(&[("result", "success")], tally.succeeded)
            .with(&[("result", "failure")], tally.failed);
    }
    out.single(
        "hostlet_log_lines_dropped_total",
        "Lines that were not logged.",
        logging::dropped_lines(),
    );
    let client_expiry = credential.identity.as_ref().map(|identity| identity.certificate.not_after);
    let mut family =
        out.family("hostlet_certificate_expiry_timestamp_seconds", "When a certificate expires.");
    for (purpose, expiry) in [("client", client_expiry), ("serving", vitals.serving_expiry)] {
        if let Some(expiry) = expiry.map(Timestamp::as_second) {
            family.with(&[("purpose", purpose)], expiry);
        }
    }
    let mut family = out.family("hostlet_check_failing", "Whether a check's condition is True.");
    for (name, condition) in &vitals.checks {
        family.with(&[("condition", name)], u8::from(condition.is_true() == Some(true)));
    }
    let mut family = out.family("hostlet_check_unknown", "Whether a check could not be made.");
    for (name, condition) in &vitals.checks {
        family.with(&[("condition", name)], u8::from(condition.is_true().is_none()));
    }
    let reasons: BTreeSet<_> = monitor.board.problems().into_iter().map(|p| p.reason).collect();
    let mut family = out.family("hostlet_problem", "A problem that `hostlet status` shows.");
    for reason in &reasons {
        family.with(&[("reason", &reason.to_string())], 1);
    }
    out.into_text()
}

/// Only the fields named here are shown. Tokens, commands and URLs, which may hold secrets, are
/// not.
pub fn configz(settings: &Settings, port: u16) -> Value {
    let requested =
        settings.endpoint.as_ref().is_some_and(|e| e.certificate == ServingCertificate::Requested);
    json!({
        "kubeletconfig": {
            "port": port,
            "maxPods": 0,
            "authentication": {"anonymous": {"enabled": false}, "webhook": {"enabled": true}},
            "authorization": {"mode": "Webhook"},
            "nodeLeaseDurationSeconds": lease::DURATION.as_secs(),
            "rotateCertificates": settings.kubeconfig.is_none(),
            "serverTLSBootstrap": requested,
        },
        "hostlet": {
            "version": VERSION,
            "mode": settings.node.mode,
            "resyncSeconds": settings.node.resync.as_secs(),
            "labels": settings.declared.labels,
            "taints": settings.declared.taints,
            "resources": settings.declared.resources,
            "logUnits": settings.log_units,
        },
    })
}
