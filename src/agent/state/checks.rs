//! The conditions of checks and of the kernel's log, as `status` and the journal show them.

use std::sync::Arc;

use crate::{
    agent::successes::Successes,
    model::node::Condition,
    plan::{entry::Entry, record::SourceId, report::Reports},
    runtime::logging::LogLine,
};

/// In the order of their types.
pub fn conditions(reports: &[Arc<Reports>]) -> Arc<[Condition]> {
    let reports = reports.iter().flat_map(|reports| reports.iter());
    // What hostlet's own source holds is a default, and no result.
    let results = reports.filter(|(id, _)| **id != SourceId::Hostlet);
    let entries = results.filter_map(|(_, report)| report.entries.as_deref()).flatten();
    let mut conditions: Vec<Condition> = entries
        .filter_map(|entry| match entry {
            Entry::Condition(condition) => Some(condition.clone()),
            _ => None,
        })
        .collect();
    // Of two with one type, the later source's is on the Node.
    conditions.reverse();
    conditions.sort_by(|a, b| a.r#type.cmp(&b.r#type));
    conditions.dedup_by(|a, b| a.r#type == b.r#type);
    conditions.into()
}

/// A line for each check that has started to fail, or has stopped.
pub fn log_changes(old: &[Condition], new: &[Condition]) -> Vec<LogLine> {
    let line = |Condition { r#type: name, message, reason, .. }: &Condition, is_failing| {
        let line = match is_failing {
            Some(true) => LogLine::warning(format!("The check {name} is failing: {message}")),
            None => LogLine::warning(format!("The check {name} could not be made: {message}")),
            Some(false) => LogLine::info(format!("The check {name} passes again.")),
        };
        line.with_reason(reason)
    };
    let was_failing = |new: &Condition| {
        old.iter().find(|old| old.r#type == new.r#type).map_or(Some(false), Condition::is_true)
    };
    new.iter()
        .filter(|new| new.is_true() != was_failing(new))
        .map(|new| line(new, new.is_true()))
        .collect()
}

/// Whether they differ in anything but for how long they are valid.
pub fn entries_differ(old: &Arc<Reports>, new: &Arc<Reports>) -> bool {
    let old_entries = old.iter().map(|(id, report)| (id, &report.entries));
    let new_entries = new.iter().map(|(id, report)| (id, &report.entries));
    !Arc::ptr_eq(old, new) && !old_entries.eq(new_entries)
}

pub fn successes(reports: &[Arc<Reports>]) -> Successes {
    let reports = reports.iter().flat_map(|reports| reports.iter());
    let jobs = reports.filter(|(id, _)| matches!(id, SourceId::Check(_) | SourceId::Command(_)));
    jobs.filter_map(|(id, report)| Some((id.clone(), report.validity?.since?))).collect()
}
