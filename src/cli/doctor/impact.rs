//! Gathers what [`crate::plan::impact`] needs to judge a cluster.

use std::path::Path;

use ipnet::IpNet;

use serde_json::Value;

use super::findings::Findings;
use crate::{
    agent::snapshot,
    cli::options::Setup,
    cluster::{ApiError, Client, CredentialFiles, kubeconfig, paths, watch::list},
    model::{declared::Mode, meta::Partial, node::Node, problem::Problem},
    plan::impact,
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
    let sets = match list(&admin, "/apis/apps/v1/daemonsets", "").await {
        Err(ApiError::NotFound) => Vec::new(),
        // A companion's Node is a kubelet's, which DaemonSets should count.
        Ok(_) if setup.config.node.mode == Mode::Companion => Vec::new(),
        listed => listed.map_err(failed)?.0,
    };
    let (leases, _) =
        list::<Partial>(&admin, &paths::leases("kube-system"), "").await.map_err(failed)?;
    let leases: Vec<String> = leases.into_iter().map(|lease| lease.metadata.name).collect();

    for (problems, otherwise) in [
        (
            sets.iter().filter_map(|set| impact::daemon_set(set, &ours)).collect(),
            "No DaemonSet counts hostlet Nodes",
        ),
        (
            Vec::from_iter(impact::pod_ranges(&nodes, pod_range(&admin).await)),
            "Pod address ranges are not running out",
        ),
        (
            Vec::from_iter(impact::cloud_controller(&nodes, &leases)),
            "There is no sign of a cloud controller",
        ),
    ] {
        problems.iter().for_each(|problem| findings.warn(problem));
        if problems.is_empty() {
            findings.note(Ok(otherwise.into()));
        }
    }
    Ok(())
}

/// The API does not tell it, but kubeadm keeps its own settings there.
async fn pod_range(admin: &Client) -> Option<IpNet> {
    let stored: Value =
        admin.get("/api/v1/namespaces/kube-system/configmaps/kubeadm-config").await.ok()?;
    let config: Value =
        serde_saphyr::from_str(stored["data"]["ClusterConfiguration"].as_str()?).ok()?;
    config["networking"]["podSubnet"].as_str()?.split(',').next()?.parse().ok()
}
