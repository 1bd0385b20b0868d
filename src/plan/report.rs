//! What a source of labels or conditions has found, and for how long that can be believed.
//!
//! A passing check and a command's labels are claims about now, and traffic follows them. So they
//! expire unless the source confirms them. A failing check does not expire.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    conditions::{READY, RUNNING},
    entry::Entry,
    record::SourceId,
};
use crate::model::{facts::System, node::Node, uptime::Uptime};

pub type Reports = BTreeMap<SourceId, Report>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Report {
    /// `None` if the source has not been read since the start. What it set on the Node then stays.
    pub entries: Option<Arc<[Entry]>>,
    /// `None` if it never expires.
    pub validity: Option<Validity>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Validity {
    /// The last success. Where none is on record, it counts from [`last_alive`].
    pub since: Option<Uptime>,
    pub lasts: Duration,
}

impl Report {
    pub fn of(entries: impl IntoIterator<Item = Entry>) -> Self {
        Self { entries: Some(entries.into_iter().collect()), validity: None }
    }

    pub fn expires_at(&self, last_alive: Option<Uptime>) -> Option<Uptime> {
        let validity = self.validity?;
        Some(validity.since.or(last_alive)? + validity.lasts)
    }

    pub fn has_expired(&self, last_alive: Option<Uptime>, now: Uptime) -> bool {
        self.expires_at(last_alive).is_some_and(|expiry| expiry <= now)
    }
}

/// When the agent that came before this one was last alive, as far as its Node shows. `system` is
/// an owner's.
pub fn last_alive(
    node: &Node,
    system: Option<&System>,
    now: Uptime,
    wall_clock: Timestamp,
) -> Uptime {
    let rebooted = system.is_some_and(|system| system.boot_id != node.status.node_info.boot_id);
    // Only an owner's Lease keeps its Node Ready, so only there does Ready vouch for the agent.
    let ready = system.is_some() && node.is_true(READY) == Some(true);
    if ready && !rebooted && node.is_true(RUNNING) == Some(true) {
        return now;
    }
    let written = node.condition(RUNNING).and_then(|running| running.last_heartbeat_time);
    match written.and_then(|at| Duration::try_from(wall_clock.duration_since(at)).ok()) {
        Some(age) if !rebooted => now - age,
        _ => Uptime::LONG_AGO,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::node::Condition, plan::conditions};

    #[test]
    fn the_node_shows_how_long_its_agent_has_been_away() {
        let now = Uptime::BOOT + Duration::from_secs(1000);
        let system = System { boot_id: "this".into(), ..System::default() };
        let absence = |boot_id: &str, conditions: [Condition; 2]| {
            let mut node = Node::default();
            node.status.node_info.boot_id = boot_id.into();
            for condition in conditions {
                Entry::Condition(condition).set_on(&mut node, Timestamp::UNIX_EPOCH);
            }
            let wall_clock = Timestamp::from_second(300).unwrap();
            now.duration_since(last_alive(&node, Some(&system), now, wall_clock)).as_secs()
        };
        let unknown = Condition::new(READY, None, "NodeStatusUnknown", "");
        assert_eq!(absence("this", [conditions::ready(), conditions::running()]), 0);
        assert_eq!(absence("this", [conditions::ready(), conditions::stopped()]), 300);
        assert_eq!(absence("this", [unknown, conditions::running()]), 300);
        assert!(absence("other", [conditions::ready(), conditions::running()]) > 1 << 40);
    }
}
