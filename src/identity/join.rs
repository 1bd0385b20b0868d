//! Joins with a token, and rotates the credential that joining gave.

use std::time::Duration;

use hyper::Method;
use serde_json::{Value, json};

use super::{
    discovery::{self, expired_token},
    signing::{self, Purpose},
    store,
};
use crate::{
    cluster::{ApiError, Client, Credential, CredentialFiles, Secret, Server, kubeconfig, paths},
    config::{JoinConfig, TokenSource, Trust},
    model::{
        declared::Mode,
        facts::System,
        host_account,
        names::NodeName,
        node::Node,
        problem::{Problem, Reason},
        token::{JoinToken, Token},
    },
    plan::adoption,
    runtime::state::StateDir,
};

/// The cluster may give less.
const TOKEN_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

/// The host that wants to join.
#[derive(Debug, Clone, PartialEq)]
pub struct Joiner {
    pub name: NodeName,
    pub mode: Mode,
    pub system: System,
}

/// The credential to ask for a certificate with. Its server has proved that it is the cluster.
#[expect(clippy::disallowed_methods, reason = "runs in the pool for keys")]
pub async fn bootstrap_credential(
    config: &JoinConfig,
    state: &StateDir,
) -> Result<Credential, Problem> {
    let server = Server::parse(&config.server, None).ok_or_else(|| {
        let remedy = "Use HOST:PORT, with an IPv6 address in brackets: [fd00::1]:6443.";
        Problem::new(Reason::BadServer, format!("{:?} is not a server", config.server), remedy)
    })?;
    let server = server.behind_proxy(None)?;
    let source = config.token.clone();
    let token = store::in_pool(state, |_| read_token(source)).await?;
    let roots = match (config.trust.clone(), &token) {
        (Trust::File(file), _) => {
            store::in_pool(state, move |_| CredentialFiles::default().roots(&file)).await?
        }
        (Trust::Hashes(pins), JoinToken::Bootstrap(token) | JoinToken::K3s { token, .. }) => {
            discovery::discover(&server, token, &pins).await?
        }
        (Trust::InToken, JoinToken::K3s { ca_hash, .. }) => {
            discovery::discover_k3s(&server, ca_hash).await?
        }
        (Trust::Hashes(_), JoinToken::Bearer(_)) => {
            let remedy = "Copy it again. Any other token needs --ca-file, or join.ca_file.";
            return Err(Problem::new(Reason::Usage, Token::RULE, remedy));
        }
        (Trust::InToken, _) => {
            let remedy =
                "Give --discovery-token-ca-cert-hash or --ca-file. hostlet never skips this check.";
            return Err(Problem::new(Reason::Usage, "Nothing identifies the cluster", remedy));
        }
    };
    Ok(Credential::new(server, roots, None, Some(Secret::new(token.expose())))?)
}

/// Stores a new credential. `progress` is told of each step, and `waiting` of a slow approval.
#[expect(clippy::disallowed_methods, reason = "runs in the pool for keys")]
pub async fn join(
    bootstrap: Credential,
    joiner: &Joiner,
    state: &StateDir,
    progress: impl Fn(&str),
    waiting: impl Fn(Problem),
) -> Result<(), Problem> {
    let name = &joiner.name;
    progress(&format!("Found the cluster at {}.", bootstrap.server.describe()));
    let client = Client::new(bootstrap);
    let cluster = client.credential();
    if let Some(account) =
        cluster.host_account.as_ref().filter(|account| account.node != name.as_str())
    {
        let cause = format!("The token is for Node {}, not {name}", account.node);
        return Err(Problem::new(
            Reason::BadToken,
            cause,
            "Use this host's own account, or set node.name.",
        ));
    }
    let token = cluster.token.as_ref().and_then(|token| token.expose().parse().ok());
    // Only kubeadm lets a token read Nodes. Elsewhere the new certificate checks the name.
    let is_checked = match (client.find(&paths::node(name)).await, token) {
        (Ok(node), _) => {
            joiner.may_take(node)?;
            true
        }
        (Err(ApiError::Refused { .. }), _) => false,
        (Err(ApiError::Unauthorized), Some(token)) => return Err(expired_token(&token)),
        (Err(failure), _) => return Err(client.explain(name.as_str(), "read the Node", &failure)),
    };

    if cluster.host_account.is_some() {
        let kubeconfig = request_token(&client, name).await?;
        return store::in_pool(state, move |state| replace_cluster(state, &kubeconfig)).await;
    }
    progress(&format!("Requesting a certificate for {}.", name.user()));
    let issued = signing::obtain(&client, state, name, Purpose::Client, waiting).await?;
    if !is_checked {
        let own = Client::new(Credential::new(
            cluster.server.clone(),
            cluster.roots.clone(),
            Some(issued.identity()?),
            None,
        )?);
        let node = own.find(&paths::node(name)).await;
        let node = node.map_err(|failure| own.explain(name.as_str(), "read the Node", &failure))?;
        if let Err(obstacle) = joiner.may_take(node) {
            // Without its key, the certificate for another host's name is of no use to anyone.
            store::in_pool(state, |state| state.remove(store::PENDING_CLIENT_KEY)).await?;
            return Err(obstacle);
        }
    }
    let kubeconfig = kubeconfig::write(&cluster.server, &cluster.roots, Some(&issued));
    store::in_pool(state, move |state| replace_cluster(state, &kubeconfig)).await
}

