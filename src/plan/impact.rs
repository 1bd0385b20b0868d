//! What a Node that runs no pods does to the cluster around it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::keys::HOST_LABEL;
use crate::model::{
    meta::{Metadata, Partial},
    node::Node,
    problem::{Problem, Reason},
    selector::Selector,
    taint::Taint,
    text::{abbreviate_list, shell_word},
};

/// How many Nodes a /16 of pod addresses has room for.
const USUAL_ROOM: usize = 256;
/// By their source, these keep a Node whose providerID is not theirs.
const SPARING_PROVIDERS: [&str; 3] = ["aws", "azure", "gce"];
/// k3s and RKE2 take every Node to exist, and kind has no cloud controller.
const HARMLESS_PROVIDERS: [&str; 3] = ["k3s", "kind", "rke2"];

#[derive(Debug, Deserialize)]
pub struct DaemonSet {
    metadata: Metadata,
    spec: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    fn covers(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

/// If the DaemonSet would count `node`, the problem with the patch that prevents it.
pub fn daemon_set(set: &DaemonSet, node: &Node) -> Option<Problem> {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let pod = &set.spec["template"]["spec"];
    let labels = &node.metadata.labels;
    let tolerations = Vec::<Toleration>::deserialize(&pod["tolerations"]).unwrap_or_default();
    let match_labels = BTreeMap::deserialize(&pod["nodeSelector"]).unwrap_or_default();
    let mut terms = pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
        .as_array()
        .cloned()
        .unwrap_or(vec![json!({})]);
    let admits = |term: &Value| {
        let fields = Selector::deserialize(json!({"matchExpressions": term["matchFields"]}))
            .unwrap_or_default();
        Selector::deserialize(term).is_ok_and(|selector| selector.matches_labels(labels))
            && fields.matches(|_| Some(&node.metadata.name))
    };
    let mut barriers = node.spec.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
    let counts = barriers
        .all(|taint| tolerations.iter().any(|toleration| toleration.covers(taint)))
        && (Selector { match_labels, ..Selector::default() }).matches_labels(labels)
        && terms.iter().any(admits);
    if !counts {
        return None;
    }
    // Terms are alternatives, so each of them must exclude hostlets.
    for term in &mut terms {
        let mut expressions = term["matchExpressions"].as_array().cloned().unwrap_or_default();
        expressions.push(json!({"key": HOST_LABEL, "operator": "DoesNotExist"}));
        term.as_object_mut()?.insert("matchExpressions".into(), expressions.into());
    }
    let affinity = json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}});
    let patch =
        shell_word(&json!({"spec": {"template": {"spec": {"affinity": affinity}}}}).to_string());
    let Metadata { namespace, name, .. } = &set.metadata;
    Some(Problem::new(
        Reason::DaemonSet,
        format!("DaemonSet {namespace}/{name} counts hostlet Nodes, so its rollouts would stall"),
        format!("kubectl -n {namespace} patch daemonset {name} --type=merge -p {patch}"),
    ))
}

/// `range` is the cluster's range of pod addresses, if it could be found.
pub fn pod_ranges(nodes: &[Node], range: Option<IpNet>) -> Option<Problem> {
    let taken: Vec<IpNet> =
        nodes.iter().filter_map(|node| node.spec.pod_cidr.parse().ok()).collect();
    let size = taken.first()?.prefix_len();
    let ours = nodes
        .iter()
        .filter(|node| {
            node.metadata.labels.contains_key(HOST_LABEL) && !node.spec.pod_cidr.is_empty()
        })
        .count();
    let room =
        range.and_then(|range| 1_usize.checked_shl(size.checked_sub(range.prefix_len())?.into()));
    let supply = match (nodes.len() - taken.len(), room) {
        (0, Some(room)) if taken.len() * 2 <= room => return None,
        (0, Some(room)) => format!("{} of {room} are left", room.saturating_sub(taken.len())),
        (0, None) if taken.len() * 2 <= USUAL_ROOM => return None,
        (0, None) => format!("{} are taken", taken.len()),
        (without, _) => format!("they have run out, and {without} Nodes have none"),
    };
    Some(Problem::new(
        Reason::PodRanges,
        format!(
            "Each Node takes a /{size} of pod addresses, and hostlets hold {ours} that they will \
             not use: {supply}"
        ),
        "Count hostlets in when you size kube-controller-manager's --cluster-cidr: a /16 holds \
         256 of /24.",
    ))
}

