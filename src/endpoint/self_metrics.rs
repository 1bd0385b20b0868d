//! What the endpoint says about the agent itself: its metrics and `/configz`.

use std::{collections::BTreeSet, time::Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    cluster::Credential,
    config::{AgentConfig, ServingCertificate},
    model::{VERSION, lease, status::AgentStatus},
    runtime::{exposition::Exposition, logging},
};

pub fn metrics(status: &AgentStatus, credential: &Credential) -> String {
    let mut out = Exposition::default();
    out.family("hostlet_build_info", "hostlet's version.").with(&[("version", VERSION)], 1);
    out.single(
        "hostlet_registered",
        "Whether the Node exists and is this agent's.",
        u8::from(status.report.registered),
    );
    if let Some(age) = status.heartbeat_age(Instant::now()) {
        out.single(
            "hostlet_heartbeat_age_seconds",
            "Time since the Lease was renewed.",
            age.as_secs_f64(),
        );
    }
    for (name, help, results) in [
        ("hostlet_syncs_total", "Passes over the Node.", status.syncs),
        ("hostlet_reloads_total", "Reloads of the configuration.", status.reloads),
    ] {
        out.family(name, help)
            .with(&[("result", "success")], results.succeeded)
            .with(&[("result", "failure")], results.failed);
    }
    out.single(
        "hostlet_log_lines_dropped_total",
        "Lines that were not logged.",
        logging::dropped_lines(),
    );
    let client_expiry = credential.identity.as_ref().map(|identity| identity.certificate.not_after);
    let mut family =
        out.family("hostlet_certificate_expiry_timestamp_seconds", "When a certificate expires.");
    for (purpose, expiry) in [("client", client_expiry), ("serving", status.serving_expiry)] {
        if let Some(expiry) = expiry.map(Timestamp::as_second) {
            family.with(&[("purpose", purpose)], expiry);
        }
    }
    let mut family = out.family("hostlet_check_failing", "Whether a check's condition is True.");
    for condition in status.report.checks.iter() {
        family
            .with(&[("condition", &condition.r#type)], u8::from(condition.is_true() == Some(true)));
    }
    let mut family = out.family("hostlet_check_unknown", "Whether a check could not be made.");
    for condition in status.report.checks.iter() {
        family.with(&[("condition", &condition.r#type)], u8::from(condition.is_true().is_none()));
    }
    let reasons: BTreeSet<_> = status.report.problems.iter().map(|p| p.reason).collect();
    let mut family = out.family("hostlet_problem", "A problem that `hostlet status` shows.");
    for reason in &reasons {
        family.with(&[("reason", &reason.to_string())], 1);
    }
    out.into_text()
}

/// Only the fields named here are shown. Tokens, commands and URLs may hold secrets.
pub fn configz(config: &AgentConfig, port: u16) -> Value {
    let requested =
        config.endpoint.as_ref().is_some_and(|e| e.certificate == ServingCertificate::Requested);
    json!({
        "kubeletconfig": {
            "port": port,
            "maxPods": 0,
            "authentication": {"anonymous": {"enabled": false}, "webhook": {"enabled": true}},
            "authorization": {"mode": "Webhook"},
            "nodeLeaseDurationSeconds": lease::DURATION.as_secs(),
            "rotateCertificates": config.kubeconfig.is_none(),
            "serverTLSBootstrap": requested,
        },
        "hostlet": {
            "version": VERSION,
            "mode": config.node.mode,
            "resyncSeconds": config.node.resync.as_secs(),
            "labels": config.declared.labels,
            "taints": config.declared.taints,
            "resources": config.declared.resources,
            "logUnits": config.log_units,
        },
    })
}
