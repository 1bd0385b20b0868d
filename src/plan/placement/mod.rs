//! Which Nodes a NodeSet should have, and what must be written for that.
//!
//! A set's record only ever comes from its own status. What a Node says about itself can make it a
//! member or not, but never makes an entry the set's to remove.

pub mod rule;
pub mod summary;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use strum::{EnumString, IntoStaticStr};

use self::{
    rule::Rule,
    summary::{Edit, NodeSummary},
};
use super::{conditions::READY, entry::set_condition};
use crate::model::{
    node::Condition,
    nodeset::{Applied, EntryDigest, InternedStr, NodeSet, SetStatus},
    text::{abbreviate_list, one_line},
};

pub type Nodes = HashMap<String, NodeSummary>;

/// The reason of a set's Ready condition while that is False.
#[derive(Debug, Clone, Copy, PartialEq, EnumString, IntoStaticStr)]
pub enum NotReady {
    Applying,
    Conflict,
    Deleting,
    HoldingStill,
    InvalidSpec,
    SelectsOwnOutput,
    TooFewNodes,
    WriteFailed,
}

/// One set, and what it needs to know of the rest.
pub struct PlacementInput<'a> {
    pub set: &'a NodeSet,
    /// The error is a reason and a message for why the spec is not acted on.
    pub rule: Result<&'a Rule, (NotReady, String)>,
    pub nodes: &'a Nodes,
    /// Whether another set records this entry on this Node.
    pub is_shared: &'a dyn Fn(&InternedStr, &EntryDigest) -> bool,
    /// Why the last edits failed.
    pub last_error: Option<&'a str>,
}

/// The status is written first, then the edits. Planning again after them finds less to do.
#[derive(Debug, PartialEq)]
pub struct Plan {
    pub status: SetStatus,
    pub edits: Vec<Edit>,
}

