//! The processor: its flags and model, threading, power management and security features.

use std::io;

use super::{
    found::Found,
    machine::{Hardware, any, children, text},
};
use crate::host::host_fs::HostFs;

const CPUS: &str = "sys/devices/system/cpu";

pub(super) fn read(machine: &Hardware, found: &mut Found) -> io::Result<()> {
    let host = &machine.host;
    let cpus = machine.host.under(CPUS);
    match &machine.cpuid {
        Some(cpuid) => cpuid.describe(found),
        None => arm(host, found)?,
    }
    let threaded = match text(&cpus, "smt/active")? {
        Some(active) => active == "1",
        None => any(host, CPUS, "topology/thread_siblings_list", |list| list.contains([',', '-']))?,
    };
    found.set("cpu-hardware_multithreading", threaded);
    power(host, &cpus, found)?;
    for (name, parameter) in [
        ("tdx", "intel/parameters/tdx"),
        ("sev", "amd/parameters/sev"),
        ("sev.es", "amd/parameters/sev_es"),
        ("sev.snp", "amd/parameters/sev_snp"),
    ] {
        let value = text(host, &format!("sys/module/kvm_{parameter}"))?;
        found.flag(
            &format!("cpu-security.{name}.enabled"),
            matches!(value.as_deref(), Some("Y" | "1")),
        );
    }
    Ok(())
}

fn power(host: &HostFs, cpus: &HostFs, found: &mut Found) -> io::Result<()> {
    if let Some(status) = text(cpus, "intel_pstate/status")?.filter(|status| status != "off") {
        found.set_some(
            "cpu-pstate.turbo",
            text(cpus, "intel_pstate/no_turbo")?.map(|off| off == "0"),
        );
        if status == "active" {
            // The policy of a CPU that is offline cannot be read.
            let policies = children(cpus, "cpufreq")?;
            let mut governors: Vec<String> = policies
                .iter()
                .filter_map(|(_, policy)| policy.value("scaling_governor"))
                .collect();
            governors.dedup();
            if let [shared] = &governors[..] {
                found.set("cpu-pstate.scaling_governor", shared);
            }
        }
        found.set("cpu-pstate.status", status);
    }
    if text(cpus, "cpuidle/current_driver")?.as_deref() == Some("intel_idle") {
        let deepest = text(host, "sys/module/intel_idle/parameters/max_cstate")?;
        found.set_some("cpu-cstate.enabled", deepest.map(|state| state != "0"));
    }
    Ok(())
}

fn arm(host: &HostFs, found: &mut Found) -> io::Result<()> {
    let info = host.read("proc/cpuinfo")?;
    let features = info.lines().find_map(|line| line.strip_prefix("Features")?.split_once(':'));
    for flag in features.unwrap_or_default().1.split_whitespace() {
        found.flag(&format!("cpu-cpuid.{}", flag.to_uppercase()), true);
    }
    let register = text(host, &format!("{CPUS}/cpu0/regs/identification/midr_el1"))?;
    let id = register
        .and_then(|hex| u64::from_str_radix(hex.trim_start_matches("0x"), 16).ok())
        .unwrap_or(0);
    let vendor = match id >> 24 & 0xff {
        0x41 => "ARM",
        0x42 => "Broadcom",
        0x43 => "Cavium",
        0x46 => "Fujitsu",
        0x4e => "NVIDIA",
        0x51 => "Qualcomm",
        0x56 => "Marvell",
        0xc0 => "Ampere",
        _ => "VendorUnknown",
    };
    found.set("cpu-model.vendor_id", vendor);
    found.set("cpu-model.family", id >> 16 & 0xff);
    found.set("cpu-model.id", id & 0xffff);
    Ok(())
}
