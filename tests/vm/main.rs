//! The packaged units on a real kernel, in an emulated machine. Run by tests/bin/suite.
//!
//! A boot is slow, so each kernel has one test that takes one machine through every step.
#![allow(clippy::disallowed_methods, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod machine;

use hostlet::model::{quantity::Quantity, text::abbreviate_list};

use self::{machine::Machine, support::*};

const REGISTRY: &str = "198.18.0.9";
/// The kernel's conditions, and those of [`CHECKS`].
const CONDITIONS: [&str; 8] = [
    "KernelDeadlock",
    "ReadonlyFilesystem",
    "XfsShutdown",
    "CperHardwareErrorFatal",
    "Ext4Broken",
    "Ext4FolderBroken",
    "XfsBroken",
    "CommandFails",
];
const CHECKS: &str = "checks = [
  {condition = 'Ext4Broken', mount = '/ext4', interval = '1s', timeout = '30s'},
  {condition = 'Ext4FolderBroken', path = '/ext4/data', interval = '1s', timeout = '30s'},
  {condition = 'XfsBroken', mount = '/xfs', interval = '1s', timeout = '30s'},
  {condition = 'CommandFails', command = ['true'], interval = '3s', timeout = '30s'},
]";
const EXT4_FAULTS: [&str; 3] = ["ReadonlyFilesystem", "Ext4Broken", "Ext4FolderBroken"];
/// The ext4 is on the device mapper, where the kernel's name for it is not the mount table's.
const MOUNT_DISKS: &str = "
    dmsetup create data --table \"0 65536 linear $(losetup --find --show /root/ext4) 0\"
    mount -o errors=remount-ro /dev/mapper/data /ext4
    mount -o loop /root/xfs /xfs";

#[test]
fn linux_6_1() {
    tell_dead_from_healthy("6.1");
}

#[test]
fn linux_6_12() {
    tell_dead_from_healthy("6.12");
}

fn tell_dead_from_healthy(kernel: &str) {
    let machine = Machine::boot(kernel);
    set_up(&machine);
    an_ext4_error_lasts_until_the_next_mount(&machine);
    an_xfs_shutdown_fails_its_own_check_and_no_other(&machine);
    an_oom_kill_is_an_event(&machine);
    an_offline_cpu_leaves_the_capacity(&machine);
    a_reboot_whose_address_comes_late_ends_healthy(&machine);
    a_dead_disk_is_dead(&machine);
}

fn add_addresses(machine: &Machine, addresses: &[&str]) {
    machine.run("ip link add lan type dummy; ip link set lan up");
    for address in addresses {
        machine.run(&format!("ip address add {address} dev lan"));
    }
    wait_until("the registry's certificate", || machine.get_at(REGISTRY, "/healthz").is_ok());
}

/// The registry first starts with no address, and must still hand out a line that works.
fn set_up(machine: &Machine) {
    machine.run(
        "truncate -s 32M /root/ext4; truncate -s 300M /root/xfs; mkdir -p /ext4 /xfs /root/seed/data
         mkfs.ext4 -q -d /root/seed /root/ext4; mkfs.xfs -q /root/xfs",
    );
    machine.run(MOUNT_DISKS);
    machine.configure("checks", CHECKS);
    machine.configure("resync", "node.resync = '3s'");
    machine.run("systemctl enable --now hostlet-registry; systemctl restart hostlet");
    machine.take_admin_credential();
    add_addresses(machine, &[&format!("{REGISTRY}/24")]);
    let join = machine.run("hostlet registry token");
    assert_has(&join, REGISTRY);
    machine.run(&join);
    machine.wait_for_faults(&[]);
    assert_eq!(machine.events("IOError"), [Value::Null; 0]);
}

/// Waits for `node_filesystem_readonly` and `node_filesystem_device_error` to have this value.
#[track_caller]
fn wait_for_metrics(machine: &Machine, point: &str, value: f64) {
    wait_until("the metrics to agree", || {
        let mut series = machine.metrics();
        series.retain(|name, _| {
            name.contains(&format!("mountpoint=\"{point}\""))
                && (name.contains("_readonly") || name.contains("_device_error"))
        });
        series.into_values().eq([value; 2])
    });
}

