//! 200 real agents, one API server, and a restart of that.

use std::{thread::sleep, time::Instant};

use jiff::Timestamp;

use crate::{report::*, support::*};

const AGENTS: usize = 200;
const MINUTES: u64 = 2;

pub fn run(report: &mut Report) {
    let cluster = Kubernetes::start().with_controllers("");
    let mut agents: Vec<_> =
        (0..AGENTS).map(|n| Agent::new(&cluster, &format!("fleet-{n}"), "")).collect();
    let all_alive_since = |since: Timestamp| {
        let items = |path: &str| {
            cluster
                .admin
                .try_get(path)
                .ok()
                .and_then(|list| list["items"].as_array().cloned())
                .unwrap_or_default()
        };
        let renewed = |lease: &&Value| {
            lease["spec"]["renewTime"].as_str().unwrap().parse::<Timestamp>().unwrap() > since
        };
        let ready = |node: &&Value| {
            serde_json::from_value::<Node>((*node).clone()).unwrap().is_true("Ready") == Some(true)
        };
        let all = || {
            items(&hostlet::cluster::paths::leases("kube-node-lease"))
                .iter()
                .filter(renewed)
                .count()
                == AGENTS
                && items("/api/v1/nodes").iter().filter(ready).count() == AGENTS
        };
        wait_for("the fleet", seconds(120), || all().then_some(()));
    };
    let began = Timestamp::now();
    let started = Instant::now();
    // Each waits at a gate, so that all begin together.
    let gate = cluster.file("gate");
    let shut = std::fs::File::create(&gate).inspect(|file| file.lock().unwrap()).unwrap();
    for agent in &mut agents {
        agent.prefix =
            ["flock", "--shared", "--no-fork", gate.to_str().unwrap()].map(Into::into).into();
        agent.start();
    }
    sleep(seconds(3).saturating_sub(started.elapsed()));
    drop(shut);
    report.note(
        "Fleet of 200, started together: all Ready",
        "s",
        timed(|| all_alive_since(began)) / 1000.0,
    );

    sleep(seconds(20));
    cluster.kill_api_server();
    let killed = Timestamp::now();
    sleep(seconds(15));
    cluster.start_api_server();
    report.at_most(
        "Fleet: all Ready and renewing after the API server's return",
        "s",
        timed(|| all_alive_since(killed)) / 1000.0,
        None,
        10.0,
    );

    let _kubelet = Kubelet::start(&cluster, "kubelet");
    sleep(seconds(40));
    let from = Timestamp::now().as_second() + 1;
    let before = cluster.api_server.lock().unwrap().as_ref().unwrap().cpu_time();
    let window = from..from + 60 * MINUTES as i64;
    sleep(seconds(60 * MINUTES + 2));
    let cpu = cluster.api_server.lock().unwrap().as_ref().unwrap().cpu_time() - before;
    let seconds_of = |who: &str, writes: bool| -> Vec<i64> {
        let records = cluster.audit(who).into_iter().filter(|record| {
            ["get", "list", "watch"].contains(&record["verb"].as_str().unwrap()) != writes
        });
        records
            .map(|record| {
                record["requestReceivedTimestamp"]
                    .as_str()
                    .unwrap()
                    .parse::<Timestamp>()
                    .unwrap()
                    .as_second()
            })
            .filter(|second| window.contains(second))
            .collect()
    };
    let writes = seconds_of("fleet-", true);
    let each_minute = (AGENTS as u64 * MINUTES) as f64;
    report.note("Fleet: writes a minute of each agent", "", writes.len() as f64 / each_minute);
    report.note(
        "Fleet: writes a minute of the kubelet beside it",
        "",
        seconds_of("kubelet", true).len() as f64 / MINUTES as f64,
    );
    report.note(
        "Fleet: reads a minute of each agent",
        "",
        seconds_of("fleet-", false).len() as f64 / each_minute,
    );
    let busiest = window
        .clone()
        .map(|second| writes.iter().filter(|&&at| at == second).count())
        .max()
        .unwrap();
    report.at_most(
        "Fleet: the busiest second against the mean",
        "times",
        busiest as f64 * (60 * MINUTES) as f64 / writes.len() as f64,
        None,
        2.5,
    );
    report.note("Fleet: the API server's CPU", "cores", cpu.as_secs_f64() / (60 * MINUTES) as f64);
}
