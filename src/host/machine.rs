//! The machine's memory and CPUs, before any container's limits. The Node and the stats share it.

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use super::host_fs::{HostFs, count_cpus, rows};
use crate::model::facts::Capacity;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Memory {
    /// Caches that the kernel can drop count as available.
    pub ram: Capacity,
    /// Not in use at all, even as a cache.
    pub free: u64,
    pub swap: Capacity,
}

pub fn memory(host: &HostFs) -> Option<Memory> {
    let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::everything());
    let system = System::new_with_specifics(wanted).ok()?;
    let total = system.total_memory();
    if total == 0 {
        return None;
    }
    let arc = host.read("proc/spl/kstat/zfs/arcstats").map_or(0, |table| evictable_arc(&table));
    Some(Memory {
        ram: Capacity {
            total,
            available: system.available_memory().saturating_add(arc).min(total),
        },
        free: system.free_memory(),
        swap: Capacity { total: system.total_swap(), available: system.free_swap() },
    })
}

/// The CPUs that are online.
pub fn cpus(host: &HostFs) -> Option<u64> {
    // sysinfo also parses /proc/stat and /proc/cpuinfo, which is too slow for each scrape.
    let online = host.read("sys/devices/system/cpu/online").ok();
    online.and_then(|list| count_cpus(&list)).or_else(|| {
        let wanted = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
        let count = System::new_with_specifics(wanted).ok()?.cpus().len();
        if count == 0 { None } else { Some(count as u64) }
    })
}

/// What ZFS would give back of its cache, which `MemAvailable` leaves out: its clean buffers, down
/// to the cache's least size.
fn evictable_arc(arcstats: &str) -> u64 {
    let mut clean: u64 = 0;
    let mut size = 0;
    let mut least_size = 0;
    for row in rows(arcstats) {
        let [name, _, value] = row[..] else { continue };
        let value: u64 = value.parse().unwrap_or(0);
        match name {
            "size" => size = value,
            "c_min" => least_size = value,
            "mru_evictable_data"
            | "mru_evictable_metadata"
            | "mfu_evictable_data"
            | "mfu_evictable_metadata" => clean = clean.saturating_add(value),
            _ => {}
        }
    }
    clean.min(size.saturating_sub(least_size))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::host_fs::fake;

    #[test]
    fn only_clean_buffers_above_the_arcs_least_size_are_available() {
        let evictable = |size: u64, least: u64| {
            evictable_arc(&format!(
                "9 1 0x01 147 39984 1 2\nname type data\nc_min 4 {least}\nsize 4 {size}\n\
                 mru_evictable_data 4 20\nmru_evictable_metadata 4 4\nmfu_evictable_data 4 24\n\
                 mru_ghost_evictable_data 4 99\n"
            ))
        };
        assert_eq!([evictable(60, 2), evictable(50, 10), evictable(50, 55)], [48, 40, 0]);
    }

    #[test]
    fn no_more_is_available_than_there_is() {
        let table = format!("size 4 {0}\nmfu_evictable_data 4 {0}\n", u64::MAX);
        let (host, _folder) = fake(&[("proc/spl/kstat/zfs/arcstats", &table)]);
        let ram = memory(&host).unwrap().ram;
        assert_eq!(ram.available, ram.total);
    }

    #[test]
    fn an_offline_cpu_is_not_counted() {
        let (host, _folder) = fake(&[("sys/devices/system/cpu/online", "0,2-3\n")]);
        assert_eq!(cpus(&host), Some(3));
        assert!(cpus(&fake(&[]).0).unwrap() > 0);
    }
}
