//! The host's metrics, under node_exporter's names, labels and units.

mod clock;
mod cpu;
mod hwmon;
mod kernel;
mod network;
mod storage;
mod words;

use std::{io, time::Instant};

pub use network::interfaces;

use super::{host_fs::HostFs, mount_worker::MountWorker};
use crate::runtime::exposition::Exposition;

/// Reads one host, and remembers which of its mounts hang and how far its counters had come.
pub struct Collector {
    host: HostFs,
    mounts: MountWorker<storage::Measurement>,
    cpu_times: cpu::Times,
}

type Collect<'a> = &'a mut dyn FnMut(&HostFs, &mut Exposition) -> io::Result<()>;

impl Collector {
    pub fn new(host: HostFs) -> Self {
        Self { host, mounts: MountWorker::new(storage::measure), cpu_times: cpu::Times::default() }
    }

    pub fn collect(&mut self) -> String {
        let stat = self.host.read("proc/stat");
        let stat = stat.as_deref().map_err(io::Error::kind);
        // Those that may be slow come first, so that the others' samples are the fresher.
        let collectors: [(&str, Collect); 16] = [
            ("filesystem", &mut |host, out| storage::filesystems(host, &mut self.mounts, out)),
            ("hwmon", &mut hwmon::collect),
            ("cpu", &mut |host, out| self.cpu_times.collect(host, stat?, out)),
            ("stat", &mut |_, out| cpu::scheduler(stat?, out)),
            ("loadavg", &mut cpu::load),
            ("pressure", &mut kernel::pressure),
            ("meminfo", &mut kernel::memory),
            ("vmstat", &mut kernel::paging),
            ("filefd", &mut kernel::descriptors),
            ("uname", &mut kernel::uname),
            ("os", &mut kernel::os),
            ("diskstats", &mut storage::disks),
            ("netdev", &mut network::traffic),
            ("sockstat", &mut network::sockets),
            ("time", &mut clock::time),
            ("timex", &mut clock::timex),
        ];
        let mut out = Exposition::default();
        let results = collectors.map(|(name, collect)| {
            let started = Instant::now();
            (name, collect(&self.host, &mut out).is_ok(), started.elapsed())
        });
        let mut family = out
            .family("node_scrape_collector_success", "Whether a collector could read its source.");
        for (name, success, _) in results {
            family.with(&[("collector", name)], u8::from(success));
        }
        let mut family =
            out.family("node_scrape_collector_duration_seconds", "How long a collector took.");
        for (name, _, took) in results {
            family.with(&[("collector", name)], took.as_secs_f64());
        }
        out.into_text()
    }
}

#[cfg(test)]
mod tests;
