//! Checks, and the kernel's log.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
};

use crate::{cluster, support::*};

fn check(condition: &str, probe: &str) -> String {
    format!("[[checks]]\ncondition = '{condition}'\ninterval = '100ms'\n{probe}\n")
}

#[track_caller]
fn message(name: &str, kind: &str, status: Option<bool>) -> String {
    cluster().admin.wait_for_condition(name, kind, status).condition(kind).unwrap().message.clone()
}

#[test]
fn a_condition_fails_survives_a_restart_heals_and_goes_with_its_check() {
    let admin = &cluster().admin;
    let mut agent =
        Agent::new(cluster(), "checked", &check("Down", "command = ['../probe']\nfailures = 3"));
    agent.script("probe", "echo run >>runs; date +'down at %N'; exit 2");
    agent.start();
    assert_has(message("checked", "Down", Some(true)), "down at");
    admin.wait_for_event("checked", "CheckFailed");
    assert_has(agent.run("status --wait 40s").ok(), "Down: FAILING: down at");
    assert_has(
        admin.fetch_from(agent.port(), "/metrics").body,
        "hostlet_check_failing{condition=\"Down\"} 1",
    );
    let theirs = hostlet::model::node::Condition::new("Theirs", true, "Other", "");
    admin.edit_node("checked", "/status", |node| node.status.conditions.push(theirs.clone()));

    let before = admin.node("checked").unwrap();
    let watch = admin.watch_node("checked");
    let runs = |agent: &Agent| fs::read_to_string(agent.file("runs")).unwrap().lines().count();
    let so_far = runs(agent.start());
    wait_until("many more runs", || runs(&agent) > so_far + 20);
    let versions = watch.so_far();
    let since = |node: &Node| node.condition("Down").map(|c| (c.is_true(), c.last_transition_time));
    assert!(
        versions.len() < 8 && versions.iter().all(|node| since(node) == since(&before)),
        "{}",
        versions.len()
    );

    agent.script("probe", "true");
    admin.wait_for_condition("checked", "Down", Some(false));
    agent.reconfigure("");
    let node = admin
        .wait_for_node("checked", "to lose the condition", |node| node.condition("Down").is_none());
    assert_eq!([node.is_true("Ready"), node.is_true("Theirs")], [Some(true); 2]);
    assert_eq!(admin.events("checked", "CheckFailed").len(), 1);
}

#[test]
fn ports_urls_mounts_and_exit_codes_are_judged() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let closed = free_port();
    let open = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 1024];
            let _ = stream.read(&mut request);
            let status = if request.starts_with(b"GET /up ") { 204 } else { 503 };
            let _ = write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n");
        }
    });
    let cases = [
        (format!("tcp = {}", open.port()), Some(false), ""),
        (format!("tcp = '127.0.0.1:{closed}'"), Some(true), "refused"),
        (format!("http = 'http://{open}/up'"), Some(false), ""),
        (format!("http = 'http://{open}/down'"), Some(true), "503"),
        (format!("http = '{}/healthz'", cluster().url()), Some(false), ""),
        ("mount = '/proc'\nwritable = false".into(), Some(false), ""),
        ("mount = '/proc/1'".into(), Some(true), "is not mounted"),
        ("mount = '/'\nwritable = false\nmin_free = '1Ei'".into(), Some(true), "bytes free"),
        ("path = '/proc/1'\nwritable = false".into(), Some(false), ""),
        ("path = '/no/such/folder'\nwritable = false".into(), Some(true), "does not exist"),
        ("command = ['sh', '-c', 'exit 2']".into(), Some(true), "exited with 2"),
        ("command = ['sh', '-c', 'exit 2']\nexit_codes = 'npd'".into(), None, "exited with 2"),
        ("command = ['false']\nexit_codes = 'npd'".into(), Some(true), "exited with 1"),
        ("command = ['/no/such/program']".into(), None, "cannot run /no/such/program"),
        ("kernel_log = 'x'".into(), None, "cannot be read"),
    ];
    let config: String =
        cases.iter().enumerate().map(|(n, case)| check(&format!("C{n}"), &case.0)).collect();
    let _agent = Agent::registered(cluster(), "probed", &config.replace("100ms", "2s"));
    for (n, (_, status, text)) in cases.iter().enumerate() {
        assert_has(message("probed", &format!("C{n}"), *status), text);
    }
}

