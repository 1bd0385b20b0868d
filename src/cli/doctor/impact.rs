//! Gathers what [`crate::plan::impact`] needs to judge a cluster.

use std::path::Path;

use ipnet::IpNet;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::{endpoint, findings::Findings};
use crate::{
    agent::{control, snapshot},
    cli::{manifests::POLICY_VERSIONS, options::Setup},
    cluster::{ApiError, Client, CredentialFiles, kubeconfig, paths, watch::list},
    model::{
        declared::Mode,
        meta::Partial,
        node::Node,
        problem::{Problem, Reason},
    },
    plan::impact::{self, DaemonSet},
};

pub async fn examine(
    setup: &Setup,
    kubeconfig: &Path,
    findings: &mut Findings,
) -> Result<(), Problem> {
    let admin = Client::new(kubeconfig::load(kubeconfig, &mut CredentialFiles::default())?);
    let failed =
        |failure| admin.explain("", "survey the cluster with --admin-kubeconfig", &failure);
    let ours = snapshot::take(&setup.name, &setup.config, None, setup.sandbox()).await?.node;

    let (nodes, _) = list::<Node>(&admin, paths::NODES, "").await.map_err(failed)?;
    let is_registered = nodes.iter().any(|node| node.metadata.name == setup.name.as_str());
    let is_owner = setup.config.node.mode == Mode::Owner;
    if is_registered
        && is_owner
        && setup.config.endpoint.is_some()
        && control::status(&setup.state).is_ok()
    {
        findings.note(endpoint::call(&admin, &setup.name).await);
    }
    // A companion's Node is a kubelet's, which the cluster is right to count.
    if !is_owner {
        return Ok(());
    }

    let sets: Vec<DaemonSet> =
        list_if_served(&admin, "/apis/apps/v1/daemonsets").await.map_err(failed)?;
    let deployments: Vec<Partial> =
        list_if_served(&admin, "/apis/apps/v1/deployments").await.map_err(failed)?;
    let services: Vec<Partial> =
        list_if_served(&admin, "/api/v1/services").await.map_err(failed)?;
    let mut counting: Vec<Problem> =
        sets.iter().filter_map(|set| impact::daemon_set(set, &ours)).collect();
    if !counting.is_empty() {
        counting.extend(offer_policy(&admin).await);
    }
    let (leases, _) =
        list::<Partial>(&admin, &paths::leases("kube-system"), "").await.map_err(failed)?;
    let leases: Vec<String> = leases.into_iter().map(|lease| lease.metadata.name).collect();

    for (problems, otherwise) in [
        (counting, "No DaemonSet counts hostlet Nodes"),
        (
            Vec::from_iter(impact::pod_ranges(&nodes, pod_range(&admin).await)),
            "Pod address ranges are not running out",
        ),
        (
            Vec::from_iter(impact::cloud_controller(&nodes, &leases, &ours)),
            "No cloud controller is known to delete hostlet Nodes",
        ),
        (Vec::from_iter(impact::topology_hints(&services)), "No Service uses topology hints"),
        (
            deployments.iter().filter_map(impact::autoscaler).collect(),
            "There is no sign of an autoscaler that counts Nodes",
        ),
        (Vec::from_iter(impact::kindnet(&sets)), "The network is not kind's"),
    ] {
        problems.iter().for_each(|problem| findings.warn(problem));
        if problems.is_empty() {
            findings.note(Ok(otherwise.into()));
        }
    }
    Ok(())
}

/// The registry serves none of these kinds.
async fn list_if_served<T: DeserializeOwned>(
    admin: &Client,
    path: &str,
) -> Result<Vec<T>, ApiError> {
    match list(admin, path, "").await {
        Err(ApiError::NotFound) => Ok(Vec::new()),
        listed => Ok(listed?.0),
    }
}

async fn offer_policy(admin: &Client) -> Option<Problem> {
    for version in POLICY_VERSIONS {
        let path =
            format!("/apis/admissionregistration.k8s.io/{version}/mutatingadmissionpolicies");
        if admin.get::<IgnoredAny>(&path).await.is_ok() {
            return Some(Problem::new(
                Reason::DaemonSet,
                "This cluster can add that patch by itself, to every DaemonSet as it is next written",
                format!("hostlet manifests --daemonset-policy={version} | kubectl apply -f -"),
            ));
        }
    }
    None
}

/// The API does not tell it, but kubeadm keeps its own settings there.
async fn pod_range(admin: &Client) -> Option<IpNet> {
    let stored: Value =
        admin.get("/api/v1/namespaces/kube-system/configmaps/kubeadm-config").await.ok()?;
    let config: Value =
        serde_saphyr::from_str(stored["data"]["ClusterConfiguration"].as_str()?).ok()?;
    config["networking"]["podSubnet"].as_str()?.split(',').next()?.parse().ok()
}
