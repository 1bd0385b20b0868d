//! What the kernel's log says about the host, under node-problem-detector's names.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::model::{event::Event, node::Condition, text::one_line};

/// A message has a sign if it holds all of the sign's pieces, which `*` separates.
type Signs = &'static [&'static str];

const EVENTS: &[(&str, Signs)] = &[
    ("OOMKilling", &["Killed process *total-vm:"]),
    ("TaskHung", &["INFO: task * blocked*for more than "]),
    ("UnregisterNetDevice", &["unregister_netdevice: waiting for "]),
    (
        "KernelOops",
        &[
            "kernel NULL pointer dereference",
            "BUG: unable to handle",
            "Unable to handle kernel paging",
            "divide error: 0",
            "general protection fault*[#",
            "kernel BUG at ",
        ],
    ),
    ("Ext4Error", &["EXT4-fs error"]),
    ("Ext4Warning", &["EXT4-fs warning"]),
    ("IOError", &["Buffer I/O error", " error, dev *, sector "]),
    ("MemoryReadError", &["CE memory read error"]),
    ("CperHardwareErrorCorrected", &["[Hardware Error]: event severity: corrected"]),
    ("CperHardwareErrorRecoverable", &["[Hardware Error]: event severity: recoverable"]),
];

struct Rule {
    condition: &'static str,
    healthy: &'static str,
    faulty: &'static str,
    begins: Signs,
    /// For the device that it began on. Every fault also ends with the boot.
    ends: Signs,
    /// How long it holds, if the kernel never says that it is over.
    lasts: Option<SignedDuration>,
}

const RULES: &[Rule] = &[
    // People drain Nodes on this, so any other hung task is only an Event.
    Rule {
        condition: "KernelDeadlock",
        healthy: "KernelHasNoDeadlock",
        faulty: "DockerHung",
        begins: &[
            "INFO: task docker*blocked*for more than ",
            "INFO: task containerd:*blocked*for more than ",
        ],
        ends: &[],
        lasts: Some(SignedDuration::from_mins(10)),
    },
    Rule {
        condition: "ReadonlyFilesystem",
        healthy: "FilesystemIsNotReadOnly",
        faulty: "FilesystemIsReadOnly",
        begins: &["Remounting filesystem read-only", "BTRFS*forced readonly"],
        ends: &[
            "mounted filesystem",
            "unmounting filesystem",
            "re-mounted*r/w",
            "re-mounted. ",
            "BTRFS*mount of filesystem",
        ],
        lasts: None,
    },
    Rule {
        condition: "XfsShutdown",
        healthy: "XfsHasNotShutDown",
        faulty: "XfsHasShutdown",
        begins: &["XFS (*Shutting down filesystem", "XFS (*Filesystem has been shut down"],
        ends: &["XFS (*Unmounting Filesystem", "XFS (*Ending clean mount", "XFS (*Ending recovery"],
        lasts: None,
    },
    Rule {
        condition: "CperHardwareErrorFatal",
        healthy: "CperHardwareHasNoFatalError",
        faulty: "CperHardwareErrorFatal",
        begins: &["[Hardware Error]: event severity: fatal"],
        ends: &[],
        lasts: None,
    },
];

const MAX_DEVICES: usize = 64;

fn shows(message: &str, signs: Signs) -> bool {
    signs.iter().any(|sign| sign.split('*').all(|piece| message.contains(piece)))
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
        let (head, message) = text.split_once(';').filter(|_| !text.starts_with(' '))?;
        let mut numbers = head.split(',').skip(1).map(|number| number.parse().ok());
        Some(Self {
            sequence: numbers.next()??,
            since_boot: Duration::from_micros(numbers.next()??),
            message,
        })
    }
}

pub fn event(message: &str) -> Option<Event> {
    EVENTS
        .iter()
        .find(|(_, signs)| shows(message, signs))
        .map(|(reason, _)| Event::warning(reason, message))
}

/// The faults that hold, by condition and then by device.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Faults(BTreeMap<String, BTreeMap<String, Fault>>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Fault {
    message: String,
    until: Option<Timestamp>,
}

