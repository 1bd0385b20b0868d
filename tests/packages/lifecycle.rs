//! A package from install to purge, as an operator goes through it.

use crate::{
    cluster,
    machine::{Format, Machine},
    support::*,
};

const DROP_IN: &str = "/etc/hostlet/hostlet.d/50-test.toml";

#[test]
fn deb() {
    // This one has the default port.
    lifecycle(Format::Deb, "from-deb", "");
}

#[test]
fn rpm() {
    lifecycle(Format::Rpm, "from-rpm", "endpoint.listen = 0");
}

fn lifecycle(format: Format, name: &str, port: &str) {
    let machine = &Machine::boot();
    machine.install(format, 1);
    waits_for_a_cluster(machine);
    machine.write("/etc/hostlet/hostlet.d/10-port.toml", port);
    registers(machine, name);
    reloads(machine, name);

    let admin = &cluster().admin;
    let before = cluster().admin.node(name).unwrap();
    let watch = admin.watch_node(name);
    comes_back(machine);
    upgrades(machine, format);
    stays_down_on_a_bad_file(machine);
    is_removed(machine, format);
    assert_eq!(admin.node(name).unwrap().is_true("HostletRunning"), Some(false));
    for version in watch.so_far() {
        assert_eq!(
            (&version.metadata.uid, version.is_true("Ready")),
            (&before.metadata.uid, Some(true))
        );
        assert!(
            before
                .metadata
                .labels
                .iter()
                .all(|(key, value)| version.metadata.labels.get(key) == Some(value))
        );
    }
}

fn waits_for_a_cluster(machine: &Machine) {
    assert_has(machine.wait_for_status_line("No cluster is configured"), "cluster.kubeconfig");
    assert_eq!(
        ["ActiveState", "UnitFileState", "NRestarts"].map(|p| machine.property(p)),
        ["active", "enabled", "0"]
    );
    assert!(!machine.run("ss -lntup").contains("hostlet"));
}

fn registers(machine: &Machine, name: &str) {
    machine.point_at(cluster(), name);
    machine.run("systemctl restart hostlet");
    let complaint = machine.wait_for_status_line("Permission denied");
    machine.run(&complaint.split_once("run: ").unwrap().1.replace("sudo ", ""));
    machine.run("hostlet status --wait 40s");
    machine.wait_for_status_line(&format!("Registered as Node {name}"));
    assert_eq!(cluster().kubectl(&format!("get --raw /api/v1/nodes/{name}/proxy/healthz")), "ok");

    assert_has(
        machine.journal(&format!("NODE={name} PRIORITY=6")),
        &format!("Registered as Node {name}."),
    );
    let warnings = machine.journal("-u hostlet -p warning");
    assert!(
        warnings
            .lines()
            .all(|line| line.starts_with("No cluster") || line.starts_with("Cannot read")),
        "{warnings}"
    );
}

fn reloads(machine: &Machine, name: &str) {
    let pid = machine.property("MainPID");
    machine.write(DROP_IN, "labels.rack = ");
    assert_ne!(machine.try_run("systemctl reload hostlet").code, Some(0));
    machine.wait_for_status_line("50-test.toml:1");
    assert_has(machine.journal("-u hostlet -p warning REASON=BadConfiguration"), "50-test.toml:1");

    machine.write(DROP_IN, "labels.rack = 12");
    machine.run("systemctl reload hostlet");
    cluster().admin.wait_for_label(name, "rack", Some("12"));
    assert_eq!(machine.property("MainPID"), pid);
}

/// Calls `action` with the main process, and waits for a new process to be registered.
fn restarted_by(machine: &Machine, action: impl FnOnce(&str)) {
    let pid = machine.property("MainPID");
    action(&pid);
    wait_until("a new process", || {
        ![pid.as_str(), "0"].contains(&machine.property("MainPID").as_str())
    });
    machine.run("hostlet status --wait 40s");
}

fn comes_back(machine: &Machine) {
    machine.write("/run/systemd/system/hostlet.service.d/quick.conf", "[Service]\nWatchdogSec=4s");
    machine.run("systemctl daemon-reload");
    restarted_by(machine, |pid| drop(machine.run(&format!("kill -KILL {pid}"))));

    let fed = || machine.property("WatchdogTimestampMonotonic");
    for _ in 0..3 {
        let last = fed();
        wait_until("the watchdog to be fed", || fed() != last);
    }
    assert_eq!(machine.property("NRestarts"), "1");
    restarted_by(machine, |pid| drop(machine.run(&format!("kill -STOP {pid}"))));
    assert_has(machine.journal("-u hostlet"), "Watchdog timeout");
}

fn upgrades(machine: &Machine, format: Format) {
    let files = || machine.run("find /etc/hostlet /var/lib/hostlet -type f | sort | xargs md5sum");
    let before = files();
    restarted_by(machine, |_| machine.install(format, 2));
    assert_eq!(files(), before);
}

fn stays_down_on_a_bad_file(machine: &Machine) {
    machine.write(DROP_IN, "[lables]");
    assert_ne!(machine.try_run("systemctl restart hostlet").code, Some(0));
    assert_eq!(["SubState", "ExecMainStatus"].map(|p| machine.property(p)), ["failed", "78"]);
    assert_has(machine.journal("-u hostlet -p err"), "Did you mean labels?");
    machine.write(DROP_IN, "labels.rack = 12");
    machine.run("systemctl start hostlet; hostlet status --wait 40s");
}

fn is_removed(machine: &Machine, format: Format) {
    machine.write("/var/lib/hostlet/registry/data", "a fleet");
    machine.write("/var/lib/hostlet-registry/registry/data", "a fleet");
    let (remove, purge) = match format {
        Format::Deb => ("apt-get remove -y hostlet", "apt-get purge -y hostlet"),
        // rpm has no purge, so the manual gives a command.
        Format::Rpm => {
            let manual = include_str!("../../docs/install.md");
            (
                "rpm -e hostlet",
                manual.lines().find_map(|line| line.strip_prefix("sudo find")).unwrap(),
            )
        }
    };
    machine.run(remove);
    machine.run(
        "test -z \"$(pgrep -x hostlet)\"; test -e /var/lib/hostlet/node.json; test -e \
         /etc/hostlet/secret",
    );
    machine.run(&if format == Format::Rpm { format!("find {purge}") } else { purge.into() });
    let left = machine
        .run("find /var/lib/hostlet* /etc/systemd/system -path '*hostlet*' ! -type d | sort");
    assert_eq!(left, "/var/lib/hostlet-registry/registry/data\n/var/lib/hostlet/registry/data");
}
