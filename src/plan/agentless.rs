//! The Node of a host that cannot run the agent.

use super::{
    adoption::{self, HOLDER_ANNOTATION},
    conditions::READY,
    desired::Desired,
    entry::Entry,
    record::Source,
};
use crate::model::{
    check::Outcome,
    declared::AgentlessHost,
    facts::System,
    node::{Address, Condition, Node},
    problem::{Problem, Reason},
    text::{abbreviate_list, one_line},
};

/// No node may set this on itself, so none can pass its Node off as the controller's to delete.
pub const LABEL: &str = "node-restriction.kubernetes.io/hostlet-agentless";
pub const HOLDER: &str = "hostlet-controller";

/// Whether the controller made this Node, and no agent has taken it since.
pub fn is_agentless(node: &Node) -> bool {
    node.metadata.labels.contains_key(LABEL)
        && adoption::is_hostlets(node)
        && adoption::holder(node).is_none_or(|holder| holder == HOLDER)
}

/// `probe` is `None` until it has a verdict.
pub fn desired(
    host: &AgentlessHost,
    probe: Option<&Outcome>,
    observed: Option<&Node>,
    server_version: &str,
) -> Desired {
    let mut desired = Desired::declared(host.name.clone(), &host.declared);
    desired.add_harmless_defaults();
    desired.add_info(&System::default(), Some(server_version));
    desired.add(&Source::Hostlet, [Entry::annotation(HOLDER_ANNOTATION, HOLDER)]);
    // Unrecorded, since an agent that takes the Node over could not remove the label.
    desired.add(
        &Source::Core,
        [Entry::label(LABEL, true), Entry::Addresses(vec![Address::internal(host.address)])],
    );
    let ready = match probe {
        Some(Outcome::Pass) => Some(Condition::new(
            READY,
            true,
            "ProbeAnswers",
            "the host answers; it has no agent, and runs no pods",
        )),
        // Once the Lease has run out, the node controller's Unknown stands.
        Some(Outcome::Fail(why))
            if observed.is_some_and(|node| node.is_true(READY) == Some(true)) =>
        {
            Some(Condition::new(READY, false, "ProbeFails", &one_line(why, 256)))
        }
        _ => None,
    };
    desired.add(&Source::Core, ready.map(Entry::Condition));
    desired
}

/// Whether the Nodes that the file no longer lists may be deleted. `cap` is `controller.prune`.
pub fn may_prune(dropped: &[&str], listed: usize, cap: usize) -> Result<bool, Problem> {
    if cap == 0 || dropped.is_empty() {
        return Ok(false);
    }
    if dropped.len() <= cap && listed > 0 {
        return Ok(true);
    }
    let cause = format!(
        "{} hosts have left the configuration ({}) and {listed} remain, so none is deleted",
        dropped.len(),
        abbreviate_list(dropped)
    );
    Err(Problem::new(
        Reason::TooManyToPrune,
        cause,
        "Restore the file, raise controller.prune, or delete them with kubectl.",
    ))
}
