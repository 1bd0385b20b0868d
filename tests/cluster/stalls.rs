//! Whatever hangs, the heartbeat, `status` and SIGTERM still work.

use std::{fs::File, io::Write, path::Path, process::Command, sync::Mutex};

use crate::{cluster, support::*};

const CONFIG: &str = "node.resync = '5s'
endpoint = {certificate = '../serving.pem', client_ca = '../clients.crt'}
label_commands = [{command = ['../role'], interval = '3s'}]
checks = [{condition = 'Plain', command = ['true'], interval = '3s'}]";

/// An agent in a mount namespace of its own, which uses each kind of file.
fn start_agent(name: &str) -> (Agent, File) {
    let mut agent = Agent::new(cluster(), name, CONFIG);
    agent.script("role", "echo role=primary");
    agent.write("features.d/labels", "a.b/c");
    agent.write("serving.pem", &cluster().authority.issue_for_server(&[name]));
    agent.write("clients.crt", &cluster().authority.certificate);
    let mut kernel_log = agent.kernel_log();
    agent.disguise("");
    agent.start().wait_until_current();
    writeln!(kernel_log, "3,1,0,-;Buffer I/O error on dev test0").unwrap();
    wait_until("every state file", || {
        ["node", "successes", "kernel"]
            .iter()
            .all(|name| agent.file(&format!("state/{name}.json")).exists())
    });
    (agent, kernel_log)
}

/// Every use of `path` by `agent` hangs until the result is dropped, as on a dead network mount.
fn hang(agent: &Agent, path: &Path) -> File {
    let fuse_without_a_server = File::options().read(true).write(true).open("/dev/fuse").unwrap();
    let mode = if path.is_dir() { 40000 } else { 100_000 };
    try_run(
        Command::new("nsenter")
            .args(["--mount", "--target", &agent.pid().to_string()])
            .args(["mount", "-cin", "-t", "fuse", "-o"])
            .arg(format!("fd=0,rootmode={mode},user_id=0,group_id=0"))
            .arg("none")
            .arg(path.canonicalize().unwrap())
            .stdin(fuse_without_a_server.try_clone().unwrap()),
    )
    .ok();
    fuse_without_a_server
}

fn survives_a_hang_of(name: &str, path: &str) {
    let admin = &cluster().admin;
    let (mut agent, mut kernel_log) = start_agent(name);
    let port = agent.port();
    let hanging = hang(&agent, &agent.file(path));
    // A reload and a fault make the agent read and write all that it can.
    agent.reconfigure(&format!("{CONFIG}\nlabels.reloaded = true"));
    writeln!(kernel_log, "1,2,0,-;XFS (test0): Corruption detected.  Shutting down filesystem.")
        .unwrap();

    admin.wait_for_renewals(name, 2);
    assert_eq!(agent.status()["registered"], true, "{path}");
    assert_eq!(admin.fetch_from(port, "/healthz").code, 200, "{path}");
    admin.patch_node(name, json!({"metadata": {"labels": {"hostlet.dev/host": null}}}));
    admin.wait_for_label(name, "hostlet.dev/host", Some("true"));
    agent.stop();
    drop(hanging);
}

/// Runs the cases side by side, each with an agent of its own. A relative path is in its folder.
fn survives_each(group: &str, paths: &[&str]) {
    // More agents than one group's would starve the API server on a small machine.
    static ONE_GROUP: Mutex<()> = Mutex::new(());
    let _turn = hostlet::runtime::task::lock(&ONE_GROUP);
    std::thread::scope(|scope| {
        for (n, path) in paths.iter().enumerate() {
            let thread = std::thread::Builder::new().name((*path).into());
            let case = move || survives_a_hang_of(&format!("hung-{group}-{n}"), path);
            thread.spawn_scoped(scope, case).unwrap();
        }
    });
}

#[test]
fn a_file_of_the_host_hangs() {
    survives_each(
        "host",
        &[
            "/etc/os-release",
            "/etc/machine-id",
            "/etc/hosts",
            "/proc/meminfo",
            "/proc/loadavg",
            "/proc/sys/kernel",
            "/sys/devices",
            "/sys/class",
            "/sys/fs",
        ],
    );
}

#[test]
fn a_file_of_the_operator_hangs() {
    survives_each(
        "own",
        &[
            "hostlet.toml",
            "hostlet.d",
            "kubeconfig",
            "ca.crt",
            "secret",
            "features.d",
            "features.d/labels",
            "role",
        ],
    );
}

#[test]
fn the_state_folder_hangs() {
    survives_each(
        "state",
        &["state", "state/node.json", "state/successes.json", "state/kernel.json"],
    );
}

#[test]
fn a_file_of_the_endpoint_hangs() {
    survives_each("endpoint", &["serving.pem", "clients.crt"]);
}

#[test]
fn a_file_that_hangs_from_the_start_is_named_and_read_once_it_answers() {
    let admin = &cluster().admin;
    let mut agent = Agent::new(cluster(), "hung-start", "");
    nix::unistd::mkfifo(&agent.file("os-release"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    agent.disguise(&format!("mount --bind {} /etc/os-release", agent.file("os-release").display()));
    agent.start();
    let node = admin.wait_for_condition("hung-start", "HostletSynced", Some(false));
    assert_has(&node.condition("HostletSynced").unwrap().message, "/etc/os-release hangs");
    assert!(node.is_true("Ready") == Some(true) && node.status.capacity.contains_key("memory"));

    run(&format!("nsenter --mount --target {} umount --lazy /etc/os-release", agent.pid()));
    std::fs::write(agent.file("os-release"), "").unwrap();
    admin.wait_for_node("hung-start", "to name its OS", |node| {
        !node.status.node_info.os_image.is_empty()
    });
}

#[test]
fn nobody_reads_the_log() {
    let admin = &cluster().admin;
    let mut agent = Agent::new(cluster(), "unheard", "");
    nix::unistd::mkfifo(&agent.file("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut unread = File::options().read(true).write(true).open(agent.file("pipe")).unwrap();
    let capacity = nix::fcntl::fcntl(&unread, nix::fcntl::FcntlArg::F_GETPIPE_SZ).unwrap();
    unread.write_all(&vec![0; capacity.try_into().unwrap()]).unwrap();
    let redirect = format!("exec \"$@\" 2>{}", agent.file("pipe").display());
    agent.prefix = ["bash", "-c", &redirect, "-"].map(Into::into).into();
    agent.start();
    admin.wait_for_condition("unheard", "Ready", Some(true));

    let port = agent.port();
    let state = hostlet::runtime::state::StateDir::at(agent.file("state"));
    wait_until("lines to be dropped and counted", || {
        (0..50).for_each(|_| hostlet::agent::control::reload(&state).unwrap().unwrap());
        let metrics = admin.fetch_from(port, "/metrics").body;
        assert_has(&metrics, "\nhostlet_log_lines_dropped_total ");
        !metrics.contains("\nhostlet_log_lines_dropped_total 0\n")
    });
    admin.wait_for_renewals("unheard", 1);
    agent.stop();
}
