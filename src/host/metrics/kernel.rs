//! Memory, paging, pressure, descriptors, and what the system is.

use std::{io, os::unix::ffi::OsStrExt};

use super::words::{name_part, number};
use crate::{
    host::{
        host_fs::{HostFs, rows},
        usage::Stalls,
    },
    runtime::exposition::{Exposition, Labels, label_text},
};

pub fn memory(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    for row in rows(&host.read("proc/meminfo")?) {
        let (key, value, suffix, scale) = match row[..] {
            [key, value] => (key, value, "", 1),
            [key, value, "kB"] => (key, value, "_bytes", 1024),
            _ => continue,
        };
        let key = key.trim_end_matches([':', ')']).replace('(', "_");
        if let (Some(key), Ok(value)) = (name_part(&key), value.parse::<u64>()) {
            let name = format!("node_memory_{key}{suffix}");
            out.single(&name, "A field of /proc/meminfo.", value.saturating_mul(scale));
        }
    }
    Ok(())
}

pub fn paging(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    let is_wanted = |key: &str| {
        ["oom_kill", "pgpg", "pswp"].iter().any(|start| key.starts_with(start))
            || key.starts_with("pg") && key.contains("fault")
    };
    for (key, value) in host.read("proc/vmstat")?.lines().filter_map(|line| line.split_once(' ')) {
        if is_wanted(key)
            && let Some(key) = name_part(key)
            && let Some(value) = number(value)
        {
            out.typed(&format!("node_vmstat_{key}"), "untyped", "A field of /proc/vmstat.")
                .sample(&Labels::default(), value);
        }
    }
    Ok(())
}

pub fn pressure(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    for resource in ["cpu", "io", "memory"] {
        let stalls = Stalls::read(host, resource).ok_or(io::ErrorKind::NotFound)?;
        let name = format!("node_pressure_{resource}_waiting_seconds_total");
        out.single(&name, "Time in which some task waited for it.", stalls.some.total as f64 / 1e6);
        if resource != "cpu" {
            let name = format!("node_pressure_{resource}_stalled_seconds_total");
            out.single(
                &name,
                "Time in which every task waited for it.",
                stalls.full.total as f64 / 1e6,
            );
        }
    }
    Ok(())
}

pub fn descriptors(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    let table = host.read("proc/sys/fs/file-nr")?;
    let numbers: Vec<f64> = rows(&table).flatten().filter_map(number).collect();
    let [allocated, _, maximum] = numbers[..] else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    out.single("node_filefd_allocated", "File descriptors in use.", allocated);
    out.single("node_filefd_maximum", "The most file descriptors there may be.", maximum);
    Ok(())
}

pub fn uname(_: &HostFs, out: &mut Exposition) -> io::Result<()> {
    let system = nix::sys::utsname::uname()?;
    let fields = [
        ("domainname", system.domainname()),
        ("machine", system.machine()),
        ("nodename", system.nodename()),
        ("release", system.release()),
        ("sysname", system.sysname()),
        ("version", system.version()),
    ];
    let fields = fields.map(|(name, value)| (name, label_text(value.as_bytes())));
    let labels = fields.each_ref().map(|(name, value)| (*name, &**value));
    out.family("node_uname_info", "What uname says.").with(&labels, 1);
    Ok(())
}

pub fn os(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    const FIELDS: [&str; 12] = [
        "build_id",
        "id",
        "id_like",
        "image_id",
        "image_version",
        "name",
        "pretty_name",
        "variant",
        "variant_id",
        "version",
        "version_codename",
        "version_id",
    ];
    let release = host.os_release()?;
    let field =
        |name: &'static str| (name, release.get(&name.to_uppercase()).map_or("", String::as_str));
    let labels = FIELDS.map(field);
    out.family("node_os_info", "What os-release says.").with(&labels, 1);
    let major_and_minor: Vec<&str> = field("version_id").1.split('.').take(2).collect();
    if let Some(version) = number(&major_and_minor.join(".")) {
        out.family("node_os_version", "The major and minor version of the system.")
            .with(&["id", "id_like", "name"].map(field), version);
    }
    Ok(())
}
