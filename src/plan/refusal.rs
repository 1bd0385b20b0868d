//! What to do when the API server refuses a write: find the entry at fault, and say how to fix it.

use serde_json::json;

use super::{
    entry::{Entry, Key},
    record::SourceId,
    write::Change,
};
use crate::model::{
    names::{NodeName, is_under},
    problem::{Problem, Reason},
    text::{abbreviate_list, one_line, shell_word},
};

/// Whether the NodeRestriction admission plugin keeps a node from setting this label on itself.
pub fn is_restricted_label(key: &str) -> bool {
    const ALLOWED: [&str; 10] = [
        "kubernetes.io/hostname",
        "kubernetes.io/os",
        "kubernetes.io/arch",
        "beta.kubernetes.io/os",
        "beta.kubernetes.io/arch",
        "beta.kubernetes.io/instance-type",
        "topology.kubernetes.io/zone",
        "topology.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/region",
    ];
    (is_under(key, "kubernetes.io") || is_under(key, "k8s.io"))
        && !is_under(key, "node.kubernetes.io")
        && !is_under(key, "kubelet.kubernetes.io")
        && !ALLOWED.contains(&key)
}

/// Whether a node's own credential can be expected to fail at this on an existing Node. Only the
/// server knows, so this orders attempts and words advice, and never rules a change out.
pub fn needs_administrator(change: &Change) -> bool {
    match change.key() {
        Key::Label(key) => is_restricted_label(&key),
        Key::Taint(_) => true,
        _ => false,
    }
}

/// What each attempt to create the Node includes, from everything down to hostlet's own entries.
/// Taints go last because a node may not add them later.
pub const CREATE_ATTEMPTS: [fn(&Change) -> bool; 4] = [
    |_| true,
    |change| !matches!(change.key(), Key::Label(key) if is_restricted_label(&key)),
    |change| is_hostlets(change) || matches!(change.key(), Key::Taint(_)),
    |change| is_hostlets(change) && change.key() != Key::ProviderId,
];

fn is_hostlets(change: &Change) -> bool {
    matches!(change, Change::Set(_, SourceId::Core | SourceId::Hostlet))
}

/// Splits a refused batch in two, the likelier to succeed first.
pub fn split(batch: Vec<Change>) -> [Vec<Change>; 2] {
    let (mut suspect, mut ordinary): (Vec<_>, Vec<_>) =
        batch.into_iter().partition(needs_administrator);
    if suspect.is_empty() {
        suspect = ordinary.split_off(ordinary.len() / 2);
    } else if ordinary.is_empty() {
        ordinary = suspect.split_off(suspect.len() / 2);
    }
    [ordinary, suspect]
}

#[derive(Debug, Clone, PartialEq)]
pub struct Refusal {
    pub change: Change,
    /// The server's words.
    pub message: String,
}

pub fn problem(node: &NodeName, refusals: &[&Refusal]) -> Option<Problem> {
    let first = refusals.first()?;
    let keys = abbreviate_list(refusals.iter().map(|refusal| refusal.change.key()));
    let said = one_line(&first.message, 300);
    let rule = if needs_administrator(&first.change) {
        ". NodeRestriction lets no node make this change to itself"
    } else {
        ""
    };
    let commands: Vec<String> =
        refusals.iter().filter_map(|refusal| command(node, &refusal.change)).take(8).collect();
    let remedy = if first.change.key() == Key::ProviderId {
        format!("A providerID is set only once. Restore it, or run: kubectl delete node {node}")
    } else if commands.is_empty() {
        "Check this credential's rights to nodes/status, and the admission policies.".to_owned()
    } else {
        format!("Undo it in the configuration, or as an administrator run: {}", commands.join("; "))
    };
    Some(Problem::new(
        Reason::Refused,
        format!("The API server refused {keys} ({said}){rule}"),
        remedy,
    ))
}

/// The `kubectl` command that makes `change`.
pub fn command(node: &NodeName, change: &Change) -> Option<String> {
    let set =
        |verb, entry: String| format!("{verb} node {node} {} --overwrite", shell_word(&entry));
    let remove = |verb, key: &str| format!("{verb} node {node} {}", shell_word(&format!("{key}-")));
    let resource = |name: &str, amount| {
        let patch = json!({"status": {"capacity": {name: amount}, "allocatable": {name: amount}}});
        let patch = shell_word(&patch.to_string());
        format!("patch node {node} --subresource=status --type=merge -p {patch}")
    };
    let arguments = match change {
        Change::Set(Entry::Label(key, value), _) => set("label", format!("{key}={value}")),
        Change::Set(Entry::Taint(taint), _) => set("taint", taint.to_string()),
        // A longer value would be cut in a message, and the command would then be wrong.
        Change::Set(Entry::Annotation(key, value), _) if one_line(value, 200) == *value => {
            set("annotate", format!("{key}={value}"))
        }
        Change::Set(Entry::Resource { name, capacity, .. }, _) => resource(name, Some(capacity)),
        Change::Remove(Key::Label(key)) => remove("label", key),
        Change::Remove(Key::Annotation(key)) => remove("annotate", key),
        Change::Remove(Key::Taint(identity)) => remove("taint", identity),
        Change::Remove(Key::Resource(name)) => resource(name, None),
        _ => return None,
    };
    Some(format!("kubectl {arguments}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::taint::Taint;

    fn label(key: &str) -> Change {
        Change::Set(Entry::label(key, ""), SourceId::Config)
    }

    #[test]
    fn restricted_labels_are_known() {
        for key in ["node-role.kubernetes.io/db", "topology.kubernetes.io/rack", "a.k8s.io/b"] {
            assert!(is_restricted_label(key), "{key}");
        }
        for key in ["rack", "feature.node.kubernetes.io/x", "topology.kubernetes.io/zone"] {
            assert!(!is_restricted_label(key), "{key}");
        }
    }

    #[test]
    fn a_split_isolates_suspects_and_always_shrinks() {
        let role = label("node-role.kubernetes.io/db");
        let halves = split(vec![label("a"), role.clone(), label("b")]);
        assert_eq!(halves, [vec![label("a"), label("b")], vec![role.clone()]]);
        for batch in [vec![label("a"), label("b")], vec![role.clone(), role]] {
            assert_eq!(split(batch).map(|half| half.len()), [1, 1]);
        }
    }

    #[test]
    fn the_remedy_is_a_command() {
        let change =
            Change::Set(Entry::Taint(Taint::new("a/b", "c", "NoSchedule")), SourceId::Config);
        let refusal = Refusal { change, message: "not allowed".into() };
        let problem = problem(&"db".parse().unwrap(), &[&refusal]).unwrap();
        assert!(problem.cause.contains("NodeRestriction"));
        assert!(problem.remedy.ends_with("kubectl taint node db a/b=c:NoSchedule --overwrite"));
    }
}
