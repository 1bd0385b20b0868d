//! Checks and companion mode, under the shipped unit.

use crate::{
    cluster,
    machine::{Format, Machine},
    support::*,
};

#[test]
fn checks_see_the_host_and_not_the_agents_key() {
    let check = |name: &str, probe: &str| {
        format!("[[checks]]\ncondition = '{name}'\ninterval = '500ms'\n{probe}\n")
    };
    let config = [
        check("Unit", "unit = 'sleeper'"),
        check("Mount", "mount = '/srv'"),
        check("Ordinary", "command = ['cat', '/etc/hostlet/hostlet.toml']"),
        check("Key", "command = ['cat', '/etc/hostlet/secret']"),
        check("State", "command = ['cat', '/var/lib/hostlet/node.json']"),
    ];
    let admin = &cluster().admin;
    let machine = Machine::registered(cluster(), "sandboxed", &config.concat());
    let message = |kind, status| {
        admin
            .wait_for_condition("sandboxed", kind, Some(status))
            .condition(kind)
            .unwrap()
            .message
            .clone()
    };
    assert_has(message("Unit", true), "sleeper.service does not exist");
    // The container has no /dev/kmsg, and the agent has a /dev of its own: only the peephole sees
    // this.
    machine.run("test ! -e /dev/kmsg; mount -t tmpfs tmpfs /srv; mkfifo -m 644 /dev/kmsg");
    machine.run(
        "systemd-run --unit=sleeper -p Type=exec sh -c 'exec sleep 600 3<>/dev/kmsg'; systemctl \
         restart hostlet",
    );
    ["Unit", "Mount", "Ordinary", "ReadonlyFilesystem"]
        .into_iter()
        .for_each(|kind| drop(message(kind, false)));
    ["Key", "State"]
        .into_iter()
        .for_each(|kind| assert_has(message(kind, true), "Permission denied"));

    machine.run("echo '2,1,1,-;EXT4-fs (test1): Remounting filesystem read-only' >/dev/kmsg");
    message("ReadonlyFilesystem", true);
}

#[test]
fn a_companion_follows_the_kubelets_credential_as_it_rotates() {
    let _kubelet = Kubelet::start(cluster(), "beside");
    let machine = Machine::boot();
    machine.install(Format::Deb, 1);
    let rotate = |serial: u32| {
        machine.write(
            &format!("/var/lib/kubelet/pki/client-{serial}.pem"),
            &cluster().authority.issue_for_node("beside"),
        );
        machine.run(&format!(
            "cd /var/lib/kubelet/pki; chmod 600 client-*; ln -sf $PWD/client-{serial}.pem \
             kubelet-client-current.pem"
        ));
    };
    rotate(1);
    let pem = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    let written = write_kubeconfig(
        &machine.path("/etc/kubernetes"),
        &cluster().url(),
        &cluster().authority,
        "-----",
    );
    let kubeconfig = std::fs::read_to_string(written)
        .unwrap()
        .replace("secret", pem)
        .replace("ca.crt", "/etc/kubernetes/ca.crt");
    machine.write("/etc/kubernetes/kubelet.conf", &kubeconfig);
    machine.write("/etc/hostlet/hostlet.d/50.toml", "node.name = 'beside'\nlabels.rack = 12");
    machine.run("chmod 600 /etc/kubernetes/kubelet.conf");

    let steps = include_str!("../../config/companion.toml")
        .lines()
        .filter_map(|line| line.strip_prefix("#   sudo "));
    steps.for_each(|step| drop(machine.run(step)));
    cluster().admin.wait_for_label("beside", "rack", Some("12"));
    rotate(2);
    wait_until("the new key to be in use", || {
        machine.journal("-u hostlet").matches("Authenticating as").count() == 2
    });
    assert_eq!(machine.run("find /run/hostlet-kubelet -perm /007"), "");
}

#[test]
fn a_companion_borrows_the_three_files_of_a_k3s_kubelet() {
    const AGENT: &str = "/var/lib/rancher/k3s/agent";
    let _kubelet = Kubelet::start(cluster(), "k3s");
    let machine = Machine::boot();
    machine.install(Format::Deb, 1);
    let rotate = || {
        let pem = cluster().authority.issue_for_node("k3s");
        let (certificate, key) = pem.split_at(pem.find("-----BEGIN PRIVATE").unwrap());
        machine.write(&format!("{AGENT}/client-kubelet.crt"), certificate);
        machine.write(&format!("{AGENT}/client-kubelet.key"), key);
    };
    rotate();
    machine.write(&format!("{AGENT}/server-ca.crt"), &cluster().authority.certificate);
    let kubeconfig = json!({
    "clusters": [{"cluster": {"server": cluster().url(), "certificate-authority": format!("{AGENT}/server-ca.crt")}}],
    "users": [{"user": {"client-certificate": format!("{AGENT}/client-kubelet.crt"), "client-key": format!("{AGENT}/client-kubelet.key")}}],
    "contexts": [{"context": {}}],
    });
    machine.write(&format!("{AGENT}/kubelet.kubeconfig"), &kubeconfig.to_string());
    machine.write("/etc/hostlet/hostlet.d/50.toml", "node.name = 'k3s'\nlabels.rack = 12");
    machine.run(&format!("chmod -R go= {AGENT}"));

    let blocks = include_str!("../../docs/companion.md").split("```sh").skip(1);
    let steps: Vec<&str> = blocks.filter_map(|block| block.split("```").next()).take(2).collect();
    steps.iter().rev().for_each(|step| drop(machine.run(&step.replace("sudo ", ""))));
    cluster().admin.wait_for_label("k3s", "rack", Some("12"));
    rotate();
    wait_until("the new key to be in use", || {
        machine.journal("-u hostlet").matches("Authenticating as").count() == 2
    });
}

#[test]
fn the_manuals_examples_follow_a_real_postgres() {
    let blocks = include_str!("../../docs/checks.md").split("```toml").skip(1);
    let examples: String = blocks.filter_map(|block| block.split("```").next()).collect();
    let config = examples.replace("[[checks]]", "[[checks]]\ninterval = '500ms'");
    let machine = Machine::registered(cluster(), "postgres", &config);
    let expect = |failing: &[&str]| {
        let kinds = ["PostgresDown", "PostgresUnitDown", "DataDiskFull"];
        assert_eq!(examples.matches("[[checks]]").count(), kinds.len());
        cluster().admin.wait_for_node("postgres", &format!("to fail {failing:?}"), |node| {
            kinds.iter().all(|kind| node.is_true(kind) == Some(failing.contains(kind)))
        });
    };
    machine.run("systemctl start postgresql");
    expect(&[]);
    let log = machine.run("cat /var/log/postgresql/*.log");
    assert_has(&log, "ready to accept");
    // Any client is refused while the server starts, which may be logged after it is ready.
    assert!(
        !log.lines().any(|line| line.contains("FATAL") && !line.contains("starting up")),
        "{log}"
    );

    machine.run("pg_ctlcluster 15 main stop; systemctl is-active postgresql");
    expect(&["PostgresDown", "PostgresUnitDown"]);
    machine.run(
        "cd /var/lib; mount -t tmpfs -o size=1m full postgresql; fallocate -l 1m postgresql/a",
    );
    expect(&["PostgresDown", "PostgresUnitDown", "DataDiskFull"]);
}
