//! Reads a kubeconfig that was named explicitly. The ambient one is never consulted.

#![expect(clippy::disallowed_methods, reason = "its own functions are banned outside pools")]

use std::path::{Path, PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, de::IgnoredAny};

use super::{Credential, CredentialFiles, Secret, Server};
use crate::{
    model::problem::{Problem, Reason},
    pki::{Identity, Issued, Roots},
};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Kubeconfig {
    current_context: Option<String>,
    contexts: Option<Vec<Named<Context>>>,
    clusters: Option<Vec<Named<Cluster>>>,
    users: Option<Vec<Named<User>>>,
}

#[derive(Deserialize)]
struct Named<T> {
    name: Option<String>,
    #[serde(rename = "context", alias = "cluster", alias = "user")]
    value: T,
}

#[derive(Deserialize)]
struct Context {
    cluster: Option<String>,
    user: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: String,
    tls_server_name: Option<String>,
    certificate_authority: Option<PathBuf>,
    certificate_authority_data: Option<String>,
    proxy_url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct User {
    client_certificate: Option<PathBuf>,
    client_certificate_data: Option<String>,
    client_key: Option<PathBuf>,
    client_key_data: Option<String>,
    token: Option<String>,
    #[serde(rename = "tokenFile")]
    token_file: Option<PathBuf>,
    #[serde(rename = "as")]
    impersonate: Option<IgnoredAny>,
}

/// Reads the current context of the kubeconfig at `path`, noting each file in `sources`.
pub fn load(path: &Path, files: &mut CredentialFiles) -> Result<Credential, Problem> {
    let text = files.read(path)?;
    let mut reader = KubeconfigReader { path, files };
    let file = reader.parse(&text)?;
    let context = reader.pick("context", file.contexts, file.current_context)?;
    let cluster = reader.pick("cluster", file.clusters, context.cluster)?;
    let user = reader.pick("user", file.users, context.user)?;
    reader.credential(cluster, user)
}

/// The service account of the pod that this process is in, if it is in one.
pub fn in_cluster(files: &mut CredentialFiles) -> Option<Result<Credential, Problem>> {
    let host = std::env::var("KUBERNETES_SERVICE_HOST").ok()?;
    let port = std::env::var("KUBERNETES_SERVICE_PORT").ok()?;
    let server =
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let mut reader = KubeconfigReader {
        path: Path::new("/var/run/secrets/kubernetes.io/serviceaccount/token"),
        files,
    };
    let cluster =
        Cluster { server, certificate_authority: Some("ca.crt".into()), ..Cluster::default() };
    Some(reader.credential(cluster, User { token_file: Some("token".into()), ..User::default() }))
}

/// The certificate authority of a kubeconfig that has one cluster, as `cluster-info` does.
pub fn authority(text: &str) -> Option<Roots> {
    let file: Kubeconfig = serde_saphyr::from_str(text).ok()?;
    let data = file.clusters?.pop()?.value.certificate_authority_data?;
    Roots::from_pem(&BASE64_STANDARD.decode(data).ok()?).ok()
}

/// A kubeconfig that needs no other file.
pub fn write(server: &Server, roots: &Roots, user: Option<&Issued>) -> String {
    let settings = [
        ("server", Some(server.to_string())),
        ("tls-server-name", server.other_tls_name()),
        ("proxy-url", server.proxy.as_ref().map(|proxy| proxy.expose_url().to_owned())),
    ];
    let mut cluster =
        String::from("apiVersion: v1\nkind: Config\nclusters:\n- name: hostlet\n  cluster:\n");
    for (key, value) in settings {
        cluster.extend(value.map(|value| format!("    {key}: {}\n", serde_json::json!(value))));
    }
    cluster += &format!("    certificate-authority-data: {}\n", BASE64_STANDARD.encode(&roots.pem));
    let Some(Issued { certificate, key }) = user else { return cluster };
    let certificate = BASE64_STANDARD.encode(certificate);
    let key = BASE64_STANDARD.encode(key);
    with_user(
        &cluster,
        &format!("client-certificate-data: {certificate}\n    client-key-data: {key}"),
    )
}

pub fn write_with_token(server: &Server, roots: &Roots, token: &Secret) -> String {
    with_user(&write(server, roots, None), &format!("token: {}", serde_json::json!(token.expose())))
}

fn with_user(cluster: &str, user: &str) -> String {
    format!(
        "{cluster}users:\n- name: hostlet\n  user:\n    {user}\ncontexts:\n- name: hostlet\n  \
         context: {{cluster: hostlet, user: hostlet}}\ncurrent-context: hostlet\n"
    )
}

struct KubeconfigReader<'a> {
    path: &'a Path,
    files: &'a mut CredentialFiles,
}