fn an_ext4_error_lasts_until_the_next_mount(machine: &Machine) {
    wait_for_metrics(machine, "/ext4", 0.0);
    machine.run("echo test >/sys/fs/ext4/dm-0/trigger_fs_error; ! touch /ext4/file");
    let failed = machine.wait_for_faults(&EXT4_FAULTS);
    wait_for_metrics(machine, "/ext4", 1.0);
    wait_until("an Event", || !machine.events("Ext4Error").is_empty());

    machine.run("mount -o remount,rw /ext4 || true; ! touch /ext4/file");
    machine.run("systemctl restart hostlet; hostlet status --wait 40s");
    wait_for_metrics(machine, "/ext4", 1.0);
    let restarted = machine.wait_for_faults(&EXT4_FAULTS);
    for kind in EXT4_FAULTS {
        let since = |node: &Node| node.condition(kind).unwrap().last_transition_time;
        assert_eq!(since(&restarted), since(&failed), "{kind}");
    }

    machine.run(
        "umount /ext4; e2fsck -fy /dev/mapper/data || [ $? = 1 ]
         mount -o errors=remount-ro /dev/mapper/data /ext4",
    );
    machine.wait_for_faults(&[]);
    wait_for_metrics(machine, "/ext4", 0.0);
}

fn an_xfs_shutdown_fails_its_own_check_and_no_other(machine: &Machine) {
    machine.run("xfs_io -x -c shutdown /xfs");
    machine.wait_for_faults(&["XfsShutdown", "XfsBroken"]);
    wait_for_metrics(machine, "/xfs", 1.0);
    // A command that starts now, beside the dead mount, must still run.
    machine.configure("later", "[[checks]]\ncondition = 'LaterFails'\ncommand = ['true']");
    machine.run("systemctl reload hostlet");
    machine.wait_for_node("a new command", |node| node.is_true("LaterFails") == Some(false));

    machine.run("umount /xfs; mount -o loop /root/xfs /xfs");
    machine.wait_for_faults(&[]);
}

fn an_oom_kill_is_an_event(machine: &Machine) {
    machine.run("! systemd-run --wait -p MemoryMax=20M tail /dev/zero");
    let event = wait_for("an Event", SOON, || machine.events("OOMKilling").pop());
    assert_has(event["message"].as_str().unwrap(), "(tail)");
    assert_eq!(machine.metrics()["node_vmstat_oom_kill"], 1.0);
}

fn an_offline_cpu_leaves_the_capacity(machine: &Machine) {
    const FIRST_CPU: &str = "node_cpu_seconds_total{cpu=\"0\"";
    let before = machine.metrics();
    for (online, cpus) in [(0, 1), (1, 2)] {
        machine.run(&format!("echo {online} >/sys/devices/system/cpu/cpu1/online"));
        machine.wait_for_node("its CPUs", |node| {
            node.status.capacity["cpu"] == Quantity::thousandths(cpus * 1000)
        });
        wait_until("the metrics to agree", || {
            let series = machine.metrics();
            for (name, earlier) in before.iter().filter(|(name, _)| name.starts_with(FIRST_CPU)) {
                assert!(series[name] >= *earlier, "{name}");
            }
            series.keys().filter(|name| name.contains("mode=\"idle\"")).count() as u64 == cpus
        });
    }
}

/// The registry's address comes back as a floating one, beside a new address of the host's own.
fn a_reboot_whose_address_comes_late_ends_healthy(machine: &Machine) {
    // No timer may find the address.
    machine.configure("resync", "node.resync = '10m'");
    machine.reboot();
    machine.run("systemctl is-active hostlet hostlet-registry");
    machine.run(MOUNT_DISKS);
    add_addresses(machine, &["198.18.0.20/24", &format!("{REGISTRY}/32")]);
    let boot_id = machine.run("cat /proc/sys/kernel/random/boot_id");
    machine.wait_for_node("its new boot and address", |node| {
        node.status.node_info.boot_id == boot_id && abbreviate_list(node.ips()) == "198.18.0.20"
    });
    machine.wait_for_faults(&[]);
    machine.run("hostlet status --wait 40s");
    assert_eq!(machine.events("OOMKilling").len(), 1);
}

fn a_dead_disk_is_dead(machine: &Machine) {
    machine.run(
        "dmsetup wipe_table data
         for file in a b; do dd if=/dev/zero of=/ext4/$file count=1 conv=fsync || true; done",
    );
    machine.wait_for_faults(&EXT4_FAULTS);
    wait_for_metrics(machine, "/ext4", 1.0);
    wait_for_metrics(machine, "/xfs", 0.0);
    wait_until("an Event", || !machine.events("IOError").is_empty());
}
