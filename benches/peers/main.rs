//! hostlet beside the real kubelet, node_exporter and kube-apiserver. Run by `tests/bin/suite
//! peers`. `docs/performance.md` has the method and the current figures.

#![allow(clippy::disallowed_methods, clippy::unwrap_used)]

#[path = "../../tests/support/mod.rs"]
mod support;

mod agent;
mod commands;
mod controller;
mod endpoint;
mod fleet;
mod load;
mod neighbours;
mod recovery;
mod registry;
mod report;

use std::process::ExitCode;

use report::Report;

type Section = (&'static str, fn(&mut Report));

const SECTIONS: [Section; 15] = [
    ("start", agent::start),
    ("idle", agent::idle),
    ("repair", agent::repair),
    ("checks", agent::checks),
    ("endpoint", endpoint::run),
    ("commands", commands::run),
    ("registry", registry::beside_kubernetes),
    ("heartbeats", registry::heartbeats),
    ("neighbours", neighbours::run),
    ("growth", registry::growth),
    ("controller", controller::run),
    ("sets", controller::many_sets),
    ("fleet", fleet::run),
    ("outage", recovery::outage),
    ("rotation", recovery::rotation),
];

fn main() -> ExitCode {
    let chosen: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    if let Some(unknown) =
        chosen.iter().find(|name| SECTIONS.iter().all(|section| section.0 != *name))
    {
        eprintln!(
            "There is no section {unknown}. There are {:?}.",
            SECTIONS.map(|section| section.0)
        );
        return ExitCode::from(2);
    }
    let mut report = Report::begin();
    for (name, run) in SECTIONS {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            run(&mut report);
        }
    }
    report.end()
}
