//! The built binary against real etcd, kube-apiserver and controllers. Run by tests/bin/suite.
#![allow(clippy::disallowed_methods, clippy::unwrap_used)]

#[path = "../scenarios/mod.rs"]
mod scenarios;
#[path = "../support/mod.rs"]
mod support;

mod campaign;
mod citizen;
mod clients;
mod companion;
mod controller;
mod differential;
mod distributions;
mod doctor;
mod host;
mod limits;
mod monitoring;
mod names;
mod outage;
mod registry;
mod registry_host;
mod scheduling;
mod stalls;

use std::sync::LazyLock;

use support::Kubernetes;

/// The control plane of every test that does not break its own.
fn cluster() -> &'static Kubernetes {
    static SHARED: LazyLock<Kubernetes> =
        LazyLock::new(|| Kubernetes::start().with_controllers("").with_bootstrap());
    &SHARED
}

/// `flags` are for `hostlet manifests`.
fn site(flags: &str) -> support::Site {
    support::Site::on(Kubernetes::start(), flags)
}