#[test]
fn bad_scripts_are_cut_off_and_leave_nothing_behind() {
    let scripts = [
        ("Hangs", "sleep 600 & echo $! >>children; wait"),
        ("Forks", "sleep 600 & echo $! >>children"),
        ("Escapes", "setsid sleep 2 &"),
        ("Prints", "yes é"),
        ("Healthy", "echo run >>runs"),
    ];
    let config: String = scripts
        .iter()
        .map(|(name, _)| {
            let timeout = if *name == "Hangs" { 2 } else { 30 };
            check(name, &format!("command = ['../{name}']\ntimeout = '{timeout}s'"))
        })
        .collect();
    let mut agent = Agent::new(cluster(), "unruly", &config);
    scripts.iter().for_each(|(name, script)| agent.script(name, script));
    agent.start();
    assert_has(message("unruly", "Hangs", Some(true)), "did not end in 2s");
    ["Forks", "Escapes"].iter().for_each(|kind| drop(message("unruly", kind, Some(false))));
    let printed = message("unruly", "Prints", Some(true));
    assert!(printed.len() <= 256 && printed.starts_with("é é") && !printed.contains('\u{fffd}'));

    let lines = |file| fs::read_to_string(agent.file(file)).unwrap();
    wait_until("100 rounds", || lines("runs").lines().count() > 100);
    assert!(agent.descriptors() < 50);
    agent.reconfigure("");
    let state = |pid: &str| fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    wait_until("every child to end", || {
        lines("children").lines().all(|pid| !state(pid).contains("(sleep) S"))
    });
    let tasks = || fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap().flatten();
    wait_until("no zombie", || {
        tasks().all(|task| fs::read(task.path().join("children")).unwrap_or_default().is_empty())
    });
}

#[test]
fn the_kernels_log_survives_a_flood_and_a_restart_repeats_no_event() {
    let admin = &cluster().admin;
    let mut agent = Agent::new(
        cluster(),
        "kernel",
        &check("Nvme", "kernel_log = 'nvme\\d+: .*timeout'\nfailures = 2").replace("100ms", "3s"),
    );
    let mut log = agent.kernel_log();
    agent.start();
    admin.wait_for_condition("kernel", "XfsShutdown", Some(false));
    let kills: String = (1..=100_000)
        .map(|n| format!("3,{n},9,-;Out of memory: Killed process {n} (db) total-vm:1kB\n"))
        .collect();
    let history = kills
        + "1,100500,0,-;XFS (test0): Corruption detected.  Shutting down filesystem.\n \
           SUBSYSTEM=block\n";
    log.write_all(history.as_bytes()).unwrap();
    assert_has(message("kernel", "XfsShutdown", Some(true)), "XFS (test0)");
    let counted = || {
        admin
            .events("kernel", "OOMKilling")
            .iter()
            .map(|event| event["count"].as_u64().unwrap())
            .sum::<u64>()
    };
    wait_until("every kill to be counted", || counted() == 100_000);
    assert!(admin.events("kernel", "OOMKilling").len() < 8);
    wait_until("the fault to be stored", || {
        fs::read_to_string(agent.file("state/kernel.json")).unwrap().contains("test0")
    });

    let watch = admin.watch_node("kernel");
    agent.start();
    log.write_all(
        (history
            + "4,100501,NOW,-;nvme0: I/O 1 timeout\n4,100502,NOW,-;nvme0: I/O 2 \
               timeout\n3,100503,NOW,-;Buffer I/O error on dev sda\n")
            .replace("NOW", &u64::MAX.to_string())
            .as_bytes(),
    )
    .unwrap();
    assert_has(message("kernel", "Nvme", Some(true)), "nvme0");
    admin.wait_for_event("kernel", "IOError");
    admin.wait_for_condition("kernel", "Nvme", Some(false));
    assert!(
        counted() == 100_000
            && watch.so_far().iter().all(|node| node.is_true("XfsShutdown") == Some(true))
    );

    log.write_all(b"6,100504,9,-;XFS (test0): Ending clean mount\n").unwrap();
    admin.wait_for_condition("kernel", "XfsShutdown", Some(false));
    agent.reconfigure("kernel.watch = false");
    admin.wait_for_node("kernel", "to lose the conditions", |node| {
        node.condition("XfsShutdown").is_none()
    });
}

#[test]
fn a_log_that_appears_late_is_followed_and_a_later_formats_file_is_kept() {
    let later = r#"{"version":2}"#;
    let mut agent = Agent::new(cluster(), "late-log", &check("Pattern", "kernel_log = 'x{9}'"));
    agent.write("state/kernel.json", later);
    agent.start();
    assert_has(message("late-log", "Pattern", None), "cannot be read");
    let mut log = agent.kernel_log();
    writeln!(log, "3,1,{},-;Buffer I/O error on dev sda", u64::MAX).unwrap();
    cluster().admin.wait_for_event("late-log", "IOError");
    cluster().admin.wait_for_condition("late-log", "Pattern", Some(false));
    assert_has(agent.wait_for_problem("LaterFormat"), "kernel.json has format 2");
    assert_eq!(fs::read_to_string(agent.file("state/kernel.json")).unwrap(), later);
}
