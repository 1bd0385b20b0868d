//! The real kubelet, with a containerd of its own. It runs no pods.

use std::{
    fs,
    process::Command,
    time::{Duration, SystemTime},
};

use serde_json::json;

use super::{Cluster, Process, free_port, test_ip};

pub struct Kubelet {
    pub process: Process,
    pub port: u16,
    _containerd: Process,
    _folder: tempfile::TempDir,
}

impl Kubelet {
    pub fn start(cluster: &Cluster, name: &str) -> Self {
        Self::start_through(cluster, name, &cluster.url())
    }

    pub fn start_through(cluster: &Cluster, name: &str, server: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let at = folder.path().display();
        let port = free_port();
        let write = |name, text: String| fs::write(folder.path().join(name), text).unwrap();
        let network =
            json!({"cniVersion": "0.4.0", "name": "lo", "plugins": [{"type": "loopback"}]});
        fs::create_dir(folder.path().join("cni")).unwrap();
        write("cni/lo.conflist", network.to_string());
        write(
            "containerd.toml",
            format!(
                "version = 2\nroot = '{at}/root'\nstate = '{at}/state'\ngrpc.address = \
                 '{at}/cri.sock'\n[plugins]\n'io.containerd.grpc.v1.cri'.cni.conf_dir = \
                 '{at}/cni'\n'io.containerd.internal.v1.opt'.path = '{at}/opt'\n"
            ),
        );
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "port": port, "healthzPort": 0, "containerRuntimeEndpoint": format!("unix://{at}/cri.sock"),
            "authentication": {"x509": {"clientCAFile": cluster.file("ca.crt")}},
            "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failSwapOn": false,
            "makeIPTablesUtilChains": false, "evictionHard": {"memory.available": "100Mi"},
            "volumePluginDir": format!("{at}/volumes"),
        });
        write("kubelet.json", config.to_string());

        let mut command = Command::new("containerd");
        command.arg(format!("--config={at}/containerd.toml"));
        let containerd = Process::spawn(&mut command, &folder.path().join("containerd.log"));
        containerd.wait_for_log("successfully booted");

        let kubeconfig = super::write_kubeconfig(
            folder.path(),
            server,
            &cluster.authority,
            &cluster.authority.issue_for_node(name),
        );
        // With no --node-ip it would wait on DNS, which would be no fair start to compare with.
        let flags = format!(
            "--config={at}/kubelet.json --kubeconfig={} --hostname-override={name} --node-ip={} \
             --root-dir={at}/kubelet --cert-dir={at}/pki --oom-score-adj=0",
            kubeconfig.display(),
            test_ip()
        );
        let mut command = Command::new("unshare");
        command
            .args(["--mount", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bin/kubelet-sandbox")]);
        let process = Process::spawn(
            command.args(flags.split_whitespace()),
            &folder.path().join("kubelet.log"),
        );
        Self { process, port, _containerd: containerd, _folder: folder }
    }

    /// When its sandbox was ready and the kubelet itself began.
    pub fn exec_time(&self) -> SystemTime {
        let seconds = self.process.wait_for_log("exec at ")["exec at ".len()..].parse().unwrap();
        SystemTime::UNIX_EPOCH + Duration::from_secs_f64(seconds)
    }
}
