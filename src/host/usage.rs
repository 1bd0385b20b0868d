//! What the Node is using now, as the kubelet's stats report it. In a limited container, that is
//! what the container uses.

use serde::Serialize;

use super::{
    cgroup::Cgroup,
    facts,
    host_fs::{HostFs, rows, table_value},
    machine::{self, Memory},
    units,
};
use crate::model::facts::Capacity;

#[derive(Debug, Clone, Default)]
pub struct Usage {
    pub boot_time: u64,
    pub cpu_nanoseconds: u64,
    pub cpus: u64,
    pub memory: Capacity,
    /// With the page cache.
    pub memory_used: u64,
    pub anonymous: u64,
    pub page_faults: u64,
    pub major_page_faults: u64,
    pub swap: Capacity,
    pub pids: Option<Capacity>,
}

impl Usage {
    pub fn read(host: &HostFs) -> Option<Self> {
        Self::of(host, machine::memory(host)?, machine::cpus(host)?)
    }

    fn of(host: &HostFs, whole: Memory, cpus: u64) -> Option<Self> {
        let stat = host.read("proc/stat").ok()?;
        let vmstat = host.read("proc/vmstat").unwrap_or_default();
        let cgroup = Cgroup::top(host);
        let memory = cgroup.memory(whole.ram);
        let is_limited = memory.total < whole.ram.total;
        let used = if is_limited {
            cgroup.memory_used()?
        } else {
            memory.total.saturating_sub(whole.free)
        };
        let anonymous = if is_limited {
            cgroup.memory_stat("anon").or_else(|| cgroup.memory_stat("rss"))
        } else {
            table_value(&vmstat, "nr_anon_pages")
                .map(|pages| pages.saturating_mul(units::page_size()))
        };
        Some(Self {
            boot_time: table_value(&stat, "btime")?,
            cpu_nanoseconds: cgroup.cpu_nanoseconds().or_else(|| busy_nanoseconds(&stat))?,
            cpus: cgroup.cpu_thousandths(cpus).div_ceil(1000),
            memory_used: used.max(memory.used()),
            memory,
            anonymous: anonymous.unwrap_or(0),
            page_faults: table_value(&vmstat, "pgfault").unwrap_or(0),
            major_page_faults: table_value(&vmstat, "pgmajfault").unwrap_or(0),
            swap: whole.swap,
            pids: facts::pids(host),
        })
    }

    /// The memory that the kernel could not give to a new process. Page cache is not part of it.
    pub fn working_set(&self) -> u64 {
        self.memory.used()
    }
}

fn busy_nanoseconds(stat: &str) -> Option<u64> {
    let total = rows(stat).next()?;
    // user, nice, system, irq and softirq.
    let busy = [1, 2, 3, 6, 7].iter().map(|&column| total.get(column)?.parse::<f64>().ok());
    Some((busy.sum::<Option<f64>>()? / units::ticks_per_second() * 1e9) as u64)
}

/// Pressure stall information for one resource.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Stalls {
    pub full: Stall,
    pub some: Stall,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Stall {
    /// In microseconds.
    pub total: u64,
    avg10: f64,
    avg60: f64,
    avg300: f64,
}

impl Stalls {
    pub fn read(host: &HostFs, resource: &str) -> Option<Self> {
        let table = host.read(&format!("proc/pressure/{resource}")).ok()?;
        let stall = |name: &str| {
            let row = rows(&table).find(|row| row.first() == Some(&name))?;
            let field = |index: usize| row.get(index)?.split_once('=')?.1.parse::<f64>().ok();
            Some(Stall {
                avg10: field(1)?,
                avg60: field(2)?,
                avg300: field(3)?,
                total: field(4)? as u64,
            })
        };
        Some(Self { some: stall("some")?, full: stall("full").unwrap_or_default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::host_fs::fake;

    const GIB: u64 = 1 << 30;

    fn usage(cgroup: &[(&str, &str)]) -> Usage {
        let stat = "cpu  100 0 50 9000 700 25 25 0 0 0\ncpu0 1\ncpu1 1\nbtime 7\n";
        // A database: 64 GiB, nearly all of it cache.
        let ram = Capacity { total: 64 * GIB, available: 48 * GIB };
        let memory = Memory { ram, free: GIB, swap: Capacity::default() };
        let files = [&[("proc/stat", stat)], cgroup].concat();
        Usage::of(&fake(&files).0, memory, 2).unwrap()
    }

    #[test]
    fn page_cache_is_not_working_set() {
        let host = usage(&[]);
        assert_eq!((host.working_set(), host.memory_used, host.cpus), (16 * GIB, 63 * GIB, 2));
        assert_eq!(host.cpu_nanoseconds, 2_000_000_000);
    }

    #[test]
    fn a_container_reads_alike_on_cgroup_v1_and_v2() {
        let v2 = usage(&[
            ("sys/fs/cgroup/memory.max", "4294967296"),
            ("sys/fs/cgroup/memory.current", "3221225472"),
            (
                "sys/fs/cgroup/memory.stat",
                "anon 5\nactive_file 1073741824\ninactive_file 1073741824",
            ),
            ("sys/fs/cgroup/cpu.stat", "usage_usec 9"),
        ]);
        let v1 = usage(&[
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4294967296"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "3221225472"),
            (
                "sys/fs/cgroup/memory/memory.stat",
                "total_rss 5\ntotal_active_file 1073741824\ntotal_inactive_file 1073741824",
            ),
            ("sys/fs/cgroup/cpuacct/cpuacct.usage", "9000"),
        ]);
        for usage in [v1, v2] {
            assert_eq!(
                (usage.working_set(), usage.memory_used, usage.anonymous, usage.cpu_nanoseconds),
                (GIB, 3 * GIB, 5, 9000)
            );
        }
    }
}
