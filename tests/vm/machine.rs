//! An emulated machine with the package installed, which is its own registry and has no network.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdin, Command, Stdio},
    sync::mpsc::{self, Receiver},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::*;

/// It bounds a hang. An emulated boot on a busy machine takes a minute.
const DEADLINE: Duration = Duration::from_secs(300);
const ADMIN_CURL: &str = "curl --silent --show-error --fail --cacert /root/certificate-authority \
                          --cert /root/client-certificate --key /root/client-key";

pub struct Machine {
    qemu: Child,
    input: ChildStdin,
    output: Receiver<String>,
    folder: tempfile::TempDir,
}

impl Machine {
    pub fn boot(kernel: &str) -> Self {
        let target = env!("CARGO_TARGET_TMPDIR");
        let package =
            format!("{target}/../packages/hostlet_{}-1_amd64.deb", env!("CARGO_PKG_VERSION"));
        let folder = tempfile::tempdir().unwrap();
        let mut qemu = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bin/vm"))
            .args(["boot", kernel, folder.path().to_str().unwrap(), &package])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let input = qemu.stdin.take().unwrap();
        let lines = BufReader::new(qemu.stdout.take().unwrap()).lines();
        let (sender, output) = mpsc::channel();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|l| sender.send(l)));
        let machine = Self { qemu, input, output, folder };
        machine.wait_for_boot();
        assert!(machine.run("uname -r").starts_with(&format!("{kernel}.")));
        let size = fs::metadata(&package).unwrap().len();
        machine.run(&format!("head -c {size} /dev/vdb >/root/a.deb; dpkg --install /root/a.deb"));
        machine
    }

    fn wait_for_boot(&self) {
        while !self.output.recv_timeout(DEADLINE).unwrap().trim().ends_with("ready") {}
    }

    pub fn reboot(&self) {
        self.send("systemctl reboot");
        self.wait_for_boot();
    }

    fn send(&self, script: &str) {
        let _ = writeln!(&self.input, "{}", BASE64_STANDARD.encode(script));
    }

    /// What `script` printed, on either stream. It is the error if the script failed.
    pub fn try_run(&self, script: &str) -> Result<String, String> {
        self.send(script);
        let line = self.output.recv_timeout(DEADLINE).map_err(|error| error.to_string())?;
        let (code, output) = line.split_once(' ').ok_or(line.clone())?;
        let output = BASE64_STANDARD.decode(output.trim()).or(Err(line.clone()))?;
        let output = String::from_utf8_lossy(&output).trim().to_owned();
        if code == "0" { Ok(output) } else { Err(output) }
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        match self.try_run(script) {
            Ok(output) => output,
            Err(output) => panic!("{script}\n{output}"),
        }
    }

    pub fn configure(&self, name: &str, text: &str) {
        self.run(&format!("cat >/etc/hostlet/hostlet.d/{name}.toml <<'END'\n{text}\nEND"));
    }

    /// Makes the files that [`Self::get`] needs.
    pub fn take_admin_credential(&self) {
        self.run(
            "for part in certificate-authority client-certificate client-key; do
               sed -n \"s/.*$part-data: //p\" /var/lib/hostlet-registry/registry/admin.kubeconfig |
                 base64 -d >/root/$part
             done",
        );
    }

    /// Asks the registry at `address`, and verifies that its certificate names that address.
    pub fn get_at(&self, address: &str, path: &str) -> Result<String, String> {
        self.try_run(&format!("{ADMIN_CURL} 'https://{address}:6443{path}'"))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        self.get_at("127.0.0.1", path).unwrap()
    }

    #[track_caller]
    pub fn wait_for_node(&self, what: &str, holds: impl Fn(&Node) -> bool) -> Node {
        wait_for(what, SOON, || {
            serde_json::from_str(&self.get("/api/v1/nodes/box")).ok().filter(&holds)
        })
    }

    /// Waits until these are the only conditions that are not as on a healthy host.
    #[track_caller]
    pub fn wait_for_faults(&self, faults: &[&str]) -> Node {
        const TRUE_WHEN_HEALTHY: [&str; 3] = ["Ready", "HostletRunning", "HostletSynced"];
        self.wait_for_node(&format!("only {faults:?}"), |node| {
            let is_expected = |kind: &str| {
                let expected = TRUE_WHEN_HEALTHY.contains(&kind) || faults.contains(&kind);
                node.is_true(kind) == Some(expected)
            };
            let present = node.status.conditions.iter().map(|condition| &*condition.r#type);
            present.chain(crate::CONDITIONS).all(is_expected)
        })
    }

    /// The Events of this reason.
    pub fn events(&self, reason: &str) -> Vec<Value> {
        let list: Value = serde_json::from_str(&self.get("/api/v1/events")).unwrap();
        let events = list["items"].as_array().unwrap().iter();
        events.filter(|event| event["reason"] == reason).cloned().collect()
    }

    pub fn metrics(&self) -> BTreeMap<String, f64> {
        metrics::samples(&self.get("/api/v1/nodes/box/proxy/metrics"))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let console = fs::read(self.folder.path().join("console")).unwrap_or_default();
            eprintln!("{}", String::from_utf8_lossy(&console));
            let report = self.try_run("journalctl -u 'hostlet*' -n 40; hostlet status");
            eprintln!("{}", report.unwrap_or_else(|output| output));
        }
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}
