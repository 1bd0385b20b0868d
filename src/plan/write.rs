//! The smallest writes that make the observed Node the desired one.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{
    desired::Desired,
    entry::{Entry, Key},
    record::{Record, SourceId},
};
use crate::model::node::Node;

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    Set(Entry, SourceId),
    Remove(Key),
}

impl Change {
    pub fn key(&self) -> Key {
        match self {
            Self::Set(entry, _) => entry.key(),
            Self::Remove(key) => key.clone(),
        }
    }

    pub fn is_done_on(&self, node: &Node) -> bool {
        match self {
            Self::Set(entry, _) => entry.is_on(node),
            Self::Remove(key) => !key.is_on(node),
        }
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Set(Entry::Label(key, value), _) => write!(f, "set label {key}={value}"),
            Self::Set(Entry::Condition(c), _) => write!(f, "set {}={}", c.r#type, c.status),
            Self::Set(entry, _) => write!(f, "set {}", entry.key()),
            Self::Remove(key) => write!(f, "removed {key}"),
        }
    }
}

/// What must change. `owned` says which entries are hostlet's to remove.
///
/// An entry that someone else has already given the desired value stays theirs.
pub fn changes(desired: &Desired, observed: &Node, owned: &Record) -> Vec<Change> {
    let needs_write = |key: &Key, entry: &Entry, source: &SourceId| match owned.0.get(key) {
        // The source that last won this key may still give it, once it can be read.
        Some(recorded)
            if desired.is_unread(recorded) && recorded.precedence() > source.precedence() =>
        {
            false
        }
        Some(recorded) => recorded != source || !entry.is_on(observed),
        None => desired.obsolete.contains(key) || !entry.is_on(observed),
    };
    let sets =
        desired.entries.iter().filter(|(key, (entry, source))| needs_write(key, entry, source));
    let sets = sets.map(|(_, (entry, source))| Change::Set(entry.clone(), source.clone()));

    let recorded =
        owned.0.iter().filter(|(_, source)| !desired.is_unread(source)).map(|(key, _)| key);
    let unrecorded = desired.obsolete.iter().filter(|key| !owned.0.contains_key(key));
    let removals = recorded.chain(unrecorded).filter(|key| !desired.entries.contains_key(key));
    sets.chain(removals.cloned().map(Change::Remove)).collect()
}

/// The conditions that are already right. Setting them again is the status heartbeat.
pub fn restated_conditions(desired: &Desired, observed: &Node) -> Vec<Change> {
    let entries = desired.entries.values().cloned();
    entries
        .filter(|(entry, _)| matches!(entry, Entry::Condition(_)) && entry.is_on(observed))
        .map(|(entry, source)| Change::Set(entry, source))
        .collect()
}

/// `observed` with `changes` made, and with the record of them.
pub fn apply(observed: &Node, owned: &Record, changes: &[Change], now: Timestamp) -> Node {
    let mut node = observed.clone();
    let mut record = owned.clone();
    for change in changes {
        match change {
            Change::Set(entry, _) => entry.set_on(&mut node, now),
            Change::Remove(key) => key.remove_from(&mut node),
        }
        match change {
            Change::Set(_, SourceId::Core) | Change::Remove(_) => record.0.remove(&change.key()),
            Change::Set(_, source) => record.0.insert(change.key(), source.clone()),
        };
    }
    record.write(&mut node);
    node
}

/// The whole Node for a create, with the entries that `include` accepts.
pub fn creation(desired: &Desired, include: impl Fn(&Change) -> bool, now: Timestamp) -> Node {
    let empty = Node::named(&desired.name);
    let owned = Record::default();
    let registration = desired.registration_taints.iter().cloned().map(Entry::Taint);
    let mut changes = changes(desired, &empty, &owned);
    changes.extend(registration.map(|taint| Change::Set(taint, SourceId::Core)));
    changes.retain(include);
    apply(&empty, &owned, &changes, now)
}

/// A JSON merge patch from `observed` to `wanted` that fails if the Node has changed since.
pub fn patch(observed: &Node, wanted: &Node) -> Value {
    let mut patch = difference(&json!(observed), &json!(wanted));
    patch["metadata"]["resourceVersion"] = observed.metadata.resource_version.as_str().into();
    patch
}