impl Faults {
    /// Takes in a message that was written `at`. Returns whether it was about a fault.
    pub fn read(&mut self, message: &str, at: Timestamp) -> bool {
        let mut relevant = false;
        for rule in RULES {
            if shows(message, rule.begins) {
                let devices = self.0.entry(rule.condition.into()).or_default();
                if devices.len() < MAX_DEVICES {
                    let first = || Fault { message: one_line(message, 256), until: None };
                    devices.entry(device(message).into()).or_insert_with(first).until =
                        rule.lasts.and_then(|lasts| at.checked_add(lasts).ok());
                }
                relevant = true;
            } else if let Some(devices) =
                self.0.get_mut(rule.condition).filter(|_| shows(message, rule.ends))
            {
                relevant |= devices.remove(device(message)).is_some();
            }
        }
        relevant
    }

    /// When the next fault ends by itself.
    pub fn next_end(&self, now: Timestamp) -> Option<Timestamp> {
        self.0
            .values()
            .flat_map(BTreeMap::values)
            .filter_map(|fault| fault.until)
            .filter(|&until| until > now)
            .min()
    }

    pub fn conditions(&self, now: Timestamp) -> impl Iterator<Item = Condition> {
        RULES.iter().map(move |rule| {
            let mut faults = self.0.get(rule.condition).into_iter().flat_map(BTreeMap::values);
            match faults.find(|fault| fault.until.is_none_or(|until| until > now)) {
                Some(fault) => Condition::new(rule.condition, true, rule.faulty, &fault.message),
                None => Condition::new(
                    rule.condition,
                    false,
                    rule.healthy,
                    "the kernel has logged no such fault",
                ),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn current_kernels_messages_have_npds_reasons() {
        for (reason, message) in [
            (
                "OOMKilling",
                "Memory cgroup out of memory: Killed process 812 (postgres) total-vm:21kB, \
                 anon-rss:4kB",
            ),
            ("TaskHung", "INFO: task kworker/u8:2:51 blocked for more than 122 seconds."),
            ("KernelOops", "BUG: kernel NULL pointer dereference, address: 0000000000000008"),
            (
                "KernelOops",
                "Oops: general protection fault, probably for non-canonical address 0x1: 0000 \
                 [#1] SMP",
            ),
            ("IOError", "critical medium error, dev sda, sector 8 op 0x0:(READ) flags 0x0"),
            (
                "Ext4Error",
                "EXT4-fs error (device sda1): ext4_lookup:1855: inode #2: comm ls: bad entry",
            ),
            ("", "traps: app[7] general protection fault ip:1 sp:2 error:0 in libc.so.6"),
            ("", "oom-kill:constraint=CONSTRAINT_NONE,task=postgres,pid=812,uid=0"),
        ] {
            assert_eq!(
                event(message).map(|event| event.reason).unwrap_or_default(),
                reason,
                "{message}"
            );
        }
    }

    #[test]
    fn a_fault_ends_with_its_own_device_or_its_time() {
        let mut faults = Faults::default();
        let start = Timestamp::UNIX_EPOCH;
        let mut after = |message: &str, minute: i64| {
            let now = start + SignedDuration::from_mins(minute);
            faults.read(message, now);
            faults
                .conditions(now)
                .filter(|c| c.is_true() == Some(true))
                .map(|c| c.r#type)
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(
            after("EXT4-fs (sda1): Remounting filesystem read-only", 0),
            "ReadonlyFilesystem"
        );
        assert_eq!(
            after("EXT4-fs (sdb1): mounted filesystem 1234 r/w with ordered data mode.", 0),
            "ReadonlyFilesystem"
        );
        assert_eq!(
            after("EXT4-fs (sda1): re-mounted 1234 ro. Quota mode: none.", 0),
            "ReadonlyFilesystem"
        );
        assert_eq!(after("EXT4-fs (sda1): re-mounted 1234 r/w. Quota mode: none.", 0), "");
        assert_eq!(
            after("BTRFS info (device sdc state EA): forced readonly", 0),
            "ReadonlyFilesystem"
        );
        assert_eq!(after("BTRFS info (device sdc): first mount of filesystem 1234", 0), "");
        assert_eq!(
            after("INFO: task dockerd:9 blocked for more than 120 seconds.", 0),
            "KernelDeadlock"
        );
        assert_eq!(after("", 11), "");
    }

    #[test]
    fn only_a_records_first_line_is_a_line() {
        assert_eq!(
            Line::parse("6,12,3000000,-,caller=T1;a;b").map(|l| (l.sequence, l.message)),
            Some((12, "a;b"))
        );
        assert_eq!([" DEVICE=a,1,2;b", "6,x,1,-;a", ""].map(Line::parse), [None, None, None]);
    }
}
