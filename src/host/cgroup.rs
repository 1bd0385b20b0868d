//! The limits of the container that hostlet runs in, if it does.
//!
//! Only the top of the mounted hierarchy is read. In a container that is the container's cgroup;
//! on a host it has no limits. The service's own cgroup is further down, and is never consulted.

use super::host_fs::{HostFs, count_cpus, table_value};
use crate::model::facts::Capacity;

pub struct Cgroup(HostFs);

impl Cgroup {
    pub fn top(host: &HostFs) -> Self {
        Self(host.under("sys/fs/cgroup"))
    }

    /// The value under its cgroup v2 name, or else under its v1 name. `max` and `-1` give `None`.
    fn number(&self, v2: &str, v1: &str) -> Option<u64> {
        self.0.value(v2).or_else(|| self.0.value(v1))
    }

    /// The host's memory, or the container's if it has less.
    pub fn memory(&self, host: Capacity) -> Capacity {
        let limit = self.number("memory.max", "memory/memory.limit_in_bytes");
        let Some(total) = limit.filter(|&limit| limit < host.total) else { return host };
        let used = self.memory_used().unwrap_or(0);
        let inactive_cache = self.memory_stat("inactive_file").unwrap_or(0);
        let cache = inactive_cache.saturating_add(self.memory_stat("active_file").unwrap_or(0));
        let available = total.saturating_sub(used.saturating_sub(cache));
        Capacity { total, available: available.min(host.available) }
    }

    /// With the page cache.
    pub fn memory_used(&self) -> Option<u64> {
        self.number("memory.current", "memory/memory.usage_in_bytes")
    }

    pub fn cpu_nanoseconds(&self) -> Option<u64> {
        let v2 = self.0.read("cpu.stat").ok().and_then(|table| table_value(&table, "usage_usec"));
        v2.map(|micros| micros.saturating_mul(1000))
            .or_else(|| self.0.value("cpuacct/cpuacct.usage"))
    }

    pub fn memory_stat(&self, key: &str) -> Option<u64> {
        match self.0.read("memory.stat") {
            Ok(table) => table_value(&table, key),
            Err(_) => {
                table_value(&self.0.read("memory/memory.stat").ok()?, &format!("total_{key}"))
            }
        }
    }

    /// The host's CPUs in thousandths, or the container's share if it is less.
    pub fn cpu_thousandths(&self, host_cpus: u64) -> u64 {
        let set =
            self.0.read("cpuset.cpus.effective").or_else(|_| self.0.read("cpuset/cpuset.cpus"));
        let cpus = set.ok().and_then(|list| count_cpus(&list)).unwrap_or(host_cpus).min(host_cpus);
        self.cpu_quota().unwrap_or(u64::MAX).min(cpus.saturating_mul(1000))
    }

    fn cpu_quota(&self) -> Option<u64> {
        let (quota, period): (u64, u64) = match self.0.read("cpu.max") {
            Ok(text) => {
                let (quota, period) = text.trim().split_once(' ')?;
                (quota.parse().ok()?, period.parse().ok()?)
            }
            Err(_) => {
                (self.0.value("cpu/cpu.cfs_quota_us")?, self.0.value("cpu/cpu.cfs_period_us")?)
            }
        };
        quota.checked_mul(1000)?.checked_div(period)
    }

    pub fn pids(&self) -> Option<Capacity> {
        let total = self.number("pids.max", "pids/pids.max")?;
        let used = self.number("pids.current", "pids/pids.current")?;
        Some(Capacity { total, available: total.saturating_sub(used) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::host_fs::fake;

    const HOST: Capacity = Capacity { total: 64 << 30, available: 48 << 30 };

    fn capacity(files: &[(&str, &str)]) -> (Capacity, u64) {
        let (host, _folder) = fake(files);
        let cgroup = Cgroup(host);
        (cgroup.memory(HOST), cgroup.cpu_thousandths(32))
    }

    #[test]
    fn a_container_reports_its_limits() {
        let v2 = capacity(&[
            ("memory.max", "2147483648\n"),
            ("memory.current", "2147483648\n"),
            ("memory.stat", "active_file 536870912\ninactive_file 536870912\n"),
            ("cpu.max", "150000 100000\n"),
        ]);
        assert_eq!(v2, (Capacity { total: 2 << 30, available: 1 << 30 }, 1500));
        let v1 = capacity(&[
            ("memory/memory.limit_in_bytes", "2147483648\n"),
            ("cpu/cpu.cfs_quota_us", "-1\n"),
            ("cpuset/cpuset.cpus", "4-5\n"),
        ]);
        assert_eq!((v1.0.total, v1.1), (2 << 30, 2000));
    }

    #[test]
    fn the_services_own_limits_are_not_the_hosts() {
        let unlimited = capacity(&[
            ("memory.max", "max\n"),
            ("cpu.max", "max 100000\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("system.slice/hostlet.service/memory.max", "67108864\n"),
        ]);
        assert_eq!(unlimited, (HOST, 32_000));
    }
}