fn difference(before: &Value, after: &Value) -> Value {
    let (Some(before), Some(after)) = (before.as_object(), after.as_object()) else {
        return after.clone();
    };
    let mut patch = Map::new();
    for (key, old) in before.iter().filter(|(key, _)| !after.contains_key(*key)) {
        // Key by key, since `before` may hold only a part of the stored map.
        let removal = if old.is_object() { difference(old, &json!({})) } else { Value::Null };
        patch.insert(key.clone(), removal);
    }
    for (key, new) in after {
        match before.get(key) {
            Some(old) if old == new => None,
            Some(old) => patch.insert(key.clone(), difference(old, new)),
            None => patch.insert(key.clone(), new.clone()),
        };
    }
    Value::Object(patch)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::model::{node::Condition, quantity::Quantity, taint::Taint};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn desire(source: SourceId, entries: impl IntoIterator<Item = Entry>) -> Desired {
        let mut desired = Desired::empty("n".parse().unwrap());
        desired.add(&source, entries);
        desired
    }

    fn pending(desired: &Desired, node: &Node) -> Vec<Change> {
        changes(desired, node, &Record::read(node).unwrap_or_default())
    }

    /// Goes through the patch, as a server would.
    fn synced(desired: &Desired, node: &Node) -> Node {
        let owned = Record::read(node).unwrap_or_default();
        let mut stored = json!(node);
        json_patch::merge(
            &mut stored,
            &patch(node, &apply(node, &owned, &pending(desired, node), NOW)),
        );
        serde_json::from_value(stored).unwrap()
    }

    fn random_entry(rng: &mut Rng, writer: &str) -> Entry {
        let key = format!("{writer}/{}", rng.u8(..4));
        let value = rng.u8(..3);
        match rng.u8(..5) {
            0 => Entry::label(key, value),
            1 => Entry::annotation(key, value),
            2 => Entry::Taint(Taint::new(&key, &value.to_string(), "NoSchedule")),
            3 => Entry::resource(key, Quantity::count(value.into())),
            _ => Entry::Condition(Condition::new(&key, value == 0, "Why", "")),
        }
    }

    #[test]
    fn any_history_converges_and_spares_other_writers() {
        for seed in 0..200 {
            let rng = &mut Rng::with_seed(seed);
            let mut node = Node::named("n");
            let mut theirs = Node::named("n");
            for _ in 0..10 {
                let foreign = random_entry(rng, "theirs");
                foreign.set_on(&mut node, NOW);
                foreign.set_on(&mut theirs, NOW);
                random_entry(rng, "ours").key().remove_from(&mut node);

                let entries: Vec<_> = (0..rng.u8(..8)).map(|_| random_entry(rng, "ours")).collect();
                let desired = desire(SourceId::Config, entries);
                node = synced(&desired, &node);
                assert!(desired.entries.values().all(|(entry, _)| entry.is_on(&node)), "{seed}");
                assert_eq!(pending(&desired, &node), [], "seed {seed}");
            }
            assert_eq!(synced(&desire(SourceId::Config, []), &node), theirs, "seed {seed}");
        }
    }

    #[test]
    fn an_entry_that_was_already_right_stays_its_writers() {
        let label = Entry::label("role", "db");
        let mut node = Node::named("n");
        label.set_on(&mut node, NOW);
        let node = synced(&desire(SourceId::Config, [label.clone()]), &node);
        assert!(label.is_on(&synced(&desire(SourceId::Config, []), &node)));
    }

    #[test]
    fn an_unread_source_keeps_its_entries() {
        let node = synced(&desire(SourceId::Config, [Entry::label("a", 1)]), &Node::named("n"));
        for fallback in [None, Some(Entry::label("a", 2))] {
            let mut desired = desire(SourceId::Hostlet, fallback);
            desired.unread.insert(SourceId::Config, true);
            assert_eq!(pending(&desired, &node), []);
        }
    }

    #[test]
    fn a_registration_taint_is_set_once_and_never_removed() {
        let mut desired = desire(SourceId::Config, []);
        desired.registration_taints = vec![Taint::new("new", "", "NoSchedule")];
        let created = creation(&desired, |_| true, NOW);
        assert_eq!(created.spec.taints, desired.registration_taints);
        assert_eq!(pending(&desire(SourceId::Config, []), &created), []);
        assert_eq!(pending(&desired, &Node::named("n")), []);
    }

    #[test]
    fn a_patch_keeps_unknown_fields_of_other_entries() {
        let theirs =
            json!({"key": "t", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"});
        let node = json!({"metadata": {"name": "n"}, "spec": {"taints": [theirs]}});
        let desired = desire(SourceId::Config, [Entry::Taint(Taint::new("a", "", "NoSchedule"))]);
        let node = synced(&desired, &serde_json::from_value(node).unwrap());
        assert_eq!(json!(node)["spec"]["taints"][0], theirs);
    }
}
