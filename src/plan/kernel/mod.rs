//! What the kernel's log says about the host, under node-problem-detector's names.
//!
//! The messages are those of Linux 5.10 to 6.12.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::model::{event::Event, node::Condition, text::one_line};

/// A message matches a pattern if it holds each of the pattern's pieces.
type Pattern = &'static [&'static str];

const HUNG_TASK: Pattern = &["INFO: task ", " blocked", "for more than "];
/// Linux 6.12 says this after its last report. 5.10 and 6.1 stop in silence.
const HUNG_TASKS_SUPPRESSED: Pattern = &["Future hung task reports are suppressed"];
/// The kernel reports a task that still hangs every two minutes, by default.
const HANG_LASTS: SignedDuration = SignedDuration::from_mins(10);
const MAX_DEVICES: usize = 64;

// A live hardware error starts with a number in braces. A record of the previous boot, which the
// firmware replays, has none.
const EVENTS: &[(&str, &[Pattern])] = &[
    ("OOMKilling", &[&["Killed process ", "total-vm:"]]),
    ("TaskHung", &[HUNG_TASK]),
    ("UnregisterNetDevice", &[&["unregister_netdevice: waiting for "]]),
    (
        "KernelOops",
        &[
            &["kernel NULL pointer dereference"],
            &["BUG: unable to handle"],
            &["Unable to handle kernel paging"],
            &["divide error: 0"],
            &["general protection fault", "[#"],
            &["kernel BUG at "],
        ],
    ),
    ("Ext4Error", &[&["EXT4-fs error"]]),
    ("Ext4Warning", &[&["EXT4-fs warning"]]),
    ("IOError", &[&["Buffer I/O error"], &[" error, dev ", ", sector "]]),
    ("MemoryReadError", &[&["CE memory read error"]]),
    ("CperHardwareErrorCorrected", &[&["}[Hardware Error]: event severity: corrected"]]),
    ("CperHardwareErrorRecoverable", &[&["}[Hardware Error]: event severity: recoverable"]]),
];

/// A device's refusals of optional commands, which mkfs and fstrim try and can do without.
const HARMLESS: &[Pattern] = &[
    &["operation not supported error, dev "],
    &["critical target error, dev ", ":(WRITE_ZEROES)"],
    &["critical target error, dev ", ":(WRITE_SAME)"],
    &["critical target error, dev ", ":(DISCARD)"],
];

/// What a fault is about, which decides what can end it. Every fault ends with the boot.
#[derive(PartialEq)]
enum Subject {
    Task,
    FileSystem,
    Machine,
}

struct Rule {
    condition: &'static str,
    healthy: &'static str,
    faulty: &'static str,
    subject: Subject,
    begins: &'static [Pattern],
    /// These end the fault of the device that they name.
    ends: &'static [Pattern],
}

const RULES: &[Rule] = &[
    // People drain Nodes on this, so any other hung task is only an Event.
    Rule {
        condition: "KernelDeadlock",
        healthy: "KernelHasNoDeadlock",
        faulty: "DockerHung",
        subject: Subject::Task,
        begins: &[
            &["INFO: task docker:", " blocked"],
            &["INFO: task dockerd:", " blocked"],
            &["INFO: task containerd:", " blocked"],
        ],
        ends: &[],
    },
    // No remount ends it, since ext4 and F2FS stay stopped until they are unmounted.
    Rule {
        condition: "ReadonlyFilesystem",
        healthy: "FilesystemIsNotReadOnly",
        faulty: "FilesystemIsReadOnly",
        subject: Subject::FileSystem,
        begins: &[
            &["Remounting filesystem read-only"],
            &["EXT4-fs (", "shut down requested"],
            &["EXT2-fs (", "remounting filesystem read-only"],
            &["F2FS-fs (", "Stopped filesystem due to reason"],
            &["FAT-fs (", "Filesystem has been set read-only"],
            &["BTRFS", "forced readonly"],
        ],
        ends: &[
            &["EXT4-fs (", "): mounted filesystem"],
            &["EXT4-fs (", "): unmounting filesystem"],
            &["F2FS-fs (", "Mounted with checkpoint version"],
            &["BTRFS", "mount of filesystem"],
        ],
    },
    Rule {
        condition: "XfsShutdown",
        healthy: "XfsHasNotShutDown",
        faulty: "XfsHasShutdown",
        subject: Subject::FileSystem,
        begins: &[
            &["XFS (", "Shutting down filesystem"],
            &["XFS (", "Filesystem has been shut down"],
        ],
        ends: &[
            &["XFS (", "Unmounting Filesystem"],
            &["XFS (", "Ending clean mount"],
            &["XFS (", "Ending recovery"],
        ],
    },
    Rule {
        condition: "CperHardwareErrorFatal",
        healthy: "CperHardwareHasNoFatalError",
        faulty: "CperHardwareErrorFatal",
        subject: Subject::Machine,
        begins: &[&["}[Hardware Error]: event severity: fatal"]],
        ends: &[],
    },
];

