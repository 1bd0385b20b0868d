//! The endpoint's rate, the cost of a scrape, and memory under abuse.

use std::{fs, io::Write, net::TcpStream, process::Command, thread::sleep, time::Duration};

use crate::{report::*, support::*};

/// Answers a second, of which every one must be a success unless the token is `bad`.
fn rate(port: u16, path: &str, token: &str) -> f64 {
    let output = crate::support::run(&format!(
        "wrk -t1 -c8 -d4s -H 'Authorization: Bearer {token}' 'https://127.0.0.1:{port}{path}'"
    ));
    assert_eq!(output.contains("Non-2xx"), token == "bad", "{path}: {output}");
    output
        .split("Requests/sec:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

fn beside_kubelet(report: &mut Report, cluster: &Kubernetes, token: &str) {
    let agent = Agent::registered(cluster, "ours", "");
    let kubelet = Kubelet::start(cluster, "theirs");
    sleep(seconds(20));
    let port = agent.port();
    for (path, target) in [("/stats/summary", 10.0), ("/metrics/resource", 10.0), ("/healthz", 2.0)]
    {
        report.versus(
            &format!("`{path}`"),
            "/s",
            [port, kubelet.port].map(|port| rate(port, path, token)),
            target,
        );
    }
    for path in
        ["/metrics", "/metrics/cadvisor", "/metrics/probes", "/metrics/slis", "/pods", "/configz"]
    {
        report.note(&format!("`{path}`"), "/s", rate(port, path, token));
    }

    let [ours, theirs] =
        [(&*agent, port), (&kubelet.process, kubelet.port)].map(|(process, port)| {
            let tls = hostlet::pki::tls::client_with_verifier(None, |_| true).unwrap();
            let server =
                hostlet::cluster::Server::parse(&format!("127.0.0.1:{port}"), None).unwrap();
            let _idle: Vec<_> = (0..1000)
                .map(|_| RUNTIME.block_on(hostlet::cluster::Connection::open(&server, tls.clone())))
                .collect();
            let half_a_handshake = |_| {
                TcpStream::connect(("127.0.0.1", port))
                    .and_then(|mut stream| stream.write_all(&[22, 3, 1, 2, 0, 1]).map(|()| stream))
            };
            let _slow: Vec<_> = (0..1000).map(half_a_handshake).collect();
            rate(port, "/metrics", "bad");
            assert_eq!(cluster.with_token(token).fetch_from(port, "/metrics").code, 200);
            megabytes(process, "VmHWM")
        });
    report.at_most(
        "Peak memory with 2,000 idle or slow connections and bad tokens",
        "MB",
        ours,
        Some(theirs),
        25.0,
    );
}

/// `disguise` is run first, in namespaces that hostlet and node_exporter then share.
fn scrape(report: &mut Report, cluster: &Kubernetes, (name, what): (&str, &str), disguise: &str) {
    let mut agent = Agent::new(cluster, name, "");
    agent.disguise(disguise);
    agent.start().wait_until_current();
    agent.prefix.clear();
    let port = agent.port();
    let theirs = free_port();
    let mut command = Command::new("nsenter");
    command.args([
        "-m",
        "-t",
        &agent.pid().to_string(),
        "bash",
        "-c",
        &format!("exec {}", metrics::node_exporter_command(theirs)),
    ]);
    let exporter = Process::spawn(&mut command, &agent.file("exporter.log"));
    let connection =
        RUNTIME.block_on(cluster.admin.connect(Some(&format!("127.0.0.1:{port}")))).unwrap();
    let ours = || {
        let request = hyper::Request::get("/metrics").body(Default::default()).unwrap();
        RUNTIME.block_on(async {
            http_body_util::BodyExt::collect(connection.send(request).await.unwrap().into_body())
                .await
                .unwrap()
        })
    };
    let round = || {
        // Past the second for which a sample is shared.
        sleep(Duration::from_millis(1100));
        metrics::scrape_plain(theirs);
        timed(ours)
    };
    round();
    let before = [agent.cpu_time(), exporter.cpu_time()];
    let wall = median(15, |_| round());
    let cpu = [agent.cpu_time() - before[0], exporter.cpu_time() - before[1]]
        .map(|spent| ms(spent) / 15.0);
    report.versus(&format!("CPU of a fresh scrape{what}"), "ms", cpu, 3.0);
    report.note(&format!("Time of a fresh scrape{what}"), "ms", wall);
}

pub fn run(report: &mut Report) {
    let cluster = Kubernetes::start().with_controllers("");
    let token = cluster.reader_token("bench", "nodes/metrics,nodes/stats,nodes/proxy");
    beside_kubelet(report, &cluster, &token);
    scrape(report, &cluster, ("small", ""), "");

    let stat = cluster.file("stat");
    let real = fs::read_to_string("/proc/stat").unwrap();
    let cpus = (0..256).map(|n| format!("cpu{n} 4705{n} 356 584{n} 3699176 23060 0 277 0 0 0\n"));
    let rest = real.lines().filter(|line| !line.starts_with("cpu")).map(|line| format!("{line}\n"));
    fs::write(
        &stat,
        [real.lines().next().unwrap().to_owned() + "\n"]
            .into_iter()
            .chain(cpus)
            .chain(rest)
            .collect::<String>(),
    )
    .unwrap();
    let mounts = cluster.file("mounts").display().to_string();
    crate::support::run(&format!(
        "for n in $(seq 500); do echo link add a$n group 7 type veth peer name b$n; done | ip \
         -batch -
         for n in $(seq 1000); do mkdir -p {mounts}/$n; mount -t tmpfs tmpfs {mounts}/$n; done"
    ));
    scrape(
        report,
        &cluster,
        ("large", ", 256 CPUs, 1,000 mounts and NICs"),
        &format!("mount --bind {} /proc/stat", stat.display()),
    );
    crate::support::run(&format!("ip link delete group 7; umount --lazy {mounts}/*"));
}
