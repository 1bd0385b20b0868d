//! Takes out of the cluster what hostlet put there, as far as the credential may.

use hyper::Method;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    cluster::{ApiError, Client, paths},
    model::{declared::Mode, facts::System, names::NodeName, node::Node},
    plan::{
        adoption,
        desired::Desired,
        entry::Part,
        record::Record,
        refusal,
        write::{self, Change},
    },
};

/// Returns the commands that are left for an administrator.
pub async fn withdraw(
    client: &Client,
    name: &NodeName,
    mode: Mode,
    system: &System,
) -> Result<Vec<String>, ApiError> {
    let mut conflicts = 0;
    loop {
        let result = match (client.find::<Node>(&paths::node(name)).await?, mode) {
            (Some(node), Mode::Owner) if adoption::is_this_hosts(&node, system) => {
                delete(client, name, &node).await
            }
            (Some(node), Mode::Companion) if !adoption::is_hostlets(&node) => {
                strip(client, name, node).await
            }
            // It is gone, or another's.
            _ => Ok(Vec::new()),
        };
        conflicts += 1;
        if !matches!(result, Err(ApiError::Conflict | ApiError::NotFound)) || conflicts > 5 {
            return result;
        }
    }
}

/// The Lease is owned by the Node, and goes with it.
async fn delete(client: &Client, name: &NodeName, node: &Node) -> Result<Vec<String>, ApiError> {
    let options = json!({"preconditions": {"uid": node.metadata.uid}});
    match client.write(Method::DELETE, &paths::node(name), &options).await {
        Ok(IgnoredAny) => Ok(Vec::new()),
        Err(ApiError::Refused { .. }) => Ok(vec![format!("kubectl delete node {name}")]),
        Err(failure) => Err(failure),
    }
}

async fn strip(client: &Client, name: &NodeName, mut node: Node) -> Result<Vec<String>, ApiError> {
    if let Some(problem) = Record::unreadable_format(&node) {
        return Err(ApiError::unavailable(problem));
    }
    let record = |node: &Node| Record::read(node).unwrap_or_default();
    let removals = write::changes(&Desired::empty(name.clone()), &node, &record(&node));
    let (status, main): (Vec<Change>, _) =
        removals.into_iter().partition(|change| change.key().part() == Part::Status);
    let (privileged, ordinary) = main.into_iter().partition(refusal::needs_administrator);
    let mut commands = Vec::new();
    for (batch, subresource) in [(status, "/status"), (ordinary, ""), (privileged, "")] {
        let patch =
            write::patch(&node, &write::apply(&node, &record(&node), &batch, Timestamp::now()));
        match client.write(Method::PATCH, &(paths::node(name) + subresource), &patch).await {
            Ok(written) => node = written,
            Err(ApiError::Refused { .. }) => {
                commands.extend(batch.iter().filter_map(|change| refusal::command(name, change)))
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(commands)
}
