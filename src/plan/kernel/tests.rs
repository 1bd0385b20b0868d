use super::*;

const READ_ONLY: &str = "EXT4-fs (sdb1): Remounting filesystem read-only";
const SUPPRESSED: &str =
    "Future hung task reports are suppressed, see sysctl kernel.hung_task_warnings";

fn minute(count: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_mins(count)
}

fn hung(task: &str) -> String {
    format!("INFO: task {task}:4242 blocked for more than 120 seconds.")
}

fn after(messages: &[&str]) -> Faults {
    let mut faults = Faults::default();
    for message in messages {
        faults.read(message, minute(0));
    }
    faults
}

/// The conditions that are True.
fn holding(faults: &Faults) -> String {
    let conditions = faults.conditions().into_iter().filter(|c| c.is_true() == Some(true));
    conditions.map(|condition| condition.r#type).collect()
}

fn hangs_at(faults: &mut Faults, at: i64, hung_task_warnings: Option<i64>) -> bool {
    faults.review(&Observation { hung_task_warnings, ..Observation::default() }, minute(at));
    holding(faults) == "KernelDeadlock"
}

#[test]
fn messages_have_node_problem_detectors_reasons() {
    for (reason, message) in [
        ("OOMKilling", "Memory cgroup out of memory: Killed process 812 (db) total-vm:21kB"),
        ("TaskHung", "INFO: task kworker/u8:2:51 blocked for more than 122 seconds."),
        ("KernelOops", "BUG: kernel NULL pointer dereference, address: 0000000000000008"),
        ("KernelOops", "Oops: general protection fault, probably for address 0x1: 0000 [#1] SMP"),
        ("IOError", "critical medium error, dev sda, sector 8 op 0x0:(READ) flags 0x0"),
        ("IOError", "blk_update_request: I/O error, dev sda, sector 8 op 0x1:(WRITE) flags 0x0"),
        ("IOError", "I/O error, dev sda, sector 8 op 0x9:(WRITE_ZEROES) flags 0x800"),
        ("Ext4Error", "EXT4-fs error (device sda1): ext4_lookup:1855: inode #2: bad entry"),
        ("CperHardwareErrorCorrected", "{1}[Hardware Error]: event severity: corrected"),
        ("", "[Hardware Error]: event severity: corrected"),
        ("", "operation not supported error, dev loop0, sector 8 op 0x9:(WRITE_ZEROES) flags 0x8"),
        ("", "critical target error, dev sda, sector 8 op 0x3:(DISCARD) flags 0x800"),
        ("", "traps: app[7] general protection fault ip:1 sp:2 error:0 in libc.so.6"),
        ("", "oom-kill:constraint=CONSTRAINT_NONE,task=postgres,pid=812,uid=0"),
    ] {
        let found = event(message).map(|event| event.reason).unwrap_or_default();
        assert_eq!(found, reason, "{message}");
    }
}

#[test]
fn each_file_systems_error_is_a_fault_of_its_device() {
    for (condition, message) in [
        ("ReadonlyFilesystem", READ_ONLY),
        ("ReadonlyFilesystem", "EXT4-fs (sdb1): shut down requested (2)"),
        ("ReadonlyFilesystem", "EXT2-fs (sdb1): error: remounting filesystem read-only"),
        ("ReadonlyFilesystem", "F2FS-fs (sdb1): Remounting filesystem read-only"),
        ("ReadonlyFilesystem", "F2FS-fs (sdb1): Stopped filesystem due to reason: 0"),
        ("ReadonlyFilesystem", "FAT-fs (sdb1): Filesystem has been set read-only"),
        ("ReadonlyFilesystem", "exFAT-fs (sdb1): Filesystem has been set read-only"),
        ("ReadonlyFilesystem", "BTRFS info (device sdb1): forced readonly"),
        ("ReadonlyFilesystem", "BTRFS info (device sdb1: state EA): forced readonly"),
        ("ReadonlyFilesystem", "BTRFS info (device sdb1 state EA): forced readonly"),
        ("XfsShutdown", "XFS (sdb1): Log I/O Error Detected. Shutting down filesystem"),
        ("XfsShutdown", "XFS (sdb1): Filesystem has been shut down due to log error (0x2)."),
    ] {
        let faults = after(&[message]);
        assert_eq!(holding(&faults), condition, "{message}");
        assert_eq!(faults.stopped_devices(), ["sdb1"], "{message}");
    }
}

#[test]
fn only_a_new_mount_or_an_unmount_of_the_same_device_ends_it() {
    for (message, ends) in [
        ("EXT4-fs (sdb1): re-mounted. Opts: (null)", false),
        ("EXT4-fs (sdb1): re-mounted. Quota mode: none.", false),
        ("EXT4-fs (sdb1): re-mounted 1234 r/w. Quota mode: none.", false),
        ("EXT4-fs (sdb2): mounted filesystem with ordered data mode. Opts: (null)", false),
        ("EXT4-fs (sdb1): mounted filesystem with ordered data mode. Opts: (null)", true),
        ("EXT4-fs (sdb1): unmounting filesystem.", true),
        ("F2FS-fs (sdb1): Mounted with checkpoint version = 1a2b", true),
        ("BTRFS info (device sdb1): first mount of filesystem 1234", true),
    ] {
        assert_eq!(holding(&after(&[READ_ONLY, message])).is_empty(), ends, "{message}");
    }
}

#[test]
fn the_mount_table_ends_what_the_log_does_not() {
    use DeviceState::*;
    let btrfs = "BTRFS info (device sdb1): forced readonly";
    let fat = "FAT-fs (sdb1): Filesystem has been set read-only";
    for (message, states, ends) in [
        (READ_ONLY, &[Writable, ReadOnly][..], false),
        (READ_ONLY, &[Unmounted], true),
        (READ_ONLY, &[Missing, Missing], false),
        (READ_ONLY, &[Writable, Missing], true),
        (btrfs, &[ReadOnly], false),
        (btrfs, &[ReadOnly, Writable], true),
        (fat, &[Writable], true),
    ] {
        let mut faults = after(&[message]);
        for &state in states {
            let devices = [("sdb1".into(), state)].into();
            faults.review(&Observation { devices, hung_task_warnings: None }, minute(99));
        }
        assert_eq!(holding(&faults).is_empty(), ends, "{message} {states:?}");
        assert_eq!(faults.need_review(), !ends);
    }
}

#[test]
fn only_the_runtimes_own_processes_are_a_deadlock() {
    for task in ["dockerd", "containerd"] {
        assert_eq!(holding(&after(&[&hung(task)])), "KernelDeadlock");
    }
    for task in ["docker-entrypoi", "docker-compose", "dockerd-rootles", "postgres"] {
        assert_eq!(holding(&after(&[&hung(task)])), "", "{task}");
    }
}

#[test]
fn a_hang_ends_after_ten_minutes_in_which_the_kernel_could_have_reported_it() {
    let mut reported = after(&[&hung("dockerd")]);
    assert!(hangs_at(&mut reported, 9, Some(9)));
    assert!(!hangs_at(&mut reported, 11, Some(9)));

    let mut announced = after(&[&hung("dockerd"), SUPPRESSED]);
    assert!(hangs_at(&mut announced, 600, None));

    let mut silent = after(&[&hung("dockerd")]);
    assert!(hangs_at(&mut silent, 600, Some(0)));
    assert!(hangs_at(&mut silent, 601, Some(-1)));
    assert!(!hangs_at(&mut silent, 612, Some(-1)));
}

#[test]
fn a_hang_that_ended_does_not_return_when_other_tasks_use_up_the_reports() {
    let mut faults = after(&[&hung("dockerd")]);
    faults.read(&hung("postgres"), minute(60));
    faults.read(SUPPRESSED, minute(60));
    assert!(!hangs_at(&mut faults, 61, Some(0)));
}

#[test]
fn the_previous_boots_hardware_error_is_no_fault() {
    let fatal = "[Hardware Error]: event severity: fatal";
    assert_eq!(holding(&after(&["BERT: Error records from previous boot:", fatal])), "");
    assert_eq!(holding(&after(&[&format!("{{1}}{fatal}")])), "CperHardwareErrorFatal");
}

#[test]
fn only_a_records_first_line_is_a_line() {
    let line = Line::parse("6,12,3000000,-,caller=T1;a;b").unwrap();
    assert_eq!((line.sequence, line.message), (12, "a;b"));
    assert_eq!([" DEVICE=a,1,2;b", "6,x,1,-;a", ""].map(Line::parse), [None, None, None]);
}
