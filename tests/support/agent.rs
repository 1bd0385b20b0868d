//! The built binary, with a folder of its own, driven as an operator would.

use std::{fs, ops::Deref, path::PathBuf, process::Command};

use nix::sys::signal::Signal;
use serde_json::Value;

use super::{Api, Cluster, Output, Process, SOON, cluster::write_kubeconfig, try_run, wait_for};

/// The binary under test: this build's, unless the release script names another.
pub fn binary() -> String {
    std::env::var("HOSTLET_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_hostlet").into())
}

pub struct Agent {
    process: Option<Process>,
    pub name: String,
    /// Words that come before the binary, to run it as if on another host.
    pub prefix: Vec<String>,
    folder: tempfile::TempDir,
}

impl Deref for Agent {
    type Target = Process;

    fn deref(&self) -> &Process {
        self.process.as_ref().expect("the agent is not running")
    }
}

impl Agent {
    /// With nothing configured but its state folder.
    pub fn bare(name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let agent = Self { process: None, name: name.into(), prefix: Vec::new(), folder };
        agent.write(
            "hostlet.toml",
            "state_dir = 'state'\nkernel.log = 'kmsg'\nfeatures.dirs = ['features.d']",
        );
        agent
    }

    /// With a kubelet's rights in `cluster`. `config` is a drop-in that comes last.
    pub fn new(cluster: &Cluster, name: &str, config: &str) -> Self {
        let agent = Self::unjoined(cluster, name, config);
        agent.write("hostlet.d/10-cluster.toml", "cluster.kubeconfig = '../kubeconfig'");
        agent.connect(cluster, &cluster.url(), &cluster.authority.issue_for_node(name));
        agent
    }

    /// Named, but with no credential.
    pub fn unjoined(cluster: &Cluster, name: &str, config: &str) -> Self {
        let agent = Self::bare(name);
        let listen = cluster.agent_listen;
        agent.write(
            "hostlet.d/00-test.toml",
            &format!("node.name = '{name}'\nendpoint.listen = '{listen}'"),
        );
        agent.configure(config);
        agent
    }

    /// Started, registered and current.
    pub fn registered(cluster: &Cluster, name: &str, config: &str) -> Self {
        let mut agent = Self::new(cluster, name, config);
        agent.start().wait_until_current();
        agent
    }

    /// Points the kubeconfig at `server`. `secret` is a PEM certificate and key, or a token.
    pub fn connect(&self, cluster: &Cluster, server: &str, secret: &str) {
        write_kubeconfig(self.folder.path(), server, &cluster.authority, secret);
    }

    pub fn connect_through(&self, cluster: &Cluster, server: &str) {
        self.connect(cluster, server, &cluster.authority.issue_for_node(&self.name));
    }

    pub fn use_admin_credential(&self, cluster: &Cluster) {
        self.write("secret", &cluster.authority.issue("agent", "system:masters", |_| {}));
    }

    /// Has the binary run after `script`, in mount and UTS namespaces of its own. Needs root.
    /// In the script, `fake FILE TEXT` covers a file.
    pub fn disguise(&mut self, script: &str) {
        let script = format!(
            "fake() {{ f=$(mktemp); printf '%b\\n' \"$2\" >$f; mount --bind $f $1; \
             }}\n{script}\nexec \"$@\""
        );
        self.prefix =
            ["unshare", "--mount", "--uts", "bash", "-euc", &script, "-"].map(Into::into).into();
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a file in one step.
    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.file(name).parent().unwrap()).unwrap();
        let draft = self.file(name).with_file_name(".writing");
        fs::write(&draft, text).unwrap();
        fs::rename(draft, self.file(name)).unwrap();
    }

    /// Replaces a shell script, which runs in this agent's folder.
    pub fn script(&self, name: &str, body: &str) {
        // Written by another process, since a fork of this one could hold it open and make it busy.
        let script = format!("#!/bin/sh\ncd {}\n{body}\n", self.folder.path().display());
        let install = "printf %s \"$1\" >.script; chmod +x .script; mv .script $0";
        try_run(
            Command::new("sh").args(["-c", install, name, &script]).current_dir(self.folder.path()),
        )
        .ok();
    }

    /// Makes the FIFO that this agent takes for the kernel's log.
    pub fn kernel_log(&self) -> fs::File {
        nix::unistd::mkfifo(&self.file("kmsg"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        fs::File::options().read(true).write(true).open(self.file("kmsg")).unwrap()
    }

    pub fn configure(&self, config: &str) {
        self.write("hostlet.d/50-config.toml", config);
    }

    /// Changes the configuration, and sends SIGHUP.
    pub fn reconfigure(&self, config: &str) {
        self.configure(config);
        self.signal(Signal::SIGHUP);
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut words = self.prefix.iter().cloned().chain([binary()]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(arguments.split_whitespace())
            .arg("--config")
            .arg(self.file("hostlet.toml"));
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        try_run(&mut self.command(arguments))
    }

    pub fn start(&mut self) -> &mut Self {
        self.start_as("run")
    }

    pub fn start_as(&mut self, arguments: &str) -> &mut Self {
        self.kill();
        self.process = Some(Process::spawn(&mut self.command(arguments), &self.file("log")));
        self
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert_eq!(self.process.as_mut().unwrap().exit(), Some(0));
    }

    /// Puts a credential where `join` would have stored it, valid between these seconds from now.
    pub fn store_credential(&self, cluster: &Cluster, server: &str, from: i64, to: i64) {
        let at = |seconds| time::OffsetDateTime::now_utc() + time::Duration::seconds(seconds);
        let user = format!("system:node:{}", self.name);
        let pem = cluster.authority.issue(&user, "system:nodes", |params| {
            (params.not_before, params.not_after) = (at(from), at(to))
        });
        let admin = cluster.admin.client.credential();
        self.write(
            "state/kubeconfig",
            &hostlet::cluster::kubeconfig::write(
                &hostlet::cluster::Server::parse(server, None).unwrap(),
                &admin.roots,
                Some(&hostlet::pki::Issued { certificate: pem.clone(), key: pem }),
            ),
        );
    }

    pub fn stored_certificate(&self) -> hostlet::pki::Certificate {
        Api::of(&self.file("state/kubeconfig"))
            .client
            .credential()
            .identity
            .clone()
            .unwrap()
            .certificate
    }

    pub fn wipe_state(&self) {
        fs::remove_dir_all(self.file("state")).unwrap();
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.run("status --json").stdout).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_until_current(&self) -> &Self {
        self.run(&format!("status --wait {}s", SOON.as_secs())).ok();
        self
    }

    /// The cause and remedy of the problem with this reason, once the agent has it.
    #[track_caller]
    pub fn wait_for_problem(&self, reason: &str) -> String {
        wait_for(&format!("the problem {reason}"), SOON, || {
            let status = self.status();
            let problem = status["problems"].as_array()?.iter().find(|p| p["reason"] == reason)?;
            Some(format!("{}. {}", problem["cause"].as_str()?, problem["remedy"].as_str()?))
        })
    }

    pub fn port(&self) -> u16 {
        wait_for("the endpoint", SOON, || self.status()["port"].as_u64()).try_into().unwrap()
    }
}