impl KubeconfigReader<'_> {
    fn problem(&self, cause: impl std::fmt::Display, remedy: &str) -> Problem {
        Problem::new(Reason::BadKubeconfig, format!("{}: {cause}", self.path.display()), remedy)
    }

    fn damaged(&self, what: &str, error: impl std::fmt::Display) -> Problem {
        self.problem(format!("{what}: {error}"), "Write it again, whole.")
    }

    fn parse(&self, text: &[u8]) -> Result<Kubeconfig, Problem> {
        // The parser's own message quotes the file, and so perhaps a key.
        serde_saphyr::from_slice(text).map_err(|error| {
            let line = error.location().map(|at| format!(" (line {})", at.line()));
            let cause = format!("it is not a valid kubeconfig{}", line.unwrap_or_default());
            self.problem(cause, "See what is wrong with: kubectl config view --kubeconfig FILE")
        })
    }

    /// The entry called `name`, or the only one if no name is given.
    fn pick<T>(
        &self,
        what: &str,
        all: Option<Vec<Named<T>>>,
        name: Option<String>,
    ) -> Result<T, Problem> {
        let all = all.unwrap_or_default();
        let name = name.filter(|name| !name.is_empty());
        let only = name.is_none() && all.len() == 1;
        let found = all.into_iter().find(|entry| only || entry.name == name);
        found.map(|entry| entry.value).ok_or_else(|| {
            let cause = format!("it has no {what} named {:?}", name.unwrap_or_default());
            self.problem(cause, "Set current-context to a context that has a cluster and a user.")
        })
    }

    /// A value that is given either in place, in base64, or as a file.
    fn bytes(
        &mut self,
        what: &str,
        data: Option<String>,
        file: Option<PathBuf>,
    ) -> Result<Option<Vec<u8>>, Problem> {
        if let Some(data) = data.filter(|data| !data.is_empty()) {
            let decoded = BASE64_STANDARD.decode(data.replace(char::is_whitespace, ""));
            return decoded.map(Some).map_err(|_| self.damaged(what, "it is not base64"));
        }
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let file = file.filter(|file| !file.as_os_str().is_empty());
        file.map(|file| self.files.read(&folder.join(file))).transpose()
    }

    fn credential(&mut self, cluster: Cluster, user: User) -> Result<Credential, Problem> {
        let (server, roots) = self.cluster(cluster)?;
        let (identity, token) = self.user(user)?;
        Credential::new(server, roots, identity, token).map_err(|error| self.damaged("TLS", error))
    }

    fn cluster(&mut self, cluster: Cluster) -> Result<(Server, Roots), Problem> {
        let server = Server::parse(&cluster.server, cluster.tls_server_name.as_deref())
            .ok_or_else(|| self.problem("its server is not valid", "Use https://HOST:PORT."))?
            .behind_proxy(cluster.proxy_url.as_deref())?;
        const CA: &str = "certificate-authority";
        let pem =
            self.bytes(CA, cluster.certificate_authority_data, cluster.certificate_authority)?;
        let pem = pem.ok_or_else(|| {
            let remedy = "hostlet always verifies the server. Name the cluster's CA file, or the \
                          system's bundle for a public CA.";
            self.problem(format!("it has no {CA}"), remedy)
        })?;
        Ok((server, Roots::from_pem(&pem).map_err(|error| self.damaged(CA, error))?))
    }

    fn user(&mut self, user: User) -> Result<(Option<Identity>, Option<Secret>), Problem> {
        if user.impersonate.is_some() {
            return Err(self.problem("impersonation is not supported", "Remove the user's \"as\"."));
        }
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let secrets = [&user.client_key, &user.token_file]
            .into_iter()
            .flatten()
            .filter(|file| !file.as_os_str().is_empty());
        self.files.secrets.extend(secrets.map(|file| folder.join(file)));
        const CERTIFICATE: &str = "client-certificate";
        let chain =
            self.bytes(CERTIFICATE, user.client_certificate_data, user.client_certificate)?;
        let key = self.bytes("client-key", user.client_key_data, user.client_key)?;
        let identity = chain.map(|chain| Identity::from_pem(&chain, &key.unwrap_or_default()));
        let identity = identity.transpose().map_err(|error| self.damaged(CERTIFICATE, error))?;
        let from_file = self.bytes("tokenFile", None, user.token_file)?;
        let token = from_file.map(|bytes| String::from_utf8_lossy(&bytes).into()).or(user.token);
        let token = token.map(|text| Secret::new(&text)).filter(|token| !token.expose().is_empty());
        if token.as_ref().is_some_and(|token| !token.expose().bytes().all(|b| b.is_ascii_graphic()))
        {
            return Err(self.damaged("token", "it is not one word of ASCII"));
        }
        if identity.is_none() && token.is_none() {
            let remedy = "Give it one. Credential plugins (exec) are not run; have a timer write \
                          the plugin's token to a tokenFile.";
            return Err(self.problem("its user has no client certificate and no token", remedy));
        }
        Ok((identity, token))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::pki::issue;

    fn load_with(user: &str) -> Result<Credential, Problem> {
        let folder = tempfile::tempdir().unwrap();
        let pem = issue::self_signed(&["a".into()], jiff::Timestamp::now()).unwrap();
        fs::write(folder.path().join("all.pem"), &pem).unwrap();
        fs::write(folder.path().join("token"), "from-file\n").unwrap();
        let text = format!(
            "\u{feff}current-context: c\r\n\
             contexts: [{{name: c, context: {{cluster: k, user: u}}}}]\r\n\
             clusters: [{{name: k, cluster: {{server: 'https://[::1]:1/x/', \
             certificate-authority-data: {}}}}}]\r\n\
             users: [{{name: other, user: {{}}}}, {{name: u, user: {{{user}}}}}]\r\n",
            BASE64_STANDARD.encode(&pem)
        );
        fs::write(folder.path().join("config"), text).unwrap();
        load(&folder.path().join("config"), &mut CredentialFiles::default())
    }

    #[test]
    fn files_are_found_beside_the_kubeconfig() {
        let credential = load_with("client-certificate: all.pem, client-key: all.pem").unwrap();
        assert!(credential.identity.is_some());
        assert_eq!(credential.server.to_string(), "https://[::1]:1/x");
        let token = load_with("token: inline, tokenFile: token").unwrap().token.unwrap();
        assert_eq!(token.expose(), "from-file");
    }

    #[test]
    fn errors_say_what_is_wrong_and_quote_no_secret() {
        for (user, expected) in [
            ("token: [hunter2", "line 4"),
            ("token: 'hunter2 x'", "one word"),
            ("client-certificate: all.pem, client-key-data: hunter2!", "not base64"),
            ("client-certificate: missing.pem", "missing.pem"),
            ("exec: {command: hunter2}", "plugins"),
        ] {
            let message = load_with(user).unwrap_err().to_string();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
