//! NodeSets on 100 and on 5,000 Nodes, and agentless hosts.

use std::{thread::sleep, time::Instant};

use hostlet::{
    cluster::{
        paths,
        watch::{WatchEvent, Watcher},
    },
    controller::context::CONCURRENCY,
    model::meta::Partial,
};
use hyper::Method;

use crate::{load::*, report::*, support::*};

fn all_ready(site: &Site) -> bool {
    let sets = site.admin.get(paths::NODE_SETS);
    sets["items"]
        .as_array()
        .unwrap()
        .iter()
        .all(|set| set["status"]["conditions"][0]["status"] == "True")
}

/// The time from a member's failure to its successor's label, and the controller's CPU for that.
fn failover(site: &Site) -> [f64; 2] {
    let before = site.controller().cpu_time();
    let time = median(21, |n| {
        let (member, other) = if n % 2 == 0 { ("y", "z") } else { ("z", "y") };
        site.set_ready(other, true);
        let watch = site.admin.watch_node(other);
        sleep(seconds(1) / 4);
        let started = Instant::now();
        site.set_ready(member, false);
        ms(watch.until(SOON, |node| node.metadata.labels.contains_key("egress")) - started)
    });
    let cpu = ms(site.controller().cpu_time() - before) / 21.0;
    site.set_ready("y", true);
    site.set_ready("z", false);
    site.wait_for_set("egress", "Applied", &["y"]);
    [time, cpu]
}

fn sets(report: &mut Report) {
    let site = Site::on(Kubernetes::start(), "");
    ["y", "z"].iter().for_each(|name| site.add_node(name));
    site.add_set("egress", spec_with_label(Some(1), "egress", ""));
    create_nodes(&site.admin.client, 0..100);
    site.wait_for_set("egress", "Applied", &["y"]);
    let [time, small_cpu] = failover(&site);
    report.at_most("NodeSet: a failed member is replaced, 100 Nodes", "ms", time, None, 100.0);

    create_nodes(&site.admin.client, 100..5000);
    // Half label a whole rack, and half choose three from all Nodes.
    let converge = timed(|| {
        for n in 1..100 {
            let mut spec = spec_with_label((n % 2 == 0).then_some(3), &format!("set-{n}"), "");
            spec["selector"] = if n % 2 == 0 {
                json!({})
            } else {
                json!({"matchLabels": {"rack": n.to_string()}})
            };
            site.add_set(&format!("set-{n}"), spec);
        }
        wait_for("every set", seconds(600), || all_ready(&site).then_some(()));
    });
    report.note("NodeSet: 100 sets are applied to 5,000 Nodes", "s", converge / 1000.0);
    sleep(seconds(10));
    let [time, cpu] = failover(&site);
    report.at_most("NodeSet: a failed member is replaced, 5,000 Nodes", "ms", time, None, 100.0);
    report.note("NodeSet: CPU for that, 100 Nodes and 1 set", "ms", small_cpu);
    report.note("NodeSet: CPU for that, 5,000 Nodes and 100 sets", "ms", cpu);

    sleep(seconds(5));
    let versions = || {
        let lists = [paths::NODES, paths::NODE_SETS].map(|path| {
            RUNTIME
                .block_on(hostlet::cluster::watch::list::<Partial>(&site.admin.client, path, ""))
                .unwrap()
                .0
        });
        lists
            .concat()
            .into_iter()
            .map(|object| object.metadata.resource_version)
            .collect::<Vec<_>>()
    };
    let before = versions();
    site.restart();
    wait_for("it to lead again", seconds(60), || {
        site.controller().log().contains("This controller leads").then_some(())
    });
    sleep(seconds(30));
    let writes = before.iter().zip(versions()).filter(|(old, new)| *old != new).count();
    report.at_most(
        "NodeSet: writes when nothing changes, over a restart",
        "",
        writes as f64,
        None,
        0.0,
    );
    report.at_most(
        "NodeSet: peak memory, 5,000 Nodes and 100 sets",
        "MB",
        megabytes(&site.controller(), "VmHWM"),
        None,
        100.0,
    );
}

/// The controller's CPU to apply one set to each of `count` Nodes.
fn cpu_for_sets(count: usize) -> f64 {
    let site = Site::on(Kubernetes::start(), "");
    create_nodes(&site.admin.client, 0..count);
    let before = site.controller().cpu_time();
    for n in 0..count {
        let mut spec = spec_with_label(None, &format!("set-{n}"), "");
        spec["selector"] = json!({"matchLabels": {"kubernetes.io/hostname": format!("n{n}")}});
        site.add_set(&format!("set-{n}"), spec);
    }
    wait_for("every set", seconds(600), || if all_ready(&site) { Some(()) } else { None });
    (site.controller().cpu_time() - before).as_secs_f64()
}

pub fn many_sets(report: &mut Report) {
    let few = cpu_for_sets(100);
    let many = cpu_for_sets(1000);
    report.note("NodeSet: CPU for 100 sets on as many Nodes", "s", few);
    report.at_most("NodeSet: CPU for ten times as many, as a multiple", "", many / few, None, 15.0);
}

fn hosts(report: &mut Report) {
    let site = Site::on(Kubernetes::start(), "--hosts");
    // The same watch sees both, so it costs both the same.
    let mut watcher =
        Watcher::<Partial>::new(site.admin.client.clone(), paths::NODES, String::new());
    RUNTIME.block_on(watcher.next()).unwrap();
    let mut thousand = |prefix: &str, start: &(dyn Fn() + Sync)| {
        timed(|| {
            std::thread::scope(|scope| {
                scope.spawn(start);
                let mut seen = std::collections::HashSet::new();
                while seen.len() < 1000 {
                    if let WatchEvent::Changed(node) = RUNTIME.block_on(watcher.next()).unwrap() {
                        seen.extend(
                            Some(node.metadata.name).filter(|name| name.starts_with(prefix)),
                        );
                    }
                }
            });
        })
    };
    let client = site.user("hostlet-controller", "none").client;
    let bare = |prefix: &'static str| {
        let create = move |n| {
            (
                Method::POST,
                paths::NODES.into(),
                json!({"metadata": {"name": format!("{prefix}-{n}")}}),
            )
        };
        write_many(&client, (1000, CONCURRENCY), create);
    };
    thousand("warm", &|| bare("warm"));
    let theirs = thousand("bare", &|| bare("bare"));
    let port = free_port();
    let _answering = answer_on(port);
    let host = |n| format!("[[hosts]]\nname = 'host-{n}'\naddress = '127.0.0.1'\ntcp = {port}\n");
    let config: String = (0..1000).map(host).collect();
    let ours = thousand("host", &|| site.controller().reconfigure(&config));
    report.at_most(
        "1,000 agentless hosts are registered; the peer is bare creates",
        "ms",
        ours,
        Some(theirs),
        theirs * 2.0,
    );
}

pub fn run(report: &mut Report) {
    sets(report);
    hosts(report);
}
