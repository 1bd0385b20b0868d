//! Calls this host through the API server, as `kubectl get --raw` does.

use std::time::Duration;

use hyper::Method;

use crate::{
    cluster::{ApiError, Client, paths},
    model::{
        names::NodeName,
        problem::{Problem, Reason},
    },
};

/// The API server itself waits 30 s for a host that does not answer.
const DEADLINE: Duration = Duration::from_secs(8);

pub async fn call(admin: &Client, name: &NodeName) -> Result<String, Problem> {
    let path = format!("{}/proxy/healthz", paths::node(name));
    match admin.with_deadline(DEADLINE).request(Method::GET, &path, Vec::new()).await {
        Ok(_) => Ok("The API server reaches this host's endpoint".into()),
        Err(error) => Err(explain(&error)),
    }
}

/// The API server gives every failure to reach a Node one status, so only its words tell them apart.
fn explain(error: &ApiError) -> Problem {
    let remedy = match error {
        ApiError::Unauthorized => {
            "The API server's client certificate has another CA than its serving certificate, as on k3s. Set endpoint.client_ca to that CA's file."
        }
        ApiError::Refused { .. } => "Let the user that the message names get nodes/proxy.",
        ApiError::Unavailable { cause, .. } if cause.contains("x509") => {
            "The API server verifies kubelets' certificates. Set endpoint.request_certificate = true, and approve the request."
        }
        ApiError::Unavailable { cause, .. }
            if cause.contains("proxy error") || cause.contains("No agent available") =>
        {
            "The API server calls Nodes through a tunnel, which hostlet does not open. On k3s and RKE2, start the server with --egress-selector-mode=disabled."
        }
        _ => {
            "Let the control plane reach the Node's address and port, or correct node.addresses. Behind NAT the host still registers, but its logs and metrics cannot be reached."
        }
    };
    Problem::new(
        Reason::EndpointUnreachable,
        format!("The API server cannot call this host's endpoint: {error}"),
        remedy,
    )
}
