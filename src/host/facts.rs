//! Reads the [`Facts`] that a Node reports.

use std::{collections::BTreeMap, ffi::OsString, net::SocketAddr};

use nix::sys::{
    statvfs::{Statvfs, statvfs},
    utsname::uname,
};

use super::{cgroup::Cgroup, host_fs::HostFs, machine, mounts, network};
use crate::model::{
    facts::{Capacity, Disk, Facts, System},
    text::one_line,
};

/// Facts that are read together. If one group's files hang, the others can still be read.
#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
pub enum Group {
    #[strum(to_string = "/etc/machine-id")]
    Identity,
    #[strum(to_string = "/etc/os-release")]
    OsImage,
    #[strum(to_string = "the CPUs and the memory")]
    Capacity,
    #[strum(to_string = "the root file system")]
    Disk,
    #[strum(to_string = "the network's interfaces")]
    Network,
}

impl Group {
    pub const ALL: [Self; 5] =
        [Self::Identity, Self::OsImage, Self::Capacity, Self::Disk, Self::Network];
}

/// Updates one group in `facts`. What cannot be read stays. `server` is the API server's addresses.
pub fn read(group: Group, server: &[SocketAddr], mut facts: Facts) -> Facts {
    let host = &HostFs::host();
    match group {
        Group::Identity => facts.system = system(&facts.system),
        Group::OsImage => {
            if let Some(name) =
                host.os_release().ok().and_then(|mut fields| fields.remove("PRETTY_NAME"))
            {
                facts.system.os_image = one_line(&name, 256);
            }
        }
        Group::Capacity => facts = with_capacity(host, facts),
        Group::Disk => facts.disk = node_disk().or(facts.disk),
        Group::Network => facts.network = network::read(host, server).or(facts.network),
    }
    facts
}

fn with_capacity(host: &HostFs, earlier: Facts) -> Facts {
    let cgroup = Cgroup::top(host);
    let cpus = machine::cpus(host);
    let whole_memory = machine::memory(host).map(|memory| memory.ram);
    let memory = whole_memory.map(|whole| cgroup.memory(whole));
    // A container with a memory limit has no claim on the pages that its host has set aside.
    let limited = memory != whole_memory;
    Facts {
        cpu_thousandths: cpus.map(|cpus| cgroup.cpu_thousandths(cpus)).or(earlier.cpu_thousandths),
        memory: memory.or(earlier.memory),
        pids: cgroup.pids().or_else(|| pids(host)).or(earlier.pids),
        huge_pages: huge_pages(host, limited).unwrap_or(earlier.huge_pages),
        ..earlier
    }
}

/// Which machine and which boot this is. The name of the OS is left as it was.
pub fn system(earlier: &System) -> System {
    let host = HostFs::host();
    let or = |read: Option<String>, earlier: &String| {
        read.map_or_else(|| earlier.clone(), |text| one_line(&text, 256))
    };
    let machine_id = host.value("etc/machine-id").or_else(|| host.value("var/lib/dbus/machine-id"));
    System {
        host_name: or(host_name(), &earlier.host_name),
        machine_id: or(machine_id, &earlier.machine_id),
        boot_id: or(boot_id(), &earlier.boot_id),
        kernel: or(sysinfo::System::kernel_version().ok(), &earlier.kernel),
        os_image: earlier.os_image.clone(),
        architecture: go_architecture().into(),
    }
}

/// From uname(2), since sysinfo reads a name that has the full 64 bytes, or is not UTF-8, as none.
pub fn host_name() -> Option<String> {
    Some(uname().ok()?.nodename().to_string_lossy().into_owned())
}

/// The unit passes on systemd's, since in a container its sandbox shows the outer host's.
pub fn boot_id() -> Option<String> {
    let passed = std::env::var("HOSTLET_BOOT_ID").ok().and_then(|id| id.parse::<uuid::Uuid>().ok());
    passed
        .map(|id| id.to_string())
        .or_else(|| HostFs::host().value("proc/sys/kernel/random/boot_id"))
}

fn go_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        "loongarch64" => "loong64",
        "powerpc64" if cfg!(target_endian = "little") => "ppc64le",
        "powerpc64" => "ppc64",
        same => same,
    }
}

fn node_disk() -> Option<Disk> {
    Some(disk(&statvfs(&mounts::node_file_system()?.point).ok()?))
}

pub fn disk(size: &Statvfs) -> Disk {
    let bytes = |blocks: u64| blocks.saturating_mul(size.fragment_size());
    Disk {
        bytes: Capacity { total: bytes(size.blocks()), available: bytes(size.blocks_available()) },
        inodes: Capacity { total: size.files(), available: size.files_free() },
    }
}

pub(super) fn pids(host: &HostFs) -> Option<Capacity> {
    let limit = |name: &str| host.value::<u64>(&format!("proc/sys/kernel/{name}"));
    let total = limit("pid_max")?.min(limit("threads-max")?);
    // The fourth field is running/existing.
    let load = host.read("proc/loadavg").ok()?;
    let existing: u64 = load.split([' ', '/']).nth(4)?.parse().ok()?;
    Some(Capacity { total, available: total.saturating_sub(existing) })
}

fn huge_pages(host: &HostFs, limited: bool) -> Option<BTreeMap<u64, u64>> {
    let pools = host.under("sys/kernel/mm/hugepages");
    let pool = |name: &OsString| {
        let kib: u64 =
            name.to_str()?.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        let page = kib.checked_mul(1024)?;
        let count = if limited { 0 } else { pools.under(name).value("nr_hugepages")? };
        Some((page, page.checked_mul(count)?))
    };
    pools.list("").ok()?.iter().map(pool).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::host_fs::fake;

    #[test]
    fn huge_pages_and_pids_are_read() {
        let (host, _folder) = fake(&[
            ("sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "512\n"),
            ("proc/sys/kernel/pid_max", "4194304\n"),
            ("proc/sys/kernel/threads-max", "1000\n"),
            ("proc/loadavg", "0.10 0.20 0.30 2/150 4242\n"),
        ]);
        assert_eq!(huge_pages(&host, false), Some([(2 << 20, 1 << 30)].into()));
        assert_eq!(pids(&host), Some(Capacity { total: 1000, available: 850 }));
    }
}
