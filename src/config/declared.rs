//! Reads labels, annotations, taints and resources, by the API server's rules.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::item::{Item, Result, Section};
use crate::{
    model::{
        declared::{Declared, Labels, MAX_LABELS, ProviderId},
        names::{LabelValue, NodeName, QualifiedName},
        quantity::Quantity,
        taint::{EFFECTS, Taint},
    },
    plan::{desired::Desired, write},
};
const MAX_ANNOTATIONS: usize = 2000;
const MAX_TAINTS: usize = 256;
const MAX_RESOURCES: usize = 256;
/// The API server's limit on the keys and values of an object's annotations together.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// For the holder's name, the record of hardware labels and checks, and controllers' annotations.
const RESERVED_ANNOTATION_BYTES: usize = 16 << 10;

pub fn read(table: &mut Section) -> Result<Declared> {
    let mut declared = Declared {
        labels: table.or("labels", Labels::new(), labels)?,
        annotations: table.or("annotations", BTreeMap::new(), annotations)?,
        resources: table.or("resources", BTreeMap::new(), resources)?,
        ..Declared::default()
    };
    let mut seen = BTreeSet::new();
    for section in table.sections("taints", MAX_TAINTS)? {
        let taint = taint(&section)?;
        if !seen.insert(taint.identity()) {
            let cause = format!("{} is set twice", taint.identity());
            return Err(section.header.error(cause, "Keep one taint for each key and effect."));
        }
        if section.or("registration_only", false, Item::flag)? {
            declared.registration_taints.push(taint);
        } else {
            declared.taints.push(taint);
        }
    }
    for key in ["annotations", "labels"] {
        table.optional(key, |item| check_size(item, &declared))?;
    }
    Ok(declared)
}

pub fn node_name(item: &Item) -> Result<NodeName> {
    NodeName::from_host_name(item.text()?)
        .map_err(|why| item.invalid(why, format!("Use {}.", NodeName::RULE)))
}

pub fn provider_id(item: &Item) -> Result<ProviderId> {
    let expected = "a provider and an id like \"hostlet://db-01\", or \"\" for none";
    item.read(expected, |id| match id.len() {
        0 => Some(ProviderId::None),
        1..=512 => Some(ProviderId::Given(id.to_owned())),
        _ => None,
    })
}

fn keyed<T>(
    table: &Item,
    limit: usize,
    read: impl Fn(&QualifiedName, &Item) -> Result<T>,
) -> Result<BTreeMap<QualifiedName, T>> {
    let entry = |(name, item): (&String, &Item)| {
        let key = key(name, item)?;
        read(&key, item).map(|value| (key, value))
    };
    table.entries(limit)?.iter().map(entry).collect()
}

fn key(text: &str, item: &Item) -> Result<QualifiedName> {
    let key: QualifiedName = text.parse().map_err(|why| {
        item.error(format!("the key {why}"), format!("Use {}.", QualifiedName::RULE))
    })?;
    if key.is_under("hostlet.dev") {
        return Err(item.error("hostlet.dev keys are hostlet's own", "Use a domain of yours."));
    }
    Ok(key)
}

pub fn labels(table: &Item) -> Result<Labels> {
    keyed(table, MAX_LABELS, |_, item| {
        item.name(&format!("{}. Free text can be an annotation", LabelValue::RULE))
    })
}

pub fn annotations(table: &Item) -> Result<BTreeMap<QualifiedName, String>> {
    keyed(table, MAX_ANNOTATIONS, |_, item| item.text().map(str::to_owned))
}

fn resources(table: &Item) -> Result<BTreeMap<QualifiedName, Quantity>> {
    keyed(table, MAX_RESOURCES, |key, item| {
        let name = key.as_str();
        if !name.contains('/') || key.is_under("kubernetes.io") || name.starts_with("requests.") {
            let fix = "Give it a domain of yours, as in \"example.com/licence\".";
            return Err(item.error("it is not the name of an extended resource", fix));
        }
        item.read("a whole number, like 4 or \"16Gi\"", |text| {
            Quantity::whole(&text.replace('_', ""))
        })
    })
}

fn taint(section: &Section) -> Result<Taint> {
    let key = section.required("key", |item| key(item.text()?, item))?;
    let value = section.optional("value", |item| item.name::<LabelValue>(LabelValue::RULE))?;
    let effect = section.required("effect", |item| {
        item.read("NoSchedule, PreferNoSchedule or NoExecute", |text| {
            EFFECTS.into_iter().find(|effect| effect.eq_ignore_ascii_case(text))
        })
    })?;
    Ok(Taint::new(key.as_str(), value.as_ref().map_or("", LabelValue::as_str), effect))
}

/// Measures the annotations of the Node that would be created, so the record is counted too.
fn check_size(table: &Item, declared: &Declared) -> Result<()> {
    let Ok(name) = "any".parse::<NodeName>() else { return Ok(()) };
    let node = write::creation(&Desired::declared(name, declared), |_| true, Timestamp::UNIX_EPOCH);
    let entries = node.metadata.annotations.iter().map(|(key, value)| key.len() + value.len());
    let bytes = entries.sum::<usize>() + RESERVED_ANNOTATION_BYTES;
    if bytes > MAX_ANNOTATION_BYTES {
        let cause = format!(
            "the annotations and hostlet's record of its keys need {bytes} bytes, and a Node \
             holds {MAX_ANNOTATION_BYTES}"
        );
        return Err(table.error(cause, "Shorten or remove annotations, or use fewer labels."));
    }
    Ok(())
}
