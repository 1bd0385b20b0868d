//! What a Node that runs no pods does to the cluster around it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::keys::HOST_LABEL;
use crate::model::{
    meta::Metadata,
    node::Node,
    problem::{Problem, Reason},
    selector::Selector,
    taint::Taint,
    text::shell_word,
};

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

/// `leases` are the names of those in kube-system.
pub fn cloud_controller(nodes: &[Node], leases: &[String]) -> Option<Problem> {
    let providers = nodes
        .iter()
        .filter(|node| !node.metadata.labels.contains_key(HOST_LABEL))
        .filter_map(|node| node.spec.provider_id.split_once("://"));
    let sign = leases
        .iter()
        .find(|name| name.contains("cloud-controller"))
        .map(|name| format!("the Lease {name}"));
    let sign = sign
        .or(providers.map(|(provider, _)| format!("Nodes from the provider {provider}")).next())?;
    Some(Problem::new(
        Reason::CloudController,
        format!(
            "A cloud controller may delete a hostlet's Node while its host is down: this cluster \
             has {sign}"
        ),
        "hostlet registers again, with all that its file says. Most providers spare a Node whose providerID is not theirs, so leave node.provider_id at its default.",
    ))
}
