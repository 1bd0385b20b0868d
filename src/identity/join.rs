//! Joins with a token, and rotates the certificate that joining gave.

use super::{
    discovery::{self, expired_token},
    signing::{self, Purpose},
    store,
};
use crate::{
    cluster::{ApiError, Client, Credential, CredentialFiles, Secret, Server, paths},
    config::{JoinConfig, TokenSource, Trust},
    model::{
        declared::Mode,
        facts::System,
        names::NodeName,
        node::Node,
        problem::{Problem, Reason},
        token::Token,
    },
    plan::adoption,
    runtime::state::StateDir,
};

/// The host that wants to join.
#[derive(Debug, Clone, PartialEq)]
pub struct Joiner {
    pub name: NodeName,
    pub mode: Mode,
    pub system: System,
}

/// Stores a new credential. `progress` is told of each step, and `waiting` of a slow approval.
#[expect(clippy::disallowed_methods, reason = "runs in the pool for keys")]
pub async fn join(
    join_config: &JoinConfig,
    Joiner { name, mode, system }: &Joiner,
    state: &StateDir,
    progress: impl Fn(&str),
    waiting: impl Fn(Problem),
) -> Result<(), Problem> {
    let server = Server::parse(&join_config.server, None).ok_or_else(|| {
        Problem::new(
            Reason::BadServer,
            format!("{:?} is not a server", join_config.server),
            "Use HOST:PORT.",
        )
    })?;
    let source = join_config.token.clone();
    let token = store::in_pool(state, |_| read_token(source)).await?;
    let roots = match join_config.trust.clone() {
        Trust::Hashes(pins) => discovery::discover(&server, &token, &pins).await?,
        Trust::File(file) => {
            store::in_pool(state, move |_| CredentialFiles::default().roots(&file)).await?
        }
    };
    progress(&format!("Found the cluster at {server}."));

    let client =
        Client::new(Credential::new(server, roots, None, Some(Secret::new(token.expose())))?);
    let node = client.find::<Node>(&paths::node(name)).await.map_err(|failure| match failure {
        ApiError::Unauthorized => expired_token(&token),
        ApiError::Refused { message, .. } => Problem::new(
            Reason::Forbidden,
            format!("Cannot check that the name {name} is free: {message}"),
            "Let the token's group get nodes, as kubeadm's role kubeadm:get-nodes does.",
        ),
        _ => client.explain(name.as_str(), "read the Node", &failure),
    })?;

    if let Some(obstacle) =
        node.and_then(|node| adoption::obstacle_to_joining(&node, *mode, system))
    {
        return Err(obstacle);
    }

    progress(&format!("Requesting a certificate for {}.", name.user()));
    let issued = signing::obtain(&client, state, name, Purpose::Client, waiting).await?;
    let cluster = client.credential();
    // A serving certificate may be another cluster's.
    store::in_pool(state, move |state| {
        state.remove(store::SERVING).and_then(|()| store::save(state, &cluster, &issued))
    })
    .await
}

#[expect(clippy::disallowed_methods, reason = "runs in the pool for keys")]
fn read_token(source: TokenSource) -> Result<Token, Problem> {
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

/// Stores the successor of the certificate that `client` has.
#[expect(clippy::disallowed_methods, reason = "runs in the pool for keys")]
pub async fn rotate(
    client: &Client,
    name: &NodeName,
    state: &StateDir,
    waiting: impl Fn(Problem),
) -> Result<(), Problem> {
    let current = client.credential();
    let issued = signing::obtain(client, state, name, Purpose::Client, waiting).await?;
    store::in_pool(state, move |state| match store::load(state) {
        // `hostlet join` or `leave` came in between, and has the last word.
        Ok(stored) if stored != *current => state.remove(store::PENDING_CLIENT_KEY),
        _ if store::has_left(state, &mut CredentialFiles::default()) => Ok(()),
        _ => store::save(state, &current, &issued),
    })
    .await
}