#[expect(clippy::disallowed_methods, reason = "runs in the pool for keys")]
fn replace_cluster(state: &StateDir, kubeconfig: &str) -> Result<(), Problem> {
    // A serving certificate may be another cluster's.
    state.remove(store::SERVING)?;
    store::save(state, kubeconfig)
}

/// A kubeconfig with a new token for the host's own service account.
async fn request_token(client: &Client, name: &NodeName) -> Result<String, Problem> {
    let path =
        format!("/api/v1/namespaces/{}/serviceaccounts/{name}/token", host_account::NAMESPACE);
    let request = json!({"spec": {"expirationSeconds": TOKEN_LIFE.as_secs()}});
    let failed = |failure| client.explain(name.as_str(), "request a token", &failure);
    let answer: Value = client.write(Method::POST, &path, &request).await.map_err(failed)?;
    let token = answer["status"]["token"]
        .as_str()
        .ok_or_else(|| failed(ApiError::unavailable("its answer has no token")))?;
    let cluster = client.credential();
    Ok(kubeconfig::write_with_token(&cluster.server, &cluster.roots, &Secret::new(token)))
}

impl Joiner {
    fn may_take(&self, node: Option<Node>) -> Result<(), Problem> {
        let obstacle =
            node.and_then(|node| adoption::obstacle_to_joining(&node, self.mode, &self.system));
        obstacle.map_or(Ok(()), Err)
    }
}

#[expect(clippy::disallowed_methods, reason = "it is banned outside pools itself")]
pub fn read_token(source: TokenSource) -> Result<JoinToken, Problem> {
    match source {
        TokenSource::Given(token) => Ok(token),
        TokenSource::File(file) => {
            String::from_utf8_lossy(&CredentialFiles::default().read(&file)?).parse().map_err(
                |rule| {
                    Problem::new(
                        Reason::BadToken,
                        format!("{} holds no token: {rule}", file.display()),
                        "Put only the token in it.",
                    )
                },
            )
        }
    }
}

/// Stores the successor of the certificate, or the token, that `client` has.
#[expect(clippy::disallowed_methods, reason = "runs in the pool for keys")]
pub async fn rotate(
    client: &Client,
    name: &NodeName,
    state: &StateDir,
    waiting: impl Fn(Problem),
) -> Result<(), Problem> {
    let current = client.credential();
    let kubeconfig = if current.host_account.is_some() {
        request_token(client, name).await?
    } else {
        let issued = signing::obtain(client, state, name, Purpose::Client, waiting).await?;
        kubeconfig::write(&current.server, &current.roots, Some(&issued))
    };
    store::in_pool(state, move |state| match store::load(state) {
        // `hostlet join` or `leave` came in between, and has the last word.
        Ok(stored) if stored != *current => state.remove(store::PENDING_CLIENT_KEY),
        _ if store::has_left(state, &mut CredentialFiles::default()) => Ok(()),
        _ => store::save(state, &kubeconfig),
    })
    .await
}
