//! `hostlet run --embedded`, the README's first command.

use std::{fs, net::TcpListener, path::Path, process::Command};

use nix::sys::signal::Signal;

use crate::support::*;

/// The process, its Node's name, and a client made from the line that it prints.
fn start(home: &Path) -> (Process, String, Api) {
    let mut command = Command::new(binary());
    command.args(["run", "--embedded"]).env("XDG_STATE_HOME", home);
    let process = Process::spawn(&mut command, &home.join("log"));
    let word = |line: String, index| line.split_whitespace().nth(index).unwrap().to_owned();
    let name = word(process.wait_for_log(" is Ready"), 1);
    let admin = Api::of(Path::new(&word(process.wait_for_log("See it:"), 4)));
    (process, name, admin)
}

#[test]
fn it_shows_the_node_follows_the_file_and_finds_the_node_again() {
    let home = tempfile::tempdir().unwrap();
    let (mut process, name, admin) = start(home.path());
    let file = process.wait_for_log("Add a label:").rsplit(' ').next().unwrap().to_owned();
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("# \"example", "\"example"))
        .unwrap();
    let node = admin.wait_for_label(&name, "example.com/rack", Some("r12"));
    assert_eq!(admin.fetch(&format!("/api/v1/nodes/{name}/proxy/healthz")).body, "ok");

    let own: Vec<_> = fs::read_dir(format!("/proc/{}/fd", process.pid()))
        .unwrap()
        .flat_map(|fd| fs::read_link(fd.unwrap().path()))
        .collect();
    let tables = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default())
        .concat();
    let sockets: Vec<_> = hostlet::host::host_fs::rows(&tables)
        .filter(|row| own.contains(&format!("socket:[{}]", row[9]).into()))
        .collect();
    assert!(
        sockets.len() >= 2 && sockets.iter().all(|row| row[1].starts_with("0100007F:")),
        "{sockets:?}"
    );

    let state = home.path().join("hostlet");
    try_run(Command::new(binary()).arg("doctor").arg("--state-dir").arg(state)).ok();
    process.signal(Signal::SIGINT);
    assert_eq!(process.exit(), Some(0));
    let _taken = TcpListener::bind(admin.client.credential().server.host_and_port()).unwrap();
    let (_process, _, admin) = start(home.path());
    assert_eq!(admin.node(&name).unwrap().metadata.uid, node.metadata.uid);
}
