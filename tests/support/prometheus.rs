//! The real Prometheus, running the shipped scrape job against a test's server.

use std::{fs, process::Command};

use super::{Cluster, Process, Value, free_port, seconds, try_run, wait_for};

pub struct Prometheus {
    port: u16,
    _process: Process,
    _folder: tempfile::TempDir,
}

impl Prometheus {
    /// It discovers with `kubeconfig`. `job` may change the rest of the shipped file.
    pub fn start(
        cluster: &Cluster,
        kubeconfig: &std::path::Path,
        job: impl FnOnce(String) -> String,
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = free_port();
        let shipped = include_str!("../../packaging/monitoring/prometheus.yaml")
            .replace(
                "- role: node",
                &format!("- role: node\n        kubeconfig_file: {}", kubeconfig.display()),
            )
            .replace("/var/run/secrets/kubernetes.io/serviceaccount/", "");
        fs::write(folder.path().join("ca.crt"), &cluster.authority.certificate).unwrap();
        fs::write(
            folder.path().join("prometheus.yml"),
            format!("global: {{scrape_interval: 1s}}\n{}", job(shipped)),
        )
        .unwrap();
        let mut command = Command::new("prometheus");
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(folder.path());
        Self {
            port,
            _process: Process::spawn(&mut command, &folder.path().join("log")),
            _folder: folder,
        }
    }

    /// The first value that `query` gives.
    pub fn wait_for(&self, query: &str) -> f64 {
        wait_for(query, seconds(90), || {
            let url = format!("http://127.0.0.1:{}/api/v1/query", self.port);
            let data = format!("query={query}");
            let answer = try_run(Command::new("curl").args([
                "-s",
                "--noproxy",
                "*",
                "--data-urlencode",
                &data,
                &url,
            ]));
            serde_json::from_str::<Value>(&answer.stdout).ok()?["data"]["result"][0]["value"][1]
                .as_str()?
                .parse()
                .ok()
        })
    }
}
