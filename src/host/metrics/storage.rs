//! File systems and block devices.

use std::{collections::HashSet, io, os::unix::ffi::OsStrExt};

use nix::sys::statvfs::{Statvfs, statvfs};

use super::words::number;
use crate::{
    host::{
        host_fs::{HostFs, rows},
        mount_worker::MountWorker,
        mounts::{self, Mount},
    },
    runtime::exposition::{Exposition, Labels, label_text},
};

/// Whether a mount holds data, as opposed to the kernel's interfaces or a container's layers.
fn holds_data(mount: &Mount) -> bool {
    const KINDS: [&str; 24] = [
        "autofs",
        "binfmt_misc",
        "bpf",
        "cgroup",
        "cgroup2",
        "configfs",
        "debugfs",
        "devpts",
        "devtmpfs",
        "fusectl",
        "hugetlbfs",
        "iso9660",
        "mqueue",
        "nsfs",
        "overlay",
        "proc",
        "procfs",
        "pstore",
        "rpc_pipefs",
        "securityfs",
        "selinuxfs",
        "squashfs",
        "sysfs",
        "tracefs",
    ];
    const BELOW: [&str; 6] = [
        "/dev/",
        "/proc/",
        "/sys/",
        "/run/credentials/",
        "/var/lib/docker/",
        "/var/lib/containers/storage/",
    ];
    let point = mount.point.as_os_str().as_bytes();
    !(KINDS.contains(&mount.kind.as_str())
        || matches!(point, b"/dev" | b"/proc" | b"/sys")
        || BELOW.iter().any(|folder| point.starts_with(folder.as_bytes())))
}

pub struct Measurement {
    size: Statvfs,
    is_stopped: bool,
}

pub fn measure(mount: &Mount) -> Option<Measurement> {
    Some(Measurement { size: statvfs(&mount.point).ok()?, is_stopped: mount.has_shut_down() })
}

pub fn filesystems(
    host: &HostFs,
    worker: &mut MountWorker<Measurement>,
    out: &mut Exposition,
) -> io::Result<()> {
    let all = mounts::list()?;
    let mut seen = HashSet::new();
    // Of the mounts stacked on one point, only the last can be measured.
    let mounts: Vec<&Mount> = all
        .iter()
        .rev()
        .filter(|mount| seen.insert(mount.point.as_os_str()) && holds_data(mount))
        .collect();
    let stopped_devices = mounts::stopped_devices(host);
    let mut file_systems = Vec::new();
    for (mount, mut measured) in mounts.iter().zip(worker.run(&mounts)) {
        let labels = Labels::of(&[
            ("device", &label_text(mount.source.as_os_str().as_bytes())),
            ("fstype", &mount.kind),
            ("mountpoint", &label_text(mount.point.as_os_str().as_bytes())),
        ]);
        if let Some(measured) = &mut measured {
            measured.is_stopped |= mount.is_stopped(&stopped_devices);
        }
        file_systems.push((mount, labels, measured));
    }

    let mut family = out
        .family("node_filesystem_device_error", "Whether it is stopped, or could not be measured.");
    for (_, labels, measured) in &file_systems {
        family.sample(labels, u8::from(measured.as_ref().is_none_or(|m| m.is_stopped)));
    }
    let mut column = |name: &str, help: &str, value: fn(&Mount, &Measurement) -> u64| {
        let mut family = out.family(name, help);
        for (mount, labels, measured) in &file_systems {
            if let Some(measured) = measured {
                family.sample(labels, value(mount, measured));
            }
        }
    };
    column("node_filesystem_readonly", "Whether it is read-only.", |mount, measured| {
        (mount.read_only || measured.is_stopped).into()
    });
    column("node_filesystem_size_bytes", "Its size.", |_, m| m.bytes(m.size.blocks()));
    column("node_filesystem_free_bytes", "Its free space.", |_, m| m.bytes(m.size.blocks_free()));
    column("node_filesystem_avail_bytes", "Its space for users other than root.", |_, m| {
        m.bytes(m.size.blocks_available())
    });
    column("node_filesystem_files", "Its inodes.", |_, m| m.size.files());
    column("node_filesystem_files_free", "Its free inodes.", |_, m| m.size.files_free());
    Ok(())
}

