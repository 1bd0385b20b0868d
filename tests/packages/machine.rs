//! A booted container with real systemd, in which the packages are installed.

use std::{fs, path::PathBuf, process::Command};

use nix::sys::signal::Signal;

use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Deb,
    Rpm,
}

impl Format {
    /// The package that tests/bin/suite built. Revision 2 is the upgrade.
    pub fn package(self, revision: u32) -> PathBuf {
        let version = env!("CARGO_PKG_VERSION");
        PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("../packages").join(match self {
            Self::Deb => format!("hostlet_{version}-{revision}_amd64.deb"),
            Self::Rpm => format!("hostlet-{version}-{revision}.x86_64.rpm"),
        })
    }
}

pub struct Machine {
    nspawn: Process,
    /// Its PID 1.
    leader: String,
    cgroup: String,
    _folder: tempfile::TempDir,
}

impl Machine {
    pub fn boot() -> Self {
        test_ip();
        let folder = tempfile::tempdir().unwrap();
        let cgroup = run("mktemp -d $(findmnt -nft cgroup2 -o TARGET)/hostlet-test.XXXXXX")
            .trim()
            .to_owned();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bin/container"));
        // Without this nspawn itself would refuse these calls, as a real machine does not.
        command.args([
            "boot",
            &cgroup,
            "--system-call-filter=adjtimex clock_adjtime landlock_create_ruleset \
             landlock_add_rule landlock_restrict_self",
        ]);
        let nspawn = Process::spawn(&mut command, &folder.path().join("log"));
        let leader = wait_for("systemd", SOON, || {
            let child = |parent: &str, name| {
                try_run(Command::new("pgrep").args(["-xP", parent.trim(), name])).stdout
            };
            let pid = child(&child(&nspawn.pid().to_string(), "systemd-nspawn"), "systemd")
                .trim()
                .to_owned();
            fs::exists(format!("/proc/{pid}/root/run/systemd/private")).ok()?.then_some(pid)
        });
        let machine = Self { nspawn, leader, cgroup, _folder: folder };
        machine.try_run("systemctl is-system-running --wait");
        machine
    }

    /// With the package installed, and registered as Node `name` on any free port.
    pub fn registered(cluster: &Cluster, name: &str, config: &str) -> Self {
        let machine = Self::boot();
        machine.install(Format::Deb, 1);
        machine.write("/etc/hostlet/hostlet.d/10-port.toml", "endpoint.listen = 0");
        machine.write("/etc/hostlet/hostlet.d/50-test.toml", config);
        machine.point_at(cluster, name);
        machine.run("chgrp hostlet /etc/hostlet/secret; chmod 640 /etc/hostlet/secret");
        machine.run("systemctl restart hostlet; hostlet status --wait 40s");
        machine
    }

    /// Writes a kubeconfig whose key only root can read, and names it in the main file.
    pub fn point_at(&self, cluster: &Cluster, name: &str) {
        let secret = cluster.authority.issue_for_node(name);
        write_kubeconfig(&self.path("/etc/hostlet"), &cluster.url(), &cluster.authority, &secret);
        self.run(&format!(
            "chmod 600 /etc/hostlet/secret
             sed -i '/^.labels/,$ b; s/^#kubeconfig/kubeconfig/; s/^#name = .*/name = \"{name}\"/' \
             /etc/hostlet/hostlet.toml"
        ));
    }

    pub fn install(&self, format: Format, revision: u32) {
        let (file, command) = match format {
            Format::Deb => ("/root/hostlet.deb", "apt-get install -y"),
            // The container's rpm database is empty, so it knows of no glibc or systemd.
            Format::Rpm => ("/root/hostlet.rpm", "rpm -U --nodeps"),
        };
        fs::copy(format.package(revision), self.path(file)).unwrap();
        self.run(&format!("{command} {file}"));
    }

    /// Where a file of the machine is, from outside.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.leader).into()
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--all", "--target", &self.leader, "bash", "-euo", "pipefail", "-c", script]);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command
    }

    pub fn try_run(&self, script: &str) -> Output {
        try_run(&mut self.command(script))
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.try_run(script).ok().trim().to_owned()
    }

    pub fn property(&self, name: &str) -> String {
        self.run(&format!("systemctl show hostlet --value --property={name}"))
    }

    #[track_caller]
    pub fn wait_for_status_line(&self, text: &str) -> String {
        wait_for(text, SOON, || {
            Some(self.property("StatusText")).filter(|line| line.contains(text))
        })
    }

    pub fn journal(&self, filters: &str) -> String {
        self.run(&format!("journalctl --sync; journalctl --quiet --output=cat {filters}"))
    }

    pub fn port(&self) -> u16 {
        let status: Value =
            serde_json::from_str(&self.try_run("hostlet status --json").stdout).unwrap();
        status["port"].as_u64().unwrap().try_into().unwrap()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.try_run("journalctl -u 'hostlet*' -n 30").stdout);
        }
        let _ = nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(self.leader.parse().unwrap()),
            Signal::SIGKILL,
        );
        self.nspawn.exit();
        try_run(Command::new("find").args([&self.cgroup, "-depth", "-type", "d", "-delete"]));
    }
}