impl PlacementInput<'_> {
    pub fn plan(&self, now: Timestamp) -> Plan {
        let old = &self.set.status;
        let mut conflicts = Vec::new();
        let mut edits = Vec::new();
        let mut status =
            SetStatus { observed_generation: self.set.metadata.generation, ..old.clone() };
        let verdict = match &self.rule {
            _ if self.set.metadata.deletion_timestamp.is_some() => {
                status.members.clear();
                (status.applied, edits) = self.entries(&status.members, None, &mut conflicts);
                Err((
                    NotReady::Deleting,
                    self.last_error.unwrap_or("its entries are being removed").into(),
                ))
            }
            Err(fault) => Err(fault.clone()),
            Ok(rule) => {
                let outage = rule.outage();
                status.members = self.members(rule, outage.is_some(), &mut conflicts);
                (status.applied, edits) = self.entries(&status.members, Some(rule), &mut conflicts);
                let have = status.members.len();
                let want = rule.spec.replicas.unwrap_or(0);
                match (outage, self.last_error) {
                    (Some(outage), _) => Err((NotReady::HoldingStill, outage)),
                    (_, Some(last_error)) if !edits.is_empty() => {
                        Err((NotReady::WriteFailed, last_error.into()))
                    }
                    _ if !conflicts.is_empty() => Err((
                        NotReady::Conflict,
                        format!(
                            "another writer has another value for {}",
                            abbreviate_list(&conflicts)
                        ),
                    )),
                    _ if have < want => {
                        Err((NotReady::TooFewNodes, format!("only {have} of {want} Nodes qualify")))
                    }
                    _ if !edits.is_empty() => {
                        Err((NotReady::Applying, "Nodes are being changed".into()))
                    }
                    _ => Ok(()),
                }
            }
        };
        let ready = match verdict {
            Ok(()) => Condition::new(READY, true, "Applied", "every member has the template"),
            Err((reason, message)) => {
                Condition::new(READY, false, reason.into(), &one_line(&message, 1024))
            }
        };
        if !status.conditions.contains(&ready) {
            set_condition(&mut status.conditions, ready, now);
            status.conditions.iter_mut().for_each(|condition| condition.last_heartbeat_time = None);
        }
        status.replicas = status.members.len();
        Plan { status, edits }
    }

    /// Whether the Node has another value for this key, and it is not this set's alone to change.
    fn is_blocked(&self, node: &NodeSummary, wanted: &EntryDigest) -> bool {
        let is_ours_alone = |there| {
            self.set.status.records(&node.name, there) && !(self.is_shared)(&node.name, there)
        };
        node.get(&wanted.key).is_some_and(|there| there != wanted && !is_ours_alone(there))
    }

    /// Members stay while they qualify, and in an outage while they are candidates. Vacancies are
    /// filled in the order of names.
    fn members(
        &self,
        rule: &Rule,
        hold_still: bool,
        conflicts: &mut Vec<String>,
    ) -> BTreeSet<InternedStr> {
        let Some(replicas) = rule.spec.replicas else { return rule.qualified.clone() };
        let old = &self.set.status.members;
        let stays = |name: &&InternedStr| {
            rule.qualified.contains(*name)
                || hold_still
                    && self.nodes.get(name.as_str()).is_some_and(|node| rule.selects(node))
        };
        let staying = old.iter().filter(stays);
        let in_turn = staying.chain(rule.qualified.iter().filter(|name| !old.contains(*name)));
        let fits = |node: &&NodeSummary| {
            let blocked = rule.template.keys().find(|digest| self.is_blocked(node, digest));
            conflicts.extend(blocked.map(|digest| format!("{} on {}", digest.key, node.name)));
            blocked.is_none()
        };
        let members: BTreeSet<InternedStr> = in_turn
            .filter_map(|name| self.nodes.get(name.as_str()))
            .filter(fits)
            .take(replicas)
            .map(|node| node.name.clone())
            .collect();
        if members.len() == replicas {
            conflicts.clear();
        }
        members
    }

    /// The next record, and the edits that it covers.
    fn entries(
        &self,
        members: &BTreeSet<InternedStr>,
        rule: Option<&Rule>,
        conflicts: &mut Vec<String>,
    ) -> (Vec<Applied>, Vec<Edit>) {
        let recorded = &self.set.status.applied;
        let names: BTreeSet<&InternedStr> =
            recorded.iter().flat_map(|applied| &applied.nodes).chain(members).collect();
        let mut record = BTreeMap::<BTreeSet<EntryDigest>, BTreeSet<InternedStr>>::new();
        let mut edits = Vec::new();
        for node in names.into_iter().filter_map(|name| self.nodes.get(name.as_str())) {
            let name = &node.name;
            let mut kept = BTreeSet::new();
            let template = match rule {
                Some(rule) if members.contains(name) => Some(&rule.template),
                _ => None,
            };
            let mut edit = Edit { node: name.clone(), ..Edit::default() };
            for digest in self.set.status.recorded_on(name).filter(|digest| node.has(digest)) {
                if template.is_some_and(|template| template.contains_key(digest)) {
                    kept.insert(digest.clone());
                } else if !(self.is_shared)(name, digest) {
                    kept.insert(digest.clone());
                    edit.remove.push(digest.clone());
                }
            }
            for (digest, entry) in template.into_iter().flatten() {
                if self.is_blocked(node, digest) {
                    conflicts.push(format!("{} on {name}", digest.key));
                } else if !node.has(digest) {
                    kept.insert(digest.clone());
                    edit.add.push(entry.clone());
                } else if !kept.contains(digest) && (self.is_shared)(name, digest) {
                    // Two sets that agree both record the entry, and the last to drop it removes it.
                    kept.insert(digest.clone());
                }
            }
            if !kept.is_empty() {
                record.entry(kept).or_default().insert(name.clone());
            }
            if !edit.add.is_empty() || !edit.remove.is_empty() {
                edits.push(edit);
            }
        }
        (record.into_iter().map(|(entries, nodes)| Applied { entries, nodes }).collect(), edits)
    }
}