impl Measurement {
    fn bytes(&self, blocks: u64) -> u64 {
        blocks.saturating_mul(self.size.fragment_size())
    }
}

const SECTOR: f64 = 512.0;
const MILLISECOND: f64 = 0.001;

/// The columns of /proc/diskstats, each with its unit.
const COLUMNS: [(&str, f64); 17] = [
    ("reads_completed_total", 1.0),
    ("reads_merged_total", 1.0),
    ("read_bytes_total", SECTOR),
    ("read_time_seconds_total", MILLISECOND),
    ("writes_completed_total", 1.0),
    ("writes_merged_total", 1.0),
    ("written_bytes_total", SECTOR),
    ("write_time_seconds_total", MILLISECOND),
    ("io_now", 1.0),
    ("io_time_seconds_total", MILLISECOND),
    ("io_time_weighted_seconds_total", MILLISECOND),
    ("discards_completed_total", 1.0),
    ("discards_merged_total", 1.0),
    ("discarded_sectors_total", 1.0),
    ("discard_time_seconds_total", MILLISECOND),
    ("flush_requests_total", 1.0),
    ("flush_requests_time_seconds_total", MILLISECOND),
];

/// False for a partition, whose I/O its disk counts too, and for RAM, loop and floppy devices.
fn is_disk(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let drive = ["hd", "sd", "vd", "xvd"]
        .iter()
        .any(|bus| stem.strip_prefix(bus).is_some_and(|letter| letter.len() == 1));
    stem == name
        || !(drive
            || ["ram", "loop", "fd"].contains(&stem)
            || stem.starts_with("nvme") && stem.ends_with('p'))
}

pub fn disks(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    let bytes = host.read_bytes("proc/diskstats")?;
    let table = label_text(&bytes);
    let disks: Vec<Vec<&str>> =
        rows(&table).filter(|row| row.len() > 3 && is_disk(row[2])).collect();
    let mut family = out.family("node_disk_info", "What udev knows of a disk.");
    for row in &disks {
        let udev = host.read(&format!("run/udev/data/b{}:{}", row[0], row[1])).unwrap_or_default();
        let property = |key: &str| {
            udev.lines()
                .find_map(|line| line.strip_prefix("E:")?.strip_prefix(key)?.strip_prefix('='))
                .unwrap_or_default()
        };
        let serial = ["SCSI_IDENT_SERIAL", "ID_SERIAL_SHORT"]
            .map(property)
            .into_iter()
            .find(|serial| !serial.is_empty());
        let labels = [
            ("device", row[2]),
            ("major", row[0]),
            ("minor", row[1]),
            ("model", property("ID_MODEL")),
            ("path", property("ID_PATH")),
            ("revision", property("ID_REVISION")),
            ("serial", serial.unwrap_or_default()),
            ("wwn", property("ID_WWN")),
        ];
        family.with(&labels, 1);
    }
    let labels: Vec<Labels> = disks.iter().map(|row| Labels::of(&[("device", row[2])])).collect();
    for (index, (column, unit)) in COLUMNS.iter().enumerate() {
        let name = format!("node_disk_{column}");
        let mut family = out.family(&name, "A column of /proc/diskstats.");
        for (row, labels) in disks.iter().zip(&labels) {
            // Older kernels have fewer columns.
            if let Some(value) = row.get(3 + index).and_then(|word| number(word)) {
                family.sample(labels, value * unit);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn partitions_are_not_disks() {
        let names =
            ["sda", "sda1", "xvdb2", "nvme0n1", "nvme0n1p2", "loop7", "dm-0", "md0", "zram0"];
        assert_eq!(
            names.into_iter().filter(|name| super::is_disk(name)).collect::<Vec<_>>(),
            ["sda", "nvme0n1", "dm-0", "md0", "zram0"]
        );
    }
}
