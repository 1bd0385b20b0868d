//! `hostlet status`.

use std::time::{Duration, Instant};

use clap::Args;

use super::{
    command::{CommandResult, Failed, duration, print},
    options::Options,
};
use crate::{
    agent::control,
    model::{status::StatusReport, text::abbreviate_list},
};

const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Wait up to this long for the agent to be registered and current, such as 30s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    wait: Option<Duration>,
}

pub fn run(options: &Options, arguments: &Arguments) -> CommandResult {
    let report = wait_until(options, arguments.wait.unwrap_or_default(), |report| report.current)?;
    print(if arguments.json {
        format!("{:#}\n", serde_json::json!(report))
    } else {
        text(&report)
    })?;
    if report.current { Ok(()) } else { Err(Failed::Quietly) }
}

/// The first report that `holds`, or the last one when `limit` has passed.
pub fn wait_until(
    options: &Options,
    limit: Duration,
    is_done: impl Fn(&StatusReport) -> bool,
) -> CommandResult<StatusReport> {
    let started = Instant::now();
    loop {
        let report = options.ask_agent(control::status);
        if report.as_ref().is_ok_and(&is_done) || started.elapsed() >= limit {
            return report;
        }
        std::thread::sleep(POLL);
    }
}

fn text(report: &StatusReport) -> String {
    let rows = [
        ("Identity", report.identity.clone()),
        ("Addresses", Some(abbreviate_list(&report.addresses)).filter(|list| !list.is_empty())),
        ("Endpoint", report.port.map(|port| format!("port {port}"))),
        ("Heartbeat", report.heartbeat_age_seconds.map(|age| format!("{age} s ago"))),
        ("Current", Some(if report.current { "yes" } else { "no" }.to_owned())),
    ];
    let problems = report.problems.iter().flat_map(|problem| {
        [("Problem", Some(problem.cause.clone())), ("Fix", Some(problem.remedy.clone()))]
    });
    let checks = report.checks.iter().map(|check| match check.is_true() {
        Some(false) => ("Check", Some(format!("{}: ok", check.r#type))),
        Some(true) => ("Check", Some(format!("{}: FAILING: {}", check.r#type, check.message))),
        None => ("Check", Some(format!("{}: UNKNOWN: {}", check.r#type, check.message))),
    });
    let line = |(name, value): (&str, Option<String>)| Some(format!("  {name:<10} {}\n", value?));
    let lines: String = rows.into_iter().chain(checks).chain(problems).filter_map(line).collect();
    format!("{}\n{lines}", report.headline())
}
