//! Learns a cluster's certificate authority from a server that is not yet trusted.

use std::{collections::BTreeMap, time::Duration};

use hyper::Method;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{ApiError, Client, Credential, Server, kubeconfig, paths},
    model::{
        problem::{Problem, Reason},
        text::abbreviate_list,
        token::{KeyHash, Token},
    },
    pki::{Roots, discovery},
    runtime::timing::Backoff,
};

/// The cluster signs for a new token within moments.
const SIGNATURE_WAIT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct ClusterInfo {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

pub fn expired_token(token: &Token) -> Problem {
    let cause = format!(
        "The cluster does not accept token {}: it has expired, or was deleted or mistyped",
        token.id()
    );
    let remedy =
        "Get another with `kubeadm token create --print-join-command` or `hostlet registry token`.";
    Problem::new(Reason::BadToken, cause, remedy)
}

/// The token is not sent: only its signature is checked.
pub async fn discover(server: &Server, token: &Token, pins: &[KeyHash]) -> Result<Roots, Problem> {
    let anyone = Client::new(Credential::trusting_anyone(server.clone())?);
    let deadline = Instant::now() + SIGNATURE_WAIT;
    let mut backoff = Backoff::starting_at(Duration::from_millis(200));
    let (text, signature) = loop {
        let mut data = fetch(&anyone).await?;
        match data.remove("kubeconfig").zip(data.remove(&discovery::signature_key(token))) {
            Some(signed) => break signed,
            None if Instant::now() < deadline => sleep(backoff.next(SIGNATURE_WAIT / 5)).await,
            None => return Err(expired_token(token)),
        }
    };
    if !discovery::is_signed(token, &text, &signature) {
        return Err(expired_token(token));
    }
    let roots = kubeconfig::authority(&text).unwrap_or_default();
    let pinned = roots.pinned(pins).ok_or_else(|| {
        let cause = format!(
            "The CA of {server} has the hash {}, not {}",
            abbreviate_list(roots.key_hashes()),
            abbreviate_list(pins)
        );
        let remedy = "Copy the hash again from the cluster itself. If it was right, this server \
                      is not that cluster.";
        Problem::new(Reason::WrongHash, cause, remedy)
    })?;
    // Whoever knows the token could have added a CA to the bundle. So the same bundle must also come
    // from a server that a pinned CA vouches for.
    let verified = Client::new(Credential::new(server.clone(), pinned, None, None)?);
    if fetch(&verified).await?.get("kubeconfig") != Some(&text) {
        return Err(Problem::new(
            Reason::ClusterInfoChanged,
            "cluster-info changed while it was being read",
            "Try again.",
        ));
    }
    Ok(roots)
}

/// k3s and RKE2 show their CA to anyone, and their tokens hold its hash.
pub async fn discover_k3s(server: &Server, ca_hash: &[u8; 32]) -> Result<Roots, Problem> {
    let download = async |credential| {
        let client = Client::new(credential);
        match client.request(Method::GET, "/cacerts", Vec::new()).await {
            Ok(answer) => Ok(answer.into_body()),
            Err(ApiError::NotFound | ApiError::Unauthorized | ApiError::Refused { .. }) => {
                Err(Problem::new(
                    Reason::NoClusterInfo,
                    format!("{server} does not publish its CA at /cacerts"),
                    "Give its CA as a file: --ca-file, or join.ca_file.",
                ))
            }
            Err(failure) => Err(client.explain("", "read /cacerts", &failure)),
        }
    };
    let wrong_hash = || {
        Problem::new(
            Reason::WrongHash,
            format!("The CA of {server} does not have the hash in the token"),
            "Copy the token again. If it was right, this server is not that cluster.",
        )
    };
    let pem = download(Credential::trusting_anyone(server.clone())?).await?;
    let roots = Roots::from_pem(&pem).unwrap_or_default();
    let pinned = roots.vouched_for_by_k3s(ca_hash).ok_or_else(wrong_hash)?;
    // A stranger could have added a CA beside the right one, so the real server must confirm the bundle.
    let confirmed = download(Credential::new(server.clone(), pinned, None, None)?).await?;
    if confirmed == pem { Ok(roots) } else { Err(wrong_hash()) }
}

async fn fetch(client: &Client) -> Result<BTreeMap<String, String>, Problem> {
    match client.get::<ClusterInfo>(paths::CLUSTER_INFO).await {
        Ok(info) => Ok(info.data),
        Err(failure @ (ApiError::NotFound | ApiError::Unauthorized | ApiError::Refused { .. })) => {
            let cause = format!(
                "This cluster does not publish kube-public/cluster-info to strangers ({failure})"
            );
            Err(Problem::new(
                Reason::NoClusterInfo,
                cause,
                "Give its CA as a file: --ca-file, or join.ca_file.",
            ))
        }
        Err(failure) => Err(client.explain("", "read cluster-info", &failure)),
    }
}
