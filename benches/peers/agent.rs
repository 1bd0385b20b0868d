//! The agent's start, its footprint, and how soon a change is on the Node.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{load::many_labels, report::*, support::*};

fn is_ready(node: &Node) -> bool {
    node.is_true("Ready") == Some(true)
}

pub fn start(report: &mut Report) {
    let cluster = Kubernetes::start().with_controllers("");
    sleep(seconds(10));
    let ours = median(21, |n| {
        let name = format!("ours-{n}");
        let mut agent = Agent::new(&cluster, &name, "");
        let watch = cluster.admin.watch_node(&name);
        let _log = agent.kernel_log();
        sleep(seconds(1) / 2);
        let started = Instant::now();
        agent.start();
        ms(watch.until(SOON, is_ready) - started)
    });
    let theirs = median(7, |n| {
        let name = format!("theirs-{n}");
        let watch = cluster.admin.watch_node(&name);
        let kubelet = Kubelet::start(&cluster, &name);
        let ready = watch.until(SOON, is_ready);
        ms(kubelet.exec_time().elapsed().unwrap() - ready.elapsed())
    });
    report.versus("Exec to Ready", "ms", [ours, theirs], 25.0);
}

pub fn idle(report: &mut Report) {
    const MINUTES: u64 = 5;
    let cluster = Kubernetes::start().with_controllers("");
    let probes = [
        format!("tcp = '127.0.0.1:{}'", cluster.port),
        format!("http = '{}/healthz'", cluster.url()),
        "mount = '/'".into(),
        "mount = '/run'".into(),
        "kernel_log = 'nvme.*timeout'".into(),
    ];
    let checks: String = probes
        .iter()
        .enumerate()
        .map(|(n, probe)| format!("[[checks]]\ncondition = 'C{n}'\n{probe}\n"))
        .collect();
    let mut agents = [("plain", ""), ("checking", &checks)]
        .map(|(name, config)| Agent::new(&cluster, name, config));
    let _logs = agents.each_mut().map(|agent| (agent.kernel_log(), _ = agent.start()));
    let kubelet = Kubelet::start(&cluster, "kubelet");
    sleep(seconds(60));

    let all = [("plain", &*agents[0]), ("checking", &*agents[1]), ("kubelet", &kubelet.process)];
    let sample = || {
        all.map(|(name, process)| {
            let requests = cluster.requests(name);
            let reads = requests
                .iter()
                .filter(|line| ["get", "list", "watch"].iter().any(|verb| line.starts_with(verb)))
                .count();
            [ms(process.cpu_time()), (requests.len() - reads) as f64, reads as f64]
        })
    };
    let before = sample();
    sleep(seconds(60 * MINUTES));
    let after = sample();
    let per_minute =
        |who: usize, what: usize| (after[who][what] - before[who][what]) / MINUTES as f64;
    for (who, with) in [(0, ""), (1, ", with five checks")] {
        let memory = |key| [who, 2].map(|who| megabytes(all[who].1, key));
        report.versus(&format!("Idle resident memory{with}"), "MB", memory("VmRSS"), 6.0);
        report.versus(&format!("Idle anonymous memory{with}"), "MB", memory("RssAnon"), 15.0);
        report.versus(
            &format!("Idle CPU a minute{with}"),
            "ms",
            [per_minute(who, 0), per_minute(2, 0)],
            30.0,
        );
    }
    report.versus("API writes a minute", "", [per_minute(0, 1), per_minute(2, 1)], 1.0);
    report.at_most("API reads a minute", "", per_minute(0, 2), Some(per_minute(2, 2)), 4.0);
}

/// From the start of `action` until a watch has brought a Node that `holds`.
fn until(api: &Api, name: &str, action: impl FnOnce(), holds: impl Fn(&Node) -> bool) -> f64 {
    let watch = api.watch_node(name);
    sleep(Duration::from_millis(200));
    let started = Instant::now();
    action();
    ms(watch.until(SOON, holds) - started)
}

fn has(node: &Node, key: &str, value: usize) -> bool {
    node.metadata.labels.get(key) == Some(&value.to_string())
}

pub fn repair(report: &mut Report) {
    let cluster = Kubernetes::start().with_controllers("");
    let config =
        "labels.a = 1\n[[checks]]\ncondition = 'Seen'\nkernel_log = 'boom'\ninterval = '100ms'";
    let admin = &cluster.admin;
    let mut agent = Agent::new(&cluster, "a", config);
    let mut log = agent.kernel_log();
    agent.start().wait_until_current();
    sleep(seconds(10));

    let remove = || admin.patch_node("a", json!({"metadata": {"labels": {"a": null}}}));
    report.at_most(
        "A removed label is back",
        "ms",
        median(21, |_| until(admin, "a", remove, |node| has(node, "a", 1))),
        None,
        25.0,
    );
    let deleted = median(11, |_| {
        let uid = admin.node("a").unwrap().metadata.uid;
        until(admin, "a", || admin.delete("/api/v1/nodes/a"), |node| node.metadata.uid != uid)
    });
    report.at_most("A deleted Node is back", "ms", deleted, None, 1000.0);
    let file = median(11, |n| {
        until(
            admin,
            "a",
            || agent.write("features.d/a", &format!("a.b/c={n}")),
            |node| has(node, "a.b/c", n),
        )
    });
    report.at_most("A label file's change is on the Node", "ms", file, None, 1000.0);
    let failure = median(11, |n| {
        admin.wait_for_condition("a", "Seen", Some(false));
        let fail =
            || std::io::Write::write_all(&mut log, format!("3,{n},0,-;boom\n").as_bytes()).unwrap();
        until(admin, "a", fail, |node| node.is_true("Seen") == Some(true))
    });
    report.at_most("A check's failure is on the Node", "ms", failure, None, 100.0);
    for count in [10, 2000] {
        let reload = median(7, |n| {
            agent.configure(&many_labels(count, count + n));
            until(
                admin,
                "a",
                || agent.signal(nix::sys::signal::SIGHUP),
                |node| has(node, "example.com/key-0", count + n),
            )
        });
        report.note(&format!("SIGHUP to {count} changed labels on the Node"), "ms", reload);
    }
}

pub fn checks(report: &mut Report) {
    let cluster = Kubernetes::start();
    let agents = [10, 100].map(|count| {
        let check = |n| format!("[[checks]]\ncondition = 'C{n}'\nmount = '/'\n");
        let config = many_labels(count * 10, 0) + &(0..count).map(check).collect::<String>();
        Agent::registered(&cluster, &format!("n{count}"), &config)
    });
    sleep(seconds(10));
    let before = agents.each_ref().map(|agent| agent.cpu_time());
    sleep(seconds(120));
    let [small, large] = [0, 1].map(|index| ms(agents[index].cpu_time() - before[index]) / 2.0);
    report.note("CPU a minute, 10 checks and 100 labels", "ms", small);
    report.at_most("CPU a minute, 100 checks and 1,000 labels", "ms", large, None, small * 10.0);
    report.note(
        "Resident memory, 100 checks and 1,000 labels",
        "MB",
        megabytes(&agents[1], "VmRSS"),
    );
}
