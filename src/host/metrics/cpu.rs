//! CPU time, the scheduler's counters and the load.

use std::{collections::BTreeMap, io};

use super::words::number;
use crate::{
    host::{
        host_fs::{HostFs, rows, table_value},
        units::ticks_per_second,
    },
    runtime::exposition::Exposition,
};

/// The columns of a `cpu` line in /proc/stat. The guests' user and nice times follow them.
const MODES: [&str; 8] = ["user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"];
const IDLE: usize = 3;
/// As in node_exporter, idle time that falls by this much means that the CPU was plugged in anew.
const RESET_SECONDS: f64 = 3.0;

type Ticks = [u64; MODES.len() + 2];

/// Each CPU's highest times so far. The kernel's can step back, which `rate()` takes for a reset.
#[derive(Default)]
pub struct Times(BTreeMap<u32, Ticks>);

impl Times {
    pub fn collect(&mut self, host: &HostFs, stat: &str, out: &mut Exposition) -> io::Result<()> {
        let per_second = ticks_per_second();
        let mut cpus = Vec::new();
        let lines = stat.lines().filter_map(|line| line.strip_prefix("cpu")?.split_once(' '));
        for (cpu, columns) in lines {
            // The line of all CPUs together has no number.
            let Ok(index) = cpu.parse() else { continue };
            let mut columns = columns.split_ascii_whitespace().flat_map(str::parse);
            let ticks = std::array::from_fn(|_| columns.next().unwrap_or(0));
            cpus.push((cpu, self.advance(index, ticks, per_second)));
        }
        for (name, help, modes, first_column) in [
            ("node_cpu_seconds_total", "Time that each CPU spent in each mode.", &MODES[..], 0),
            (
                "node_cpu_guest_seconds_total",
                "Time that each CPU ran guests.",
                &MODES[..2],
                MODES.len(),
            ),
        ] {
            let mut family = out.family(name, help);
            for (cpu, ticks) in &cpus {
                for (mode, &value) in modes.iter().zip(&ticks[first_column..]) {
                    family.with(&[("cpu", cpu), ("mode", mode)], value as f64 / per_second);
                }
            }
        }
        throttles(&host.under("sys/devices/system/cpu"), cpus.iter().map(|(cpu, _)| *cpu), out);
        Ok(())
    }

    fn advance(&mut self, cpu: u32, ticks: Ticks, per_second: f64) -> Ticks {
        let highest = self.0.entry(cpu).or_default();
        if highest[IDLE].saturating_sub(ticks[IDLE]) as f64 >= RESET_SECONDS * per_second {
            *highest = ticks;
        }
        for (highest, now) in highest.iter_mut().zip(ticks) {
            *highest = now.max(*highest);
        }
        *highest
    }
}

fn throttles<'a>(folder: &HostFs, cpus: impl Iterator<Item = &'a str>, out: &mut Exposition) {
    let mut cores = BTreeMap::new();
    let mut packages = BTreeMap::new();
    for cpu in cpus.map(|cpu| folder.under(format!("cpu{cpu}"))) {
        // Either every CPU counts these, or none does.
        let Some(count) = cpu.value::<u64>("thermal_throttle/core_throttle_count") else { break };
        let id = |name: &str| cpu.value::<String>(&format!("topology/{name}")).unwrap_or_default();
        let package = id("physical_package_id");
        cores.entry((package.clone(), id("core_id"))).or_insert(count);
        packages
            .entry(package)
            .or_insert_with(|| cpu.value::<u64>("thermal_throttle/package_throttle_count"));
    }
    if cores.is_empty() {
        return;
    }
    let mut family =
        out.family("node_cpu_core_throttles_total", "Times that a core was slowed for heat.");
    for ((package, core), count) in &cores {
        family.with(&[("core", core), ("package", package)], count);
    }
    let mut family =
        out.family("node_cpu_package_throttles_total", "Times that a package was slowed for heat.");
    for (package, count) in
        packages.iter().filter_map(|(package, count)| Some((package, (*count)?)))
    {
        family.with(&[("package", package)], count);
    }
}

pub fn scheduler(stat: &str, out: &mut Exposition) -> io::Result<()> {
    for (key, name, help) in [
        ("intr", "node_intr_total", "Interrupts served."),
        ("ctxt", "node_context_switches_total", "Context switches."),
        ("processes", "node_forks_total", "Processes and threads started."),
        ("btime", "node_boot_time_seconds", "When the host booted."),
        ("procs_running", "node_procs_running", "Processes that can run now."),
        ("procs_blocked", "node_procs_blocked", "Processes that wait for I/O."),
    ] {
        out.single(name, help, table_value(stat, key).ok_or(io::ErrorKind::InvalidData)?);
    }
    Ok(())
}

pub fn load(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    let table = host.read("proc/loadavg")?;
    let averages = rows(&table).flatten().filter_map(number);
    for (name, average) in ["node_load1", "node_load5", "node_load15"].into_iter().zip(averages) {
        out.single(name, "The load average over that many minutes.", average);
    }
    Ok(())
}
