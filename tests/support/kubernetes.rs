//! A real control plane: etcd and kube-apiserver, and on request the controllers.

use std::{fs, ops::Deref, process::Command, sync::Mutex};

use serde_json::Value;

use super::{Authority, Cluster, Process, free_port, run, seconds, wait_for};

/// The address that tests/bin/isolate gave this host.
pub fn test_ip() -> String {
    std::env::var("HOSTLET_TEST_IP").expect("this suite must be started by tests/bin/suite")
}

pub struct Kubernetes {
    controllers: Vec<Process>,
    pub api_server: Mutex<Option<Process>>,
    pub etcd: Mutex<Option<Process>>,
    etcd_flags: String,
    api_server_flags: String,
    cluster: Cluster,
}

impl Deref for Kubernetes {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseComplete]
rules: [{level: Metadata, userGroups: ['system:nodes']}]
";

impl Kubernetes {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// `flags` are for kube-apiserver.
    pub fn start_with(flags: &str) -> Self {
        let cluster = Cluster::new(free_port(), Authority::generate(), "0");
        let write = |name, text: &str| fs::write(cluster.file(name), text).unwrap();
        write("ca.crt", &cluster.authority.certificate);
        write("ca.key", &cluster.authority.key);
        write(
            "server.pem",
            &cluster.authority.issue_for_server(&["127.0.0.1", "localhost", &test_ip()]),
        );
        let token_key = rcgen::KeyPair::generate().unwrap();
        write("tokens.key", &token_key.serialize_pem());
        write("tokens.pub", &token_key.public_key_pem());
        write("audit.yaml", AUDIT_POLICY);

        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let peer_url = format!("http://127.0.0.1:{}", free_port());
        let etcd_flags = format!(
            "--data-dir=etcd --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url} \
             --listen-peer-urls={peer_url}"
        );
        let plane = Self {
            controllers: Vec::new(),
            api_server: Mutex::new(None),
            etcd: Mutex::new(Some(component(&cluster, "etcd", &etcd_flags))),
            etcd_flags,
            api_server_flags: format!("--etcd-servers={etcd_url} {flags}"),
            cluster,
        };
        plane.start_api_server();
        plane
    }

    /// Adds kube-controller-manager, with `flags`, and kube-scheduler.
    pub fn with_controllers(mut self, flags: &str) -> Self {
        let common = "--kubeconfig=admin/kubeconfig --leader-elect=false --secure-port=0";
        let manager = format!(
            "{common} --controllers=*,bootstrapsigner,tokencleaner --root-ca-file=ca.crt \
             --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key \
             --service-account-private-key-file=tokens.key --flex-volume-plugin-dir=flex {flags}"
        );
        self.controllers = vec![
            component(&self, "kube-controller-manager", &manager),
            component(&self, "kube-scheduler", common),
        ];
        let account =
            || self.admin.try_get("/api/v1/namespaces/default/serviceaccounts/default").ok();
        wait_for("the controllers", seconds(120), account);
        self
    }

    /// Adds what kubeadm sets up for joining: cluster-info and the rights of tokens.
    pub fn with_bootstrap(self) -> Self {
        // kubeadm reads the CA only from a kubeconfig that holds it.
        fs::write(&self.admin_kubeconfig, self.kubectl("config view --flatten")).unwrap();
        let config = self.file("kubeadm.yaml");
        let version = self.admin.get("/version")["gitVersion"]
            .as_str()
            .unwrap()
            .split(['-', '+'])
            .next()
            .unwrap()
            .to_owned();
        let api = if version.as_str() < "v1.31" { "v1beta3" } else { "v1beta4" };
        fs::write(
            &config,
            format!(
                "apiVersion: kubeadm.k8s.io/{api}\nkind: ClusterConfiguration\nkubernetesVersion: \
                 {version}"
            ),
        )
        .unwrap();
        self.kubeadm(&format!("init phase bootstrap-token --config={}", config.display()));
        self
    }

    fn kubeadm(&self, arguments: &str) -> String {
        run(&format!("kubeadm {arguments} --kubeconfig={}", self.admin_kubeconfig.display()))
    }

