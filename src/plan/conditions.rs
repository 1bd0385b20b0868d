//! The conditions that hostlet reports, and the Events for their changes.

use crate::model::{
    check::Outcome,
    event::Event,
    facts::{Capacity, Facts},
    node::{Condition, Node},
    problem::Problem,
    text::one_line,
};

pub const READY: &str = "Ready";
pub const RUNNING: &str = "HostletRunning";
pub const SYNCED: &str = "HostletSynced";
pub const PRESSURES: [&str; 3] = ["MemoryPressure", "DiskPressure", "PIDPressure"];

const MAX_MESSAGE: usize = 4096;
const MAX_CHECK_MESSAGE: usize = 256;
const MIN_MEMORY: u64 = 100 << 20;

/// Ready says only that the agent is alive: cloud controllers delete Nodes that are not Ready.
pub fn ready() -> Condition {
    Condition::new(READY, true, "HostletReady", "hostlet is alive; this Node runs no pods")
}

pub fn running() -> Condition {
    Condition::new(RUNNING, true, "HostletStarted", "hostlet is running")
}

pub fn stopped() -> Condition {
    Condition::new(RUNNING, false, "HostletStopped", "hostlet was stopped cleanly")
}

pub fn synced(unapplied: &[Problem]) -> Condition {
    let Some(first) = unapplied.first() else {
        return Condition::new(SYNCED, true, "Synced", "everything configured is applied");
    };
    let messages: Vec<String> = unapplied.iter().map(Problem::to_string).collect();
    Condition::new(
        SYNCED,
        false,
        &first.reason.to_string(),
        &one_line(&messages.join(" | "), MAX_MESSAGE),
    )
}

/// A check's condition is True while the check fails.
pub fn of_check(kind: &str, outcome: &Outcome) -> Condition {
    let (status, reason, message) = match outcome {
        Outcome::Pass => (Some(false), "CheckPassed", "the check passes"),
        Outcome::Fail(why) => (Some(true), "CheckFailed", why.as_str()),
        Outcome::Unknown(why) => (None, "CheckUnknown", why.as_str()),
    };
    Condition::new(kind, status, reason, &one_line(message, MAX_CHECK_MESSAGE))
}

/// Takes the place of a pass that is too old to believe.
pub fn expired(kind: &str) -> Condition {
    Condition::new(kind, None, "NoRecentResult", "there is no recent result")
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Pressure {
    memory: bool,
    disk: bool,
    pids: bool,
}

impl Pressure {
    /// The pressure that `facts` show. It ends only when 20% more is free than where it began, so
    /// that a host which hovers at a threshold does not flap.
    pub fn next(self, facts: &Facts) -> Self {
        let below = |was: bool, room: Capacity, floor: u64| {
            room.available < if was { floor + floor / 5 } else { floor }
        };
        let under =
            |was, room: Capacity, percent: u64| below(was, room, room.total / 100 * percent);
        Self {
            memory: facts.memory.map_or(self.memory, |memory| {
                below(self.memory, memory, MIN_MEMORY.min(memory.total / 10))
            }),
            disk: facts.disk.map_or(self.disk, |disk| {
                under(self.disk, disk.bytes, 10) || under(self.disk, disk.inodes, 5)
            }),
            pids: facts.pids.map_or(self.pids, |pids| under(self.pids, pids, 5)),
        }
    }

    /// The messages hold no figures, so that they change only when the status does.
    pub fn conditions(self) -> [Condition; 3] {
        let condition = |kind, short, name: &str, what: &str| {
            let (reason, amount) =
                if short { ("Insufficient", "little") } else { ("Sufficient", "enough") };
            let message = format!("the host has {amount} {what}");
            Condition::new(kind, short, &format!("HostHas{reason}{name}"), &message)
        };
        let [memory, disk, pids] = PRESSURES;
        [
            condition(memory, self.memory, "Memory", "memory available"),
            condition(disk, self.disk, "Disk", "disk space"),
            condition(pids, self.pids, "PID", "room for more processes"),
        ]
    }
}

fn is_bad(condition: &Condition) -> bool {
    let good_when_true = [READY, SYNCED].contains(&condition.r#type.as_str());
    condition.r#type != RUNNING && condition.is_true() != Some(good_when_true)
}

/// Events for the conditions that a write of ours turned bad, or good again.
pub fn events(before: &Node, after: &Node) -> Vec<Event> {
    let event = |new: &Condition| {
        let old = before.condition(&new.r#type);
        let message = format!("{} is {}: {}", new.r#type, new.status, new.message);
        if is_bad(new) {
            let same = old.is_some_and(|old| old.status == new.status && old.reason == new.reason);
            if same { None } else { Some(Event::warning(&new.reason, &message)) }
        } else {
            old.filter(|old| old.status != new.status).map(|_| Event::normal(&new.reason, &message))
        }
    };
    after.status.conditions.iter().filter_map(event).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{event::EventType, facts::Disk, problem::Reason};

    fn disk_with(available: u64) -> Facts {
        let bytes = Capacity { total: 1000, available };
        Facts { disk: Some(Disk { bytes, inodes: Capacity::default() }), ..Facts::default() }
    }

    #[test]
    fn pressure_does_not_flap_at_its_threshold() {
        let mut pressure = Pressure::default();
        let seen = [101, 99, 101, 119, 120].map(|available| {
            pressure = pressure.next(&disk_with(available));
            pressure.disk
        });
        assert_eq!(seen, [false, true, true, true, false]);
    }

    #[test]
    fn an_unread_fact_keeps_its_pressure() {
        assert!(Pressure::default().next(&disk_with(1)).next(&Facts::default()).disk);
    }

    #[test]
    fn only_changes_make_events() {
        let node = |conditions: &[Condition]| {
            let mut node = Node::default();
            node.status.conditions = conditions.to_vec();
            node
        };
        let good = node(&[ready(), synced(&[])]);
        let bad = node(&[ready(), synced(&[Problem::new(Reason::Refused, "no", "ask")])]);
        let types = |a, b| events(a, b).iter().map(|event| event.r#type).collect::<Vec<_>>();
        let new = node(&[]);
        assert_eq!(types(&new, &good), []);
        assert_eq!(types(&good, &bad), [EventType::Warning]);
        assert_eq!(types(&bad, &bad), []);
        assert_eq!(types(&bad, &good), [EventType::Normal]);
    }
}