/// `leases` are the names of those in kube-system, and `ours` is the Node that this host registers.
pub fn cloud_controller(nodes: &[Node], leases: &[String], ours: &Node) -> Option<Problem> {
    let others = nodes.iter().filter(|node| !node.metadata.labels.contains_key(HOST_LABEL));
    let provider =
        others.filter_map(|node| Some(node.spec.provider_id.split_once("://")?.0)).next();
    let sign = match provider {
        Some(provider) if HARMLESS_PROVIDERS.contains(&provider) => return None,
        Some(provider)
            if SPARING_PROVIDERS.contains(&provider) && !ours.spec.provider_id.is_empty() =>
        {
            return None;
        }
        Some(provider) => format!("Nodes from the provider {provider}"),
        None => {
            format!("the Lease {}", leases.iter().find(|name| name.contains("cloud-controller"))?)
        }
    };
    Some(Problem::new(
        Reason::CloudController,
        format!(
            "A cloud controller may delete a hostlet's Node while its host is down: this cluster \
             has {sign}"
        ),
        "hostlet registers again, with all that its file says. Most providers spare a Node whose providerID is not theirs, so leave node.provider_id at its default.",
    ))
}

/// Kubernetes withdraws all hints while one Ready Node has no zone.
pub fn topology_hints(services: &[Partial]) -> Option<Problem> {
    const KEYS: [&str; 2] =
        ["service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints"];
    let uses_hints = |service: &&Metadata| {
        KEYS.iter()
            .filter_map(|key| service.annotations.get(*key))
            .any(|mode| mode.eq_ignore_ascii_case("auto"))
    };
    let hinted = services.iter().map(|service| &service.metadata).filter(uses_hints);
    let names: Vec<String> =
        hinted.map(|service| format!("{}/{}", service.namespace, service.name)).collect();
    if names.is_empty() {
        return None;
    }
    Some(Problem::new(
        Reason::TopologyHints,
        format!(
            "One Ready hostlet Node switches off the topology hints of {}",
            abbreviate_list(names)
        ),
        "Replace that annotation with spec.trafficDistribution, which does not look at Nodes.",
    ))
}

/// Recognises an autoscaler by the name that its Deployment usually has.
pub fn autoscaler(deployment: &Partial) -> Option<Problem> {
    let Metadata { namespace, name, .. } = &deployment.metadata;
    let remedy = if name.contains("cluster-autoscaler") {
        "Raise --max-nodes-total and --ok-total-unready-count by the number of hostlets, or their outage stops all scaling."
    } else if name.contains("dns-autoscaler") || name.contains("proportional-autoscaler") {
        "Give it --nodelabels with a label that only workers have, or it scales for cores that run no pods."
    } else if name == "tigera-operator" {
        "It sizes Typha by all uncordoned Nodes. On a small cluster, cordon hostlet's Nodes."
    } else {
        return None;
    };
    Some(Problem::new(
        Reason::Autoscaler,
        format!("{namespace}/{name} counts hostlet Nodes"),
        remedy,
    ))
}

pub fn kindnet(sets: &[DaemonSet]) -> Option<Problem> {
    sets.iter().find(|set| set.metadata.name == "kindnet")?;
    Some(Problem::new(
        Reason::Kindnet,
        "kind's CNI crashes if a Node's address is not on kind's own network",
        "Set node.addresses to the subnet that `docker network inspect kind` shows.",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object<T: serde::de::DeserializeOwned>(value: Value) -> T {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_cloud_is_a_risk_unless_it_is_known_to_spare_the_node() {
        let node = |id: &str| object::<Node>(json!({"metadata": {}, "spec": {"providerID": id}}));
        let leases = ["k3s-cloud-controller-manager".to_owned()];
        let warns =
            |theirs, ours| cloud_controller(&[node(theirs)], &leases, &node(ours)).is_some();
        assert!(!warns("k3s://a", "") && !warns("gce://p/z/a", "hostlet://db"));
        assert!(warns("gce://p/z/a", "") && warns("hcloud://1", "hostlet://db") && warns("", ""));
    }

    #[test]
    fn a_few_pod_ranges_of_an_unknown_supply_are_no_risk() {
        let node = object::<Node>(json!({"metadata": {}, "spec": {"podCIDR": "10.0.0.0/24"}}));
        assert_eq!(pod_ranges(&vec![node.clone(); 3], None), None);
        assert!(pod_ranges(&vec![node; 200], None).is_some());
    }

    #[test]
    fn hinted_services_autoscalers_and_kindnet_are_named() {
        let named = |name: &str, mode: &str| json!({"metadata": {"namespace": "n", "name": name, "annotations": {"service.kubernetes.io/topology-mode": mode}}, "spec": {}});
        let services = [object(named("a", "Auto")), object(named("b", "Disabled"))];
        assert!(topology_hints(&services).unwrap().cause.ends_with("hints of n/a"));
        let counts = |name| autoscaler(&object(named(name, ""))).is_some();
        assert_eq!(
            ["aws-cluster-autoscaler", "kube-dns-autoscaler", "web"].map(counts),
            [true, true, false]
        );
        assert!(kindnet(&[object(named("kindnet", ""))]).is_some());
    }
}
