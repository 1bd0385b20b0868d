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
use super::{
    conditions::READY,
    entry::{Entry, set_condition},
};
use crate::model::{
    node::Condition,
    nodeset::{Applied, EntryDigest, InternedStr, NodeSet, SetStatus},
    text::{abbreviate_list, one_line},
};

/// How many Nodes that run pods a set may evict them from, unless its spec confirms more.
const MAX_UNCONFIRMED_EVICTIONS: usize = 3;

pub type Nodes = HashMap<String, NodeSummary>;

/// The reason of a set's Ready condition while that is False.
#[derive(Debug, Clone, Copy, PartialEq, EnumString, IntoStaticStr)]
pub enum NotReady {
    Applying,
    Conflict,
    Deleting,
    HoldingStill,
    InvalidSpec,
    NoMembers,
    SelectsOwnOutput,
    TooFewNodes,
    WouldEvictPods,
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

/// What a plan is put together from.
#[derive(Default)]
struct Draft {
    members: BTreeSet<InternedStr>,
    applied: Vec<Applied>,
    edits: Vec<Edit>,
    /// Each key, with its Node, for which another writer has another value.
    conflicts: Vec<String>,
    /// The members that are not given a NoExecute taint.
    spared: BTreeSet<InternedStr>,
}

impl PlacementInput<'_> {
    pub fn plan(&self, now: Timestamp) -> Plan {
        let old = &self.set.status;
        let mut draft = Draft::default();
        let verdict = match &self.rule {
            _ if self.set.metadata.deletion_timestamp.is_some() => {
                self.plan_entries(None, &mut draft);
                Err((
                    NotReady::Deleting,
                    self.last_error.unwrap_or("its entries are being removed").into(),
                ))
            }
            Err(fault) => {
                draft.members.clone_from(&old.members);
                draft.applied.clone_from(&old.applied);
                Err(fault.clone())
            }
            Ok(rule) => {
                let outage = rule.outage();
                draft.members = self.members(rule, outage.is_some(), &mut draft.conflicts);
                self.plan_entries(Some(rule), &mut draft);
                match outage {
                    Some(outage) => Err((NotReady::HoldingStill, outage)),
                    None => self.verdict(rule, &draft),
                }
            }
        };
        let mut status = SetStatus {
            observed_generation: self.set.metadata.generation,
            replicas: draft.members.len(),
            members: draft.members,
            applied: draft.applied,
            conditions: old.conditions.clone(),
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
        Plan { status, edits: draft.edits }
    }

    fn verdict(&self, rule: &Rule, draft: &Draft) -> Result<(), (NotReady, String)> {
        let have = draft.members.len();
        let want = rule.spec.replicas.unwrap_or(0);
        if let Some(error) = self.last_error
            && !draft.edits.is_empty()
        {
            Err((NotReady::WriteFailed, error.into()))
        } else if !draft.spared.is_empty() {
            let spared = abbreviate_list(&draft.spared);
            let message = format!(
                "its NoExecute taint would evict the pods of {spared}; if you mean that, set \
spec.evictPods to true"
            );
            Err((NotReady::WouldEvictPods, message))
        } else if !draft.conflicts.is_empty() {
            let conflicts = abbreviate_list(&draft.conflicts);
            Err((NotReady::Conflict, format!("another writer has another value for {conflicts}")))
        } else if have < want {
            Err((NotReady::TooFewNodes, format!("only {have} of {want} Nodes qualify")))
        } else if !draft.edits.is_empty() {
            Err((NotReady::Applying, "Nodes are being changed".into()))
        } else if have == 0 && rule.spec.replicas.is_none() {
            Err((NotReady::NoMembers, "no Node qualifies".into()))
        } else {
            Ok(())
        }
    }

    /// Whether a NoExecute taint must wait for confirmation before it reaches a Node that runs pods.
    fn withholds_evictions(&self, rule: &Rule, members: &BTreeSet<InternedStr>) -> bool {
        if rule.spec.evict_pods || !rule.template.values().any(evicts_pods) {
            return false;
        }
        let members = members.iter().filter_map(|name| self.nodes.get(name.as_str()));
        members.filter(|node| node.runs_pods).count() > MAX_UNCONFIRMED_EVICTIONS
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

    /// Fills in the next record for the draft's members, and the edits that it covers.
    fn plan_entries(&self, rule: Option<&Rule>, draft: &mut Draft) {
        let Draft { members, applied, edits, conflicts, spared } = draft;
        let withholds = rule.is_some_and(|rule| self.withholds_evictions(rule, members));
        let recorded = &self.set.status.applied;
        let names: BTreeSet<&InternedStr> =
            recorded.iter().flat_map(|applied| &applied.nodes).chain(&*members).collect();
        let mut record = BTreeMap::<BTreeSet<EntryDigest>, BTreeSet<InternedStr>>::new();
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
                } else if !node.has(digest) && withholds && node.runs_pods && evicts_pods(entry) {
                    spared.insert(name.clone());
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
        applied.extend(record.into_iter().map(|(entries, nodes)| Applied { entries, nodes }));
    }
}

fn evicts_pods(entry: &Entry) -> bool {
    matches!(entry, Entry::Taint(taint) if taint.effect == "NoExecute")
}
