//! `/stats/summary`, `/metrics/resource` and `/metrics/cadvisor`, from one reading of the host.

#![expect(clippy::disallowed_methods, reason = "its own functions are banned outside pools")]

use std::time::{Duration, Instant};

use hyper::body::Bytes;
use jiff::Timestamp;
use nix::sys::statvfs::{Statvfs, statvfs};
use serde_json::{Value, json};

use crate::{
    host::{
        host_fs::HostFs,
        metrics,
        mount_worker::MountWorker,
        mounts,
        usage::{Stalls, Usage},
    },
    model::{meta::whole_seconds, names::NodeName},
    runtime::exposition::Exposition,
};

/// A CPU rate over more than this would not be the present one.
const LONGEST_WINDOW: Duration = Duration::from_secs(120);
const FIRST_WINDOW: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Stats {
    pub summary: Bytes,
    /// With `only_cpu_and_memory`.
    pub brief_summary: Bytes,
    pub resource: Bytes,
    pub cadvisor: Bytes,
}

pub struct StatsReader {
    node: NodeName,
    host: HostFs,
    sizer: MountWorker<Statvfs>,
    last_cpu: Option<(Instant, u64)>,
}

impl StatsReader {
    pub fn new(node: NodeName) -> Self {
        let sizer = MountWorker::new(|mount| statvfs(&mount.point).ok());
        Self { node, host: HostFs::host(), sizer, last_cpu: None }
    }

    /// Blocks.
    pub fn read(&mut self) -> Option<Stats> {
        if self.last_cpu.is_none_or(|(at, _)| at.elapsed() > LONGEST_WINDOW) {
            self.usage()?;
            std::thread::sleep(FIRST_WINDOW);
        }
        let (then, before) = self.last_cpu?;
        let usage = self.usage()?;
        let rate = (usage.cpu_nanoseconds - before) as f64 / then.elapsed().as_secs_f64();
        let time = whole_seconds(Timestamp::now());
        let mut node = self.cpu_and_memory(&usage, rate as u64, time);
        let summary = |node: &Value| Bytes::from(json!({"node": node, "pods": []}).to_string());
        let brief_summary = summary(&node);
        self.add_devices(&mut node, &usage, time);
        Some(Stats {
            summary: summary(&node),
            brief_summary,
            resource: resource(&usage),
            cadvisor: cadvisor(&usage),
        })
    }

    /// metrics-server forgets a Node whose CPU counter falls.
    fn usage(&mut self) -> Option<Usage> {
        let mut usage = Usage::read(&self.host)?;
        usage.cpu_nanoseconds =
            usage.cpu_nanoseconds.max(self.last_cpu.map_or(0, |(_, last)| last));
        self.last_cpu = Some((Instant::now(), usage.cpu_nanoseconds));
        Some(usage)
    }

    fn cpu_and_memory(&self, usage: &Usage, nano_cores: u64, time: Timestamp) -> Value {
        let mut node = json!({
            "nodeName": self.node,
            "startTime": Timestamp::from_second(usage.boot_time.cast_signed()).ok(),
            "cpu": {"time": time, "usageNanoCores": nano_cores, "usageCoreNanoSeconds": usage.cpu_nanoseconds},
            "memory": {
                "time": time,
                "availableBytes": usage.memory.available,
                "usageBytes": usage.memory_used,
                "workingSetBytes": usage.working_set(),
                "rssBytes": usage.anonymous,
                "pageFaults": usage.page_faults,
                "majorPageFaults": usage.major_page_faults,
            },
            "swap": {
                "time": time,
                "swapAvailableBytes": usage.swap.available,
                "swapUsageBytes": usage.swap.used(),
            },
        });
        for resource in ["cpu", "memory"] {
            if let Some(stalls) = Stalls::read(&self.host, resource) {
                node[resource]["psi"] = json!(stalls);
            }
        }
        node
    }

    fn add_devices(&mut self, node: &mut Value, usage: &Usage, time: Timestamp) {
        if let Some(stalls) = Stalls::read(&self.host, "io") {
            node["io"] = json!({"time": time, "psi": stalls});
        }
        if let Some(pids) = usage.pids {
            node["rlimit"] = json!({"time": time, "maxpid": pids.total, "curproc": pids.used()});
        }
        if let Ok(interfaces) = metrics::interfaces(&self.host) {
            let traffic = |(name, n): &(String, [u64; 16])| {
                json!({
                    "name": name,
                    "rxBytes": n[0],
                    "rxErrors": n[2],
                    "txBytes": n[8],
                    "txErrors": n[10],
                })
            };
            let interfaces = interfaces.iter().filter(|(name, _)| name != "lo");
            // A kubelet repeats eth0, and no other, at the top.
            let mut network = interfaces
                .clone()
                .find(|(name, _)| name == "eth0")
                .map_or(json!({"name": ""}), traffic);
            network["time"] = json!(time);
            network["interfaces"] = interfaces.map(traffic).collect();
            node["network"] = network;
        }
        if let Some(mount) = mounts::node_file_system()
            && let Some(Some(disk)) = self.sizer.run(&[mount]).pop()
        {
            let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
            node["fs"] = json!({
                "time": time,
                "availableBytes": bytes(disk.blocks_available()),
                "capacityBytes": bytes(disk.blocks()),
                "usedBytes": bytes(disk.blocks().saturating_sub(disk.blocks_free())),
                "inodesFree": disk.files_free(),
                "inodes": disk.files(),
                "inodesUsed": disk.files().saturating_sub(disk.files_free()),
            });
        }
    }
}

/// It has no timestamps, so metrics-server uses its own clock and this host's cannot mislead it.
fn resource(usage: &Usage) -> Bytes {
    let mut out = Exposition::default();
    out.single(
        "node_cpu_usage_seconds_total",
        "CPU time that the Node has used.",
        usage.cpu_nanoseconds as f64 / 1e9,
    );
    out.single(
        "node_memory_working_set_bytes",
        "Memory that is not available.",
        usage.working_set(),
    );
    out.single("node_swap_usage_bytes", "Swap in use.", usage.swap.used());
    out.single("resource_scrape_error", "0, since a failed reading gets an error status.", 0);
    out.into_text().into()
}

fn cadvisor(usage: &Usage) -> Bytes {
    let mut out = Exposition::default();
    out.single("machine_cpu_cores", "Logical CPUs.", usage.cpus);
    out.single("machine_memory_bytes", "Memory.", usage.memory.total);
    out.single("machine_swap_bytes", "Swap.", usage.swap.total);
    out.family("container_cpu_usage_seconds_total", "CPU time used.")
        .with(&[("cpu", "total"), ("id", "/")], usage.cpu_nanoseconds as f64 / 1e9);
    for (name, bytes) in [
        ("container_memory_usage_bytes", usage.memory_used),
        ("container_memory_working_set_bytes", usage.working_set()),
        ("container_memory_rss", usage.anonymous),
    ] {
        out.family(name, "Memory in use, as in /stats/summary.").with(&[("id", "/")], bytes);
    }
    out.into_text().into()
}