    /// The arguments after `kubeadm`, with a new token: `join SERVER --token ...`.
    pub fn join_command(&self) -> String {
        self.kubeadm("token create --print-join-command").trim().replacen("kubeadm ", "", 1)
    }

    /// Returns when it is ready.
    pub fn start_api_server(&self) {
        let flags = format!(
            "--secure-port={} --advertise-address={} \
             --tls-cert-file=server.pem --tls-private-key-file=server.pem --client-ca-file=ca.crt \
             --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
             --enable-bootstrap-token-auth --service-cluster-ip-range=198.19.0.0/24 \
             --kubelet-client-certificate=admin/secret --kubelet-client-key=admin/secret \
             --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file=tokens.pub --service-account-signing-key-file=tokens.key \
             --audit-policy-file=audit.yaml --audit-log-path=audit.log {}",
            self.port,
            test_ip(),
            self.api_server_flags
        );
        let mut process = component(self, "kube-apiserver", &flags);
        let ready = || {
            assert!(process.is_running());
            super::RUNTIME
                .block_on(self.admin.client.request(hyper::Method::GET, "/readyz", vec![]))
                .ok()
        };
        wait_for("the API server", seconds(180), ready);
        *self.api_server.lock().unwrap() = Some(process);
    }

    pub fn kill_api_server(&self) {
        self.api_server.lock().unwrap().take();
    }

    /// Keeps a copy of etcd's data for [`Self::restore_etcd`].
    pub fn back_up_etcd(&self) {
        let pid = self.etcd.lock().unwrap().as_ref().unwrap().pid();
        let folder = self.folder.path().display();
        run(&format!("cd {folder}; kill -STOP {pid}; cp -a etcd etcd.backup; kill -CONT {pid}"));
    }

    /// Takes the cluster, with its resourceVersions, back to the copy.
    pub fn restore_etcd(&self) {
        self.kill_api_server();
        let mut etcd = self.etcd.lock().unwrap();
        etcd.take();
        run(&format!("cd {}; rm -r etcd; mv etcd.backup etcd", self.folder.path().display()));
        *etcd = Some(component(self, "etcd", &self.etcd_flags));
        self.start_api_server();
    }

    /// The audit record of each request that a Node's credential has made.
    pub fn audit(&self, node: &str) -> Vec<Value> {
        let user = format!("\"username\":\"system:node:{node}");
        let user = if node.ends_with('-') { user } else { user + "\"" };
        let log = fs::read_to_string(self.file("audit.log")).unwrap();
        let received =
            log.lines().filter(|line| line.contains(&user) && line.contains("RequestReceived"));
        received.filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Those requests, each as `verb resource[/subresource]`.
    pub fn requests(&self, node: &str) -> Vec<String> {
        let summary = |record: &Value| {
            let object = &record["objectRef"];
            let resource = object["resource"].as_str().or(record["requestURI"].as_str()).unwrap();
            let subresource = object["subresource"].as_str().map(|name| format!("/{name}"));
            format!(
                "{} {resource}{}",
                record["verb"].as_str().unwrap(),
                subresource.unwrap_or_default()
            )
        };
        self.audit(node).iter().map(summary).collect()
    }

    /// The token of a new service account that may `get` these subresources of Nodes.
    pub fn reader_token(&self, name: &str, subresources: &str) -> String {
        self.kubectl(&format!("create serviceaccount {name}"));
        self.kubectl(&format!("create clusterrole {name} --verb=get --resource={subresources}"));
        self.kubectl(&format!(
            "create clusterrolebinding {name} --clusterrole={name} --serviceaccount=default:{name}"
        ));
        self.kubectl(&format!("create token {name}")).trim().to_owned()
    }
}

fn component(cluster: &Cluster, program: &str, flags: &str) -> Process {
    let mut command = Command::new(program);
    command.args(flags.split_whitespace()).current_dir(cluster.folder.path());
    Process::spawn(&mut command, &cluster.file(&format!("{program}.log")))
}
