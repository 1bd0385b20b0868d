//! What a scenario needs of a server, whichever kind it is: its address, and a way to get
//! credentials.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair,
};
use serde_json::json;

use super::{Api, Output, serial, try_run};

pub struct Authority {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("test CA {}", serial()));
        let key = KeyPair::generate().unwrap();
        Self { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    }

    /// A certificate and its key in one PEM text. `adjust` may change anything.
    pub fn issue(
        &self,
        user: &str,
        group: &str,
        adjust: impl FnOnce(&mut CertificateParams),
    ) -> String {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.distinguished_name.push(DnType::CommonName, user);
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        adjust(&mut params);
        let issuer =
            Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key).unwrap());
        let key = KeyPair::generate().unwrap();
        params.signed_by(&key, &issuer.unwrap()).unwrap().pem() + &key.serialize_pem()
    }

    pub fn issue_for_server(&self, names: &[&str]) -> String {
        let names: Vec<String> = names.iter().map(ToString::to_string).collect();
        let names = CertificateParams::new(names).unwrap().subject_alt_names;
        self.issue("server", "servers", |params| params.subject_alt_names = names)
    }

    pub fn issue_for_node(&self, name: &str) -> String {
        self.issue(&format!("system:node:{name}"), "system:nodes", |_| {})
    }
}

pub struct Cluster {
    pub port: u16,
    pub authority: Authority,
    pub admin: Api,
    pub admin_kubeconfig: PathBuf,
    /// The `endpoint.listen` at which this server can reach an agent.
    pub agent_listen: &'static str,
    pub folder: tempfile::TempDir,
}

impl Cluster {
    /// Describes a server on a loopback `port`, which need not be running yet.
    pub fn new(port: u16, authority: Authority, agent_listen: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let admin = authority.issue("admin", "system:masters", |_| {});
        let admin_kubeconfig =
            write_kubeconfig(&folder.path().join("admin"), &url(port), &authority, &admin);
        Self {
            admin: Api::of(&admin_kubeconfig),
            admin_kubeconfig,
            port,
            authority,
            agent_listen,
            folder,
        }
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A kubeconfig for `secret`, which is a PEM certificate and key, or a token.
    pub fn kubeconfig(&self, secret: &str) -> PathBuf {
        write_kubeconfig(
            &self.file(&format!("user-{}", serial())),
            &self.url(),
            &self.authority,
            secret,
        )
    }

    pub fn user(&self, name: &str, group: &str) -> Api {
        Api::of(&self.kubeconfig(&self.authority.issue(name, group, |_| {})))
    }

    pub fn with_token(&self, token: &str) -> Api {
        Api::of(&self.kubeconfig(token))
    }

    pub fn anonymous(&self) -> Api {
        let admin = self.admin.client.credential();
        let server = admin.server.clone();
        let roots = admin.roots.clone();
        Api::with(hostlet::cluster::Credential::new(server, roots, None, None).unwrap())
    }

    /// `arguments` is a line of shell.
    pub fn try_kubectl(&self, arguments: &str) -> Output {
        let line = format!("kubectl --cache-dir={} {arguments}", self.file("cache").display());
        try_run(Command::new("bash").args(["-c", &line]).env("KUBECONFIG", &self.admin_kubeconfig))
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.try_kubectl(arguments).ok()
    }
}

fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

/// Writes `kubeconfig`, `ca.crt` and `secret` into `folder`.
pub fn write_kubeconfig(
    folder: &Path,
    server: &str,
    authority: &Authority,
    secret: &str,
) -> PathBuf {
    let user = match secret.starts_with("-----") {
        true => json!({"client-certificate": "secret", "client-key": "secret"}),
        false => json!({"tokenFile": "secret"}),
    };
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "ca.crt"}}],
        "users": [{"name": "test", "user": user}],
    });
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("ca.crt"), &authority.certificate).unwrap();
    fs::write(folder.join("secret"), secret).unwrap();
    fs::write(folder.join("kubeconfig"), config.to_string()).unwrap();
    folder.join("kubeconfig")
}