/// These set the read-only flag after an error, so one that is listed as `rw` has been mounted
/// again. FAT and ext2 log nothing when they are mounted, nor does btrfs on Linux 5.10.
const SETS_READ_ONLY_FLAG: &[Pattern] = &[&["BTRFS"], &["FAT-fs ("], &["EXT2-fs ("]];

fn matches(message: &str, patterns: &[Pattern]) -> bool {
    patterns.iter().any(|pieces| pieces.iter().all(|piece| message.contains(piece)))
}

/// The `sda1` of `XFS (sda1): ...` and of `BTRFS info (device sda1 state E): ...`.
fn device(message: &str) -> &str {
    let inside = message.split(['(', ')']).nth(1).unwrap_or_default();
    inside.trim_start_matches("device ").split([' ', ':']).next().unwrap_or_default()
}

/// One line of /dev/kmsg: `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;MESSAGE`.
#[derive(Debug, PartialEq)]
pub struct Line<'a> {
    pub sequence: u64,
    pub since_boot: Duration,
    pub message: &'a str,
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let continues_a_record = text.starts_with(' ');
        if continues_a_record {
            return None;
        }
        let (head, message) = text.split_once(';')?;
        let mut numbers = head.split(',').skip(1).map(|number| number.parse().ok());
        let sequence = numbers.next()??;
        let since_boot = Duration::from_micros(numbers.next()??);
        Some(Self { sequence, since_boot, message })
    }
}

pub fn event(message: &str) -> Option<Event> {
    let (reason, _) = EVENTS.iter().find(|(_, patterns)| matches(message, patterns))?;
    if matches(message, HARMLESS) { None } else { Some(Event::warning(reason, message)) }
}

/// What the mount table says of a block device.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DeviceState {
    Writable,
    ReadOnly,
    Unmounted,
    /// It is not mounted under a name that is known, and the kernel has no such device.
    Missing,
}

/// What the host says now about the faults that the log alone cannot end.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub devices: BTreeMap<String, DeviceState>,
    /// The sysctl `kernel.hung_task_warnings`: how many more reports the kernel will print.
    pub hung_task_warnings: Option<i64>,
}

/// The faults that hold, by condition and then by device.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Faults(BTreeMap<String, BTreeMap<String, Fault>>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fault {
    message: String,
    /// When a hang is taken to be over. `None` while the kernel has stopped reporting hangs.
    until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    seen_mounted: bool,
}

impl Faults {
    /// Takes in a message that was written `at`. Returns whether the faults have changed.
    pub fn read(&mut self, message: &str, at: Timestamp) -> bool {
        if matches(message, &[HUNG_TASKS_SUPPRESSED]) {
            return self.update(Subject::Task, |_, fault| fault.review_hang(Some(0), at));
        }
        let mut changed = false;
        if matches(message, &[HUNG_TASK]) {
            // The kernel is still reporting, so a hang that it has long been silent about is over.
            changed = self.update(Subject::Task, |_, fault| fault.review_hang(Some(1), at));
        }
        for rule in RULES {
            if matches(message, rule.begins) {
                changed |= self.begin(rule, message, at);
            } else if let Some(faults) = self.0.get_mut(rule.condition)
                && matches(message, rule.ends)
            {
                changed |= faults.remove(device(message)).is_some();
            }
        }
        changed
    }

