//! Each command, and the journal query.

use std::process::Command;

use crate::{load::many_labels, report::*, support::*};

pub fn run(report: &mut Report) {
    let cluster = Kubernetes::start().with_controllers("").with_bootstrap();
    let mut time = |what: &str, agent: &Agent, arguments: &str| {
        report.note(
            &format!("`{arguments}`{what}"),
            "ms",
            median(11, |_| timed(|| agent.run(arguments).ok())),
        );
    };
    for count in [10, 2000] {
        let agent = Agent::registered(&cluster, &format!("n{count}"), &many_labels(count, 0));
        for arguments in ["check", "render", "render -o yaml", "status", "reload", "doctor"] {
            time(&format!(", {count} labels"), &agent, arguments);
        }
    }
    let registry = Registry::start();
    for arguments in ["completions bash", "manifests", "registry token", "registry kubeconfig"] {
        time("", &registry.host(), arguments);
    }
    let refused = Agent::new(&cluster, "refused", &many_labels(20_000, 0));
    report.note(
        "`check` refuses 20,000 labels",
        "ms",
        median(11, |_| timed(|| assert_eq!(refused.run("check").code, Some(78)))),
    );

    for (server, join) in
        [("Kubernetes", cluster.join_command()), ("the registry", registry.join_command())]
    {
        let agents: Vec<_> =
            (0..7).map(|n| Agent::unjoined(&cluster, &format!("joiner-{n}"), "")).collect();
        report.note(
            &format!("`join` {server}"),
            "ms",
            median(7, |n| timed(|| agents[n].run(&join).ok())),
        );
        report.note(
            &format!("`leave` {server}"),
            "ms",
            median(7, |n| timed(|| agents[n].run("leave").ok())),
        );
    }
    let embedded = median(7, |_| {
        let mut agent = Agent::bare("embedded");
        timed(|| agent.start_as("run --embedded").wait_for_log("is Ready"))
    });
    report.note("`run --embedded` to Ready", "ms", embedded);
    journal(report, &cluster);
}

/// On a journal file of 100,000 entries, which the real `journalctl` reads.
fn journal(report: &mut Report, cluster: &Cluster) {
    let mut agent = Agent::new(cluster, "journal", "logs.units = ['db']");
    let now = jiff::Timestamp::now().as_microsecond();
    let entry = |n: i64| {
        format!(
            "__REALTIME_TIMESTAMP={}\n__MONOTONIC_TIMESTAMP={n}\n_BOOT_ID={:032}\n\
             _SYSTEMD_UNIT=db.service\nMESSAGE=checkpoint {n} is complete\n\n",
            now - 200_000 + n,
            1
        )
    };
    agent.write("export", &(1..=100_000).map(entry).collect::<String>());
    let machine = format!("{:032}", 2);
    let mut import = Command::new("/lib/systemd/systemd-journal-remote");
    try_run(import.arg("-o").arg(agent.file("system.journal")).arg(agent.file("export"))).ok();
    agent.disguise(&format!(
        "fake /etc/machine-id {machine}; mount -t tmpfs tmpfs /run; mkdir -p \
         /run/log/journal/{machine}; cp {} /run/log/journal/{machine}",
        agent.file("system.journal").display()
    ));
    let port = agent.start().wait_until_current().port();
    for lines in [10, 10_000] {
        let query = || {
            assert_eq!(
                cluster
                    .admin
                    .fetch_from(port, &format!("/logs/?query=db&tailLines={lines}"))
                    .body
                    .lines()
                    .count(),
                lines
            )
        };
        report.note(
            &format!("`/logs/`, the last {lines} of 100,000 lines"),
            "ms",
            median(7, |_| timed(query)),
        );
    }
}
