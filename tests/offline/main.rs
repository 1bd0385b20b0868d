//! The built binary with no Kubernetes, root or other program. Traffic stays on loopback.

#![allow(clippy::disallowed_methods, clippy::unwrap_used)]

#[path = "../scenarios/mod.rs"]
mod scenarios;
#[path = "../support/mod.rs"]
mod support;

mod commands;
mod embedded;
mod faults;
mod formats;
mod fuzz;
mod layout;
mod parsers;
mod registry;

use support::Registry;

/// A registry of the calling test's own, which ends with the test.
fn cluster() -> &'static Registry {
    struct Guard(&'static Registry);

    impl Drop for Guard {
        fn drop(&mut self) {
            let mut host = self.0.host();
            host.kill();
            for folder in [host.file(""), self.0.file("")] {
                let _ = std::fs::remove_dir_all(folder);
            }
        }
    }

    thread_local!(static OWN: Guard = Guard(Box::leak(Box::new(Registry::start()))));
    OWN.with(|guard| guard.0)
}

fn site(_manifest_flags: &str) -> support::Site {
    support::Site::Registry(Registry::start())
}
