//! What the reconciler may do with the Node that it finds, or with its absence.

use super::{
    adoption::{self, Claim, ProcessIdentity},
    inputs::{Host, Inputs, Role},
    keys::AGENTLESS_LABEL,
    record::Record,
};
use crate::model::{
    node::Node,
    problem::{Problem, Reason},
};

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// Create the Node, or update it.
    Write,
    /// An agent has taken an agentless host's Node, and may not remove the label that says so.
    RemoveAgentlessLabel,
    /// An agentless host has no Node, and gets none until it answers.
    Skip,
    Blocked(Problem),
}

/// What the reconciler remembers between passes.
#[derive(Debug, Default)]
pub struct Ownership {
    pub claim: Claim,
    was_registered: bool,
    /// Whether the last pass found another hostlet's Node.
    saw_rival: bool,
}

impl Ownership {
    /// `renewing` is whether this process, which `holder` names, has kept the Lease alive.
    pub fn decide(
        &mut self,
        inputs: &Inputs,
        node: Option<&Node>,
        holder: &str,
        renewing: bool,
    ) -> Decision {
        let name = &inputs.name;
        if let Some(problem) = node.and_then(Record::unreadable_format) {
            return Decision::Blocked(problem);
        }
        let blocked =
            |reason, cause: String, remedy| Decision::Blocked(Problem::new(reason, cause, remedy));
        match (&inputs.role, node) {
            (Role::Owner(host), Some(node)) => self.may_update(host, node, holder, renewing),
            (Role::Owner(host), None) if self.was_registered && !host.recreate => blocked(
                Reason::NodeDeleted,
                format!("Node {name} was deleted, and node.recreate is false"),
                "Restart hostlet to register again.",
            ),
            (Role::Owner(_), None) if self.saw_rival => {
                self.saw_rival = false;
                let cause = format!("Node {name} was deleted while another hostlet held it");
                blocked(Reason::NameTaken, cause, "That one gets a moment to create it again.")
            }
            (Role::Owner(_), None) => Decision::Write,

            (Role::Companion, None) => blocked(
                Reason::NoNode,
                format!("The kubelet has not created Node {name}"),
                "Start the kubelet, or set node.name to the name that it uses.",
            ),
            // An owner and a companion would share one record, and remove each other's entries.
            (Role::Companion, Some(node)) if adoption::is_hostlets(node) => blocked(
                Reason::NoKubelet,
                format!("Node {name} is a hostlet's own, not a kubelet's"),
                "Start the kubelet, or set node.mode = \"owner\".",
            ),
            (Role::Companion, Some(_)) => Decision::Write,

            (Role::Agentless { .. }, None) if inputs.role.renews_lease() => Decision::Write,
            (Role::Agentless { .. }, None) => Decision::Skip,
            (Role::Agentless { .. }, Some(node)) if adoption::is_agentless(node) => Decision::Write,
            (Role::Agentless { .. }, Some(node))
                if node.metadata.labels.contains_key(AGENTLESS_LABEL) =>
            {
                Decision::RemoveAgentlessLabel
            }
            (Role::Agentless { .. }, Some(_)) => blocked(
                Reason::NameTaken,
                format!(
                    "Node {name} is an agent's, a kubelet's or an administrator's, so it is left alone"
                ),
                "Remove or rename its entry in [[hosts]].",
            ),
        }
    }

    pub fn registered(&mut self) {
        self.was_registered = true;
        self.saw_rival = false;
    }

    fn may_update(&mut self, host: &Host, node: &Node, holder: &str, renewing: bool) -> Decision {
        let present = host.present_addresses.iter().copied();
        let advertised = host.addresses.iter().flatten().copied();
        let me = ProcessIdentity {
            holder,
            system: &host.system,
            addresses: &present.chain(advertised).collect::<Vec<_>>(),
            last_boot_id: host.last_boot_id.as_deref(),
        };
        match self.claim.may_write(&me, node, renewing) {
            Ok(()) => Decision::Write,
            Err(problem) => {
                self.saw_rival = adoption::is_hostlets(node);
                Decision::Blocked(problem)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        model::check::Outcome,
        plan::{
            keys::{HOLDER_ANNOTATION, HOST_LABEL},
            record,
        },
    };

    fn decide(role: Role, node: Option<&Node>) -> Result<Decision, Reason> {
        let inputs = Inputs {
            name: "n".parse().unwrap(),
            role,
            declared: Arc::default(),
            reports: Vec::new(),
            unapplied: Vec::new(),
        };
        match Ownership::default().decide(&inputs, node, "me", false) {
            Decision::Blocked(problem) => Err(problem.reason),
            decision => Ok(decision),
        }
    }

    fn agentless(outcome: Outcome) -> Role {
        Role::Agentless { address: [10, 0, 0, 1].into(), probe: Some(outcome) }
    }

    #[test]
    fn only_an_owner_or_a_host_that_answers_gets_a_new_node() {
        assert_eq!(decide(Role::Owner(Arc::default()), None), Ok(Decision::Write));
        assert_eq!(decide(Role::Companion, None), Err(Reason::NoNode));
        assert_eq!(decide(agentless(Outcome::Pass), None), Ok(Decision::Write));
        assert_eq!(decide(agentless(Outcome::Fail(String::new())), None), Ok(Decision::Skip));
    }

    #[test]
    fn the_controller_lets_go_of_a_node_that_an_agent_has_taken() {
        let mut node = Node::named("n");
        node.metadata.labels =
            [HOST_LABEL, AGENTLESS_LABEL].map(|key| (key.into(), "true".into())).into();
        assert_eq!(decide(agentless(Outcome::Pass), Some(&node)), Ok(Decision::Write));
        node.metadata.annotations.insert(HOLDER_ANNOTATION.into(), "an agent".into());
        assert_eq!(
            decide(agentless(Outcome::Pass), Some(&node)),
            Ok(Decision::RemoveAgentlessLabel)
        );
        node.metadata.labels.remove(AGENTLESS_LABEL);
        assert_eq!(decide(agentless(Outcome::Pass), Some(&node)), Err(Reason::NameTaken));
    }

    #[test]
    fn a_record_of_a_later_format_stops_every_write() {
        let mut node = Node::named("n");
        node.metadata.annotations.insert(record::ANNOTATION.into(), r#"{"version":2}"#.into());
        for role in [Role::Owner(Arc::default()), Role::Companion, agentless(Outcome::Pass)] {
            assert_eq!(decide(role, Some(&node)), Err(Reason::LaterFormat));
        }
    }
}