    fn begin(&mut self, rule: &Rule, message: &str, at: Timestamp) -> bool {
        let faults = self.0.entry(rule.condition.into()).or_default();
        let device = device(message);
        let until = if rule.subject == Subject::Task { hang_end(at) } else { None };
        if let Some(fault) = faults.get_mut(device) {
            let changed = fault.until != until;
            fault.until = until;
            return changed;
        }
        if faults.len() >= MAX_DEVICES {
            return false;
        }
        let fault = Fault { message: one_line(message, 256), until, seen_mounted: false };
        faults.insert(device.into(), fault);
        true
    }

    /// Ends the faults that `host` shows to be over. Returns whether the faults have changed.
    pub fn review(&mut self, host: &Observation, now: Timestamp) -> bool {
        let hangs =
            self.update(Subject::Task, |_, fault| fault.review_hang(host.hung_task_warnings, now));
        let file_systems = self.update(Subject::FileSystem, |device, fault| {
            host.devices.get(device).is_none_or(|&state| fault.review_mount(state))
        });
        hangs || file_systems
    }

    /// Keeps the faults about `subject` for which `holds` is true. Returns whether any changed.
    fn update(&mut self, subject: Subject, holds: impl Fn(&str, &mut Fault) -> bool) -> bool {
        let mut changed = false;
        for rule in RULES.iter().filter(|rule| rule.subject == subject) {
            if let Some(faults) = self.0.get_mut(rule.condition) {
                let before = faults.clone();
                faults.retain(|device, fault| holds(device, fault));
                changed |= *faults != before;
            }
        }
        changed
    }

    fn about(&self, subject: Subject) -> impl Iterator<Item = &String> {
        let rules = RULES.iter().filter(move |rule| rule.subject == subject);
        rules.filter_map(|rule| self.0.get(rule.condition)).flat_map(BTreeMap::keys)
    }

    /// Whether a [`Self::review`] could end any of them.
    pub fn need_review(&self) -> bool {
        self.about(Subject::Task).chain(self.about(Subject::FileSystem)).next().is_some()
    }

    /// The devices whose file systems the kernel has stopped.
    pub fn stopped_devices(&self) -> Vec<String> {
        self.about(Subject::FileSystem).cloned().collect()
    }

    pub fn conditions(&self) -> Vec<Condition> {
        const HEALTHY: &str = "the kernel has logged no such fault";
        let condition = |rule: &Rule| match self
            .0
            .get(rule.condition)
            .and_then(|faults| faults.values().next())
        {
            Some(fault) => Condition::new(rule.condition, true, rule.faulty, &fault.message),
            None => Condition::new(rule.condition, false, rule.healthy, HEALTHY),
        };
        RULES.iter().map(condition).collect()
    }
}

fn hang_end(reported: Timestamp) -> Option<Timestamp> {
    reported.checked_add(HANG_LASTS).ok()
}

impl Fault {
    /// Returns whether the hang still holds. Silence is no evidence once the reports have run out.
    fn review_hang(&mut self, reports_left: Option<i64>, now: Timestamp) -> bool {
        match reports_left {
            Some(0) => self.until = None,
            Some(_) => self.until = self.until.or(hang_end(now)),
            None => {}
        }
        self.until.is_none_or(|until| until > now)
    }

    /// Returns whether the file system is still stopped.
    fn review_mount(&mut self, state: DeviceState) -> bool {
        match state {
            DeviceState::Unmounted => false,
            // A disk that was pulled may still be mounted, under a name that leads nowhere now.
            DeviceState::Missing => !self.seen_mounted,
            DeviceState::Writable if matches(&self.message, SETS_READ_ONLY_FLAG) => false,
            DeviceState::Writable | DeviceState::ReadOnly => {
                self.seen_mounted = true;
                true
            }
        }
    }
}
