//! Asks the cluster to sign a key, with one request however often that is interrupted.
//!
//! The key waits in the state folder, and the request is named after it and what it asks for.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::Method;
use serde_json::json;
use tokio::time::sleep;

use super::store;
use crate::{
    cluster::{ApiError, Client, paths, watch::Watcher},
    model::{
        names::NodeName,
        problem::{Problem, Reason},
        signing::{CLIENT_SIGNER, SERVING_SIGNER, SigningRequest},
    },
    pki::{Issued, issue::PrivateKey, key_hash},
    runtime::state::StateDir,
};

/// Automatic approval is quicker than this.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy)]
pub enum Purpose<'a> {
    Client,
    /// With the names and addresses to serve under.
    Serving(&'a [String]),
}

impl Purpose<'_> {
    fn key_file(self) -> &'static str {
        match self {
            Self::Client => store::PENDING_CLIENT_KEY,
            Self::Serving(_) => store::PENDING_SERVING_KEY,
        }
    }
}

/// How the names of a Node's requests begin.
pub fn name_prefix(node: &NodeName) -> String {
    format!("hostlet-{}-", hex::encode(&key_hash(node.as_str().as_bytes()).0[..4]))
}

pub fn pending(name: &str) -> Problem {
    let remedy = format!("As an administrator, run: kubectl certificate approve {name}");
    Problem::new(
        Reason::CertificatePending,
        format!("The certificate request {name} has not been approved and signed"),
        remedy,
    )
}

/// Waits for as long as the request is pending, and tells `waiting` so once that is news.
pub async fn obtain(
    client: &Client,
    state: &StateDir,
    node: &NodeName,
    purpose: Purpose<'_>,
    waiting: impl Fn(Problem),
) -> Result<Issued, Problem> {
    let file = purpose.key_file();
    #[expect(clippy::disallowed_methods, reason = "runs in the pool for keys")]
    let key = store::in_pool(state, move |state| store::pending_key(state, file)).await?;
    // Before 1.27, a client's request without "key encipherment" is never approved.
    let (signer, usages, names): (_, &[_], _) = match purpose {
        Purpose::Client => {
            (CLIENT_SIGNER, &["digital signature", "key encipherment", "client auth"], &[][..])
        }
        Purpose::Serving(names) => (SERVING_SIGNER, &["digital signature", "server auth"], names),
    };
    let name = name_prefix(node)
        + &hex::encode(&key_hash(&[key.public(), names.join(" ").into()].concat()).0[..8]);
    let spec = json!({
        "request": BASE64_STANDARD.encode(key.request(node, names)?),
        "signerName": signer,
        "usages": usages,
    });
    let failed = |failure| client.explain(node.as_str(), "request a certificate", &failure);
    let object = json!({"metadata": {"name": name}, "spec": spec});
    let request = match client
        .write::<SigningRequest>(Method::POST, paths::SIGNING_REQUESTS, &object)
        .await
    {
        Ok(request) if !request.is_pending() => request,
        Ok(_) | Err(ApiError::AlreadyExists) => {
            let remind = async {
                sleep(PATIENCE).await;
                waiting(pending(&name));
                std::future::pending().await
            };
            tokio::select! {
                decided = decision(client, &name) => decided.map_err(failed)?,
                never = remind => never,
            }
        }
        Err(failure) => return Err(failed(failure)),
    };
    let issued = issued(&request, &key);
    // A denied serving request stays the only one until the cluster drops it, so as not to nag.
    if issued.is_err() && (request.rejection().is_none() || matches!(purpose, Purpose::Client)) {
        #[expect(clippy::disallowed_methods, reason = "runs in the pool for keys")]
        store::in_pool(state, move |state| state.remove(file)).await?;
    }
    issued
}

async fn decision(client: &Client, name: &str) -> Result<SigningRequest, ApiError> {
    let mut watcher = Watcher::<SigningRequest>::new(
        client.clone(),
        paths::SIGNING_REQUESTS,
        format!("metadata.name={name}"),
    );
    loop {
        let request = match watcher.next().await {
            Ok(event) => event.into_object(),
            Err(ApiError::Unavailable { .. }) => continue,
            Err(failure) => return Err(failure),
        };
        let request = match request {
            Some(request) => request,
            // A list comes from the server's cache, which may not have the new request yet.
            None => client
                .find(&format!("{}/{name}", paths::SIGNING_REQUESTS))
                .await?
                .ok_or_else(|| ApiError::unavailable(format!("it dropped the request {name}")))?,
        };
        if !request.is_pending() {
            return Ok(request);
        }
    }
}

fn issued(request: &SigningRequest, key: &PrivateKey) -> Result<Issued, Problem> {
    let name = &request.metadata.name;
    let remedy = format!("Mend the cause, run `kubectl delete csr {name}`, and try again.");
    if let Some(verdict) = request.rejection() {
        let cause = format!(
            "The certificate request {name} is {} ({}): {}",
            verdict.r#type, verdict.reason, verdict.message
        );
        return Err(Problem::new(Reason::CertificateDenied, cause, remedy));
    }
    let pem = request
        .status
        .certificate
        .as_ref()
        .and_then(|text| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok());
    let issued = Issued { certificate: pem.unwrap_or_default(), key: key.pem() };
    match issued.identity() {
        Ok(_) => Ok(issued),
        Err(error) => Err(Problem::new(
            Reason::CertificateDenied,
            format!("The answer to {name} is unusable: {error}"),
            remedy,
        )),
    }
}
