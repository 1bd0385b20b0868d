//! Compares hostlet's host metrics with the real node_exporter's.

use std::collections::BTreeMap;

const COLLECTORS: &str = "cpu meminfo loadavg stat vmstat pressure filesystem diskstats netdev \
                          sockstat filefd uname os time timex hwmon";

/// Runs node_exporter with hostlet's collectors. The exclusions are upstream's, which Debian
/// changes.
pub fn node_exporter_command(port: u16) -> String {
    let collectors: String =
        COLLECTORS.split(' ').map(|name| format!(" --collector.{name}")).collect();
    format!(
        "prometheus-node-exporter --web.listen-address=127.0.0.1:{port} \
         --web.disable-exporter-metrics --collector.disable-defaults{collectors} \
         --collector.netdev.device-exclude= \
         --collector.filesystem.mount-points-exclude='^/(dev|proc|run/credentials/.+|sys|var/lib/\
         docker/.+)($|/)'"
    )
}

/// With no child process, which would itself move the figures.
pub fn scrape_plain(port: u16) -> String {
    use std::io::Write;
    let mut stream = super::wait_for("node_exporter", super::SOON, || {
        std::net::TcpStream::connect(("127.0.0.1", port)).ok()
    });
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap().split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// Each sample's name and labels, with its value.
pub fn samples(text: &str) -> BTreeMap<String, f64> {
    let lines = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap());
    lines.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

/// Checks that hostlet has each of node_exporter's series and no other, and that each value has
/// been seen between node_exporter's just before and just after. Returns the series.
pub fn compare(theirs: impl Fn() -> String, ours: impl Fn() -> String) -> BTreeMap<String, f64> {
    let host = |text: String| {
        let mut series = samples(&text);
        // nohandler is not in /proc/net/dev.
        let apart =
            ["node_exporter_", "node_scrape_collector_duration", "node_network_receive_nohandler"];
        series.retain(|name, _| {
            name.starts_with("node_") && !apart.iter().any(|start| name.starts_with(start))
        });
        series
    };
    let mut agreed = BTreeMap::new();
    let mut report = String::new();
    // Other tests are busy meanwhile, so a gauge such as free memory may need several rounds.
    for _ in 0..40 {
        let before = host(theirs());
        let ours = host(ours());
        let after = host(theirs());
        report.clear();
        for name in before.keys().filter(|name| after.contains_key(*name)).chain(ours.keys()) {
            let values = [&before, &ours, &after].map(|series| series.get(name).copied());
            let between = |[a, ours, b]: [f64; 3]| {
                let slack = a.abs()
                    * if name.contains("_memory_") || name.contains("_filesystem_") {
                        1e-3
                    } else {
                        1e-9
                    };
                (a.min(b) - slack..=a.max(b) + slack).contains(&ours)
            };
            match values {
                [Some(a), Some(ours), Some(b)] if between([a, ours, b]) => {
                    agreed.extend([(name.clone(), ours)])
                }
                _ if agreed.contains_key(name) => {}
                _ => report += &format!("{name}: {values:?}\n"),
            }
        }
        if report.is_empty() {
            return agreed;
        }
        // A sample is shared for up to a second.
        std::thread::sleep(super::seconds(1));
    }
    panic!("node_exporter before, hostlet, node_exporter after:\n{report}");
}
