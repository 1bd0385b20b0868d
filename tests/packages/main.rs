//! The .deb and the .rpm under real systemd, beside a real control plane. Run by tests/bin/suite.
#![allow(clippy::disallowed_methods, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod checks;
mod contents;
mod endpoint;
mod lifecycle;
mod machine;
mod sandbox;
mod services;

use std::sync::LazyLock;

use support::Kubernetes;

fn cluster() -> &'static Kubernetes {
    static SHARED: LazyLock<Kubernetes> =
        LazyLock::new(|| Kubernetes::start().with_controllers("").with_bootstrap());
    &SHARED
}
