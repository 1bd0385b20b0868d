//! Joining, metrics and the journal, under the shipped unit.

use http_body_util::BodyExt;
use hyper::{Request, body::Bytes};

use crate::{
    cluster,
    machine::{Format, Machine},
    support::*,
};

#[test]
fn root_joins_and_the_service_can_read_what_it_stored() {
    let machine = Machine::boot();
    machine.install(Format::Deb, 1);
    machine
        .write("/etc/hostlet/hostlet.d/name.toml", "node.name = 'packaged'\nendpoint.listen = 0");
    machine.run("systemctl restart hostlet");
    assert_has(
        machine.run(&format!("hostlet {}", cluster().join_command())),
        "Registered as Node packaged",
    );
    assert_eq!(
        machine.run("hostlet doctor >&2; stat -c '%U %a' /var/lib/hostlet/kubeconfig"),
        "hostlet 600"
    );
    machine.run("hostlet leave");
    machine.wait_for_status_line("has left");
}

#[test]
fn metrics_under_the_unit_are_node_exporters_outside_it() {
    let machine = Machine::registered(cluster(), "exported", "endpoint.listen = '0.0.0.0:0'");
    let port = free_port();
    std::fs::copy(
        "/usr/bin/prometheus-node-exporter",
        machine.path("/usr/bin/prometheus-node-exporter"),
    )
    .unwrap();
    // Of mounts that are stacked, as these are, node_exporter describes the hidden one.
    machine.run(
        "while umount --lazy /run/host/incoming /run/host/os-release || umount --lazy /run/host; \
         do :; done",
    );
    machine.run("mkdir /srv/{rw,ro}; mount -t tmpfs rw /srv/rw; mount -t tmpfs -o ro ro /srv/ro");
    machine.write("/root/exporter", &format!("exec {}", metrics::node_exporter_command(port)));
    machine.run("systemd-run --uid=nobody bash -c \"$(sed 's/\\$/$$/' /root/exporter)\"");
    let ours = machine.port();
    let series = metrics::compare(
        || metrics::scrape_plain(port),
        || cluster().admin.fetch_from(ours, "/metrics").body,
    );
    let read_only = |name| {
        series[&format!(
            "node_filesystem_readonly{{device=\"{name}\",fstype=\"tmpfs\",mountpoint=\"/srv/\
             {name}\"}}"
        )]
    };
    assert_eq!(
        [
            read_only("rw"),
            read_only("ro"),
            series["node_scrape_collector_success{collector=\"timex\"}"]
        ],
        [0.0, 1.0, 1.0]
    );
}

#[test]
fn the_journal_of_allowed_units_is_served() {
    let machine =
        Machine::registered(cluster(), "journal", "logs.units = ['db', 'quiet', 'kernel']");
    machine.run(
        "mkfifo /run/db.in; for unit in mydb db; do systemd-run --unit=$unit bash -c \"seq -f \
         '$unit line %g' 20; echo '<3>$unit broke'; exec cat <>/run/$unit.in\"; done",
    );
    let path = |query: &str| format!("/api/v1/nodes/journal/proxy/logs/?query={query}");
    let fetch = |query: &str| cluster().admin.fetch(&path(query));
    let lines = |query: &str| {
        fetch(query)
            .body
            .lines()
            .map(|line| line.split_once("]: ").unwrap().1.to_owned())
            .collect::<Vec<_>>()
    };
    wait_until("the journal", || fetch("db").body.contains("db broke"));
    assert_eq!(lines("db.service&tailLines=2"), ["db line 20", "db broke"]);
    assert_eq!(
        lines("db&pattern=line+1&tailLines=2&sinceTime=1h&boot=0"),
        ["db line 18", "db line 19"]
    );
    assert_eq!(lines("db&tailLines=2&sinceTime=1h"), ["db line 20", "db broke"]);
    assert_eq!(lines("db&tailLines=0&sinceTime=1h"), [""; 0]);
    assert_eq!(lines("db&tailLines=50&pattern=line+2"), ["db line 2", "db line 20"]);
    assert_eq!(fetch("db&tailLines=1&pattern=(").code, 400);
    assert_eq!(lines("db&priority=err"), ["db broke"]);
    assert_eq!(lines("db&untilTime=2001-01-01T00:00:00Z"), [""; 0]);
    assert_eq!(lines("db&pattern=%24(reboot)"), [""; 0]);
    assert!(!fetch("db").body.contains("mydb"));
    let codes =
        ["mydb", "quiet", "db&pattern=(", "db&boot=-5", "/etc/passwd", "kernel&tailLines=1"]
            .map(|query| fetch(query).code);
    assert_eq!(codes, [403, 404, 400, 404, 406, 200]);

    let follow = || {
        RUNTIME.block_on(async {
            let connection = cluster().admin.connect(None).await.unwrap();
            let request = Request::get(path("db&follow&tailLines=1&sinceTime=1h"))
                .body(Bytes::new())
                .unwrap();
            (connection.send(request).await.unwrap(), connection)
        })
    };
    let mut followers = [(); 4].map(|()| follow());
    assert_eq!(follow().0.status(), 429);
    machine.run("echo news >/run/db.in");
    let mut next = || {
        RUNTIME
            .block_on(async { tokio::time::timeout(SOON, followers[0].0.frame()).await })
            .unwrap()
            .unwrap()
            .unwrap()
            .into_data()
            .unwrap()
    };
    while !String::from_utf8_lossy(&next()).contains("news") {}
    let before_later = jiff::Timestamp::now();
    machine.run("echo later >/run/db.in");
    while !String::from_utf8_lossy(&next()).contains("later") {}
    drop(followers);
    wait_until("journalctl to go with its callers", || {
        machine.try_run("pgrep -x journalctl").code == Some(1)
    });
    assert_eq!(lines(&format!("db&tailLines=2&untilTime={before_later}")), ["db broke", "news"]);
}
