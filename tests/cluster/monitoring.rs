//! The endpoint beside Prometheus and node_exporter, and under abuse.

use std::{fs, io::Write, net::TcpStream, process::Command};

use hostlet::host::{host_fs::HostFs, metrics::Collector};

use crate::{cluster, support::*};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn node_exporter(flags: &str) -> (Process, u16) {
    let port = free_port();
    let script = format!("exec {} {flags}", metrics::node_exporter_command(port));
    (
        Process::spawn(
            Command::new("bash").args(["-c", &script]),
            &cluster().file(&format!("exporter-{port}")),
        ),
        port,
    )
}

#[test]
fn host_metrics_are_node_exporters_and_pass_promtool_as_well() {
    let agent = Agent::registered(cluster(), "compared", "endpoint.listen = '0.0.0.0:0'");
    let (_exporter, port) = node_exporter("");
    let endpoint = agent.port();
    let ours = || cluster().admin.fetch_from(endpoint, "/metrics").body;
    assert!(metrics::compare(|| metrics::scrape_plain(port), ours).len() > 250);

    let complaints = |text: String| {
        agent.write("metrics.txt", &text);
        let output = try_run(
            Command::new("promtool")
                .args(["check", "metrics"])
                .stdin(fs::File::open(agent.file("metrics.txt")).unwrap()),
        );
        assert_ne!(output.code, Some(1), "{}", output.stderr);
        output.stderr
    };
    // Names such as node_memory_MemTotal_bytes are not snake case, and dashboards need them.
    let theirs = complaints(metrics::scrape_plain(port));
    complaints(ours()).lines().for_each(|line| assert_has(&theirs, line));
    for path in ["/metrics/resource", "/metrics/cadvisor"] {
        assert_eq!(complaints(cluster().admin.fetch_from(agent.port(), path).body), "");
    }
}

#[test]
fn sensors_are_named_as_node_exporter_names_them() {
    let root = tempfile::tempdir().unwrap();
    run(&format!(
        "cd {}; mkdir -p sys/class/hwmon/hwmon{{0,1}} sys/devices/platform/nct6775.656; cd \
         sys/class/hwmon
         ln -s ../../../devices/platform/nct6775.656 hwmon0/device; echo nct6779 >hwmon0/name; \
         echo acpitz >hwmon1/name
         echo 27800 >hwmon1/temp1_input; echo 'Package id 0' >hwmon0/temp1_label
         for file in temp1_{{input,max,crit_alarm,type}} in0_{{input,min,alarm,beep}} \
         fan2_{{input,min,pulses}} pwm1 pwm1_enable curr1_input \
         power1_{{average,average_interval}} energy1_input humidity1_input intrusion0_alarm
         do echo $RANDOM >hwmon0/$file; done",
        root.path().display()
    ));
    let (_exporter, port) = node_exporter(&format!("--path.sysfs={}/sys", root.path().display()));
    let sensors = |text: String| {
        text.lines().filter(|line| line.starts_with("node_hwmon")).collect::<Vec<_>>().join("\n")
    };
    let ours = || sensors(Collector::new(HostFs::at(root.path())).collect());
    assert!(metrics::compare(|| sensors(metrics::scrape_plain(port)), ours).len() > 20);
}

#[test]
fn prometheus_discovers_the_node_and_scrapes_it_verified_under_the_shipped_rights() {
    let mut agent = Agent::new(cluster(), "scraped", "endpoint.request_certificate = true");
    cluster().kubectl(
        agent.start().wait_for_problem("CertificatePending").split("kubectl ").last().unwrap(),
    );
    cluster().kubectl(&format!("apply -f {ROOT}/packaging/monitoring/rbac.yaml"));
    cluster().kubectl("create serviceaccount prometheus");
    cluster().kubectl(
        "create clusterrolebinding prometheus --clusterrole=hostlet-metrics-reader \
         --serviceaccount=default:prometheus",
    );
    let token = cluster().kubectl("create token prometheus");
    let prometheus = Prometheus::start(cluster(), &cluster().kubeconfig(&token), |job| {
        job.replace("credentials_file: token", &format!("credentials: {}", token.trim()))
            .replace("hostlet.dev/host=true", "hostlet.dev/hostname=scraped")
    });
    assert!(
        prometheus.wait_for("node_memory_MemTotal_bytes{node='scraped'} and on (node) up == 1")
            > 0.0
    );
    assert_eq!(
        cluster().with_token(&token).fetch_from(agent.port(), "/logs/?query=hostlet").code,
        403
    );
    run(&format!("promtool test rules {ROOT}/tests/cluster/alerts.yaml"));
}

#[test]
fn a_flood_keeps_out_neither_the_heartbeat_nor_a_scrape_and_spares_the_api_server() {
    let agent = Agent::registered(cluster(), "flooded", "");
    let port = agent.port();
    let reader = cluster().with_token(&cluster().reader_token("flood-reader", "nodes/metrics"));
    let half_a_handshake = |_| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let _ = stream.write_all(&[22, 3, 1, 2, 0, 1]);
        stream
    };
    let _idle: Vec<_> = (0..2000).map(half_a_handshake).collect();
    assert!(agent.descriptors() < 300);

    let started = std::time::Instant::now();
    let flooding = std::sync::atomic::AtomicBool::new(true);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while flooding.load(std::sync::atomic::Ordering::Relaxed)
                    && started.elapsed() < SOON
                {
                    assert_eq!(
                        cluster()
                            .with_token(&format!("bad-{}", serial()))
                            .fetch_from(port, "/metrics")
                            .code,
                        401
                    );
                }
            });
        }
        assert_eq!(reader.fetch_from(port, "/metrics").code, 200);
        cluster().admin.wait_for_renewals("flooded", 1);
        flooding.store(false, std::sync::atomic::Ordering::Relaxed);
    });
    let reviews = cluster()
        .requests("flooded")
        .iter()
        .filter(|request| *request == "create tokenreviews")
        .count();
    assert!(reviews as f64 <= 3.0 + 10.0 * started.elapsed().as_secs_f64(), "{reviews}");
}
