//! The kernel, the operating system, and what the machine is.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
};

use super::{
    found::Found,
    machine::{Hardware, text},
    x86::Cpuid,
};
use crate::host::host_fs::optional;
use crate::{host::host_fs::HostFs, model::names::LabelValue};

const RELEASE: &str = "proc/sys/kernel/osrelease";
const KERNEL_OPTIONS: [&str; 4] = ["NO_HZ", "NO_HZ_IDLE", "NO_HZ_FULL", "PREEMPT"];

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn kernel(Hardware { host, .. }: &Hardware, found: &mut Found) -> io::Result<()> {
    let full = LabelValue::cleaned(host.read(RELEASE)?.trim());
    let numbers: Vec<&str> =
        full.as_str().split('-').next().unwrap_or_default().split('.').collect();
    if numbers.len() <= 3 && numbers.iter().all(|number| is_number(number)) {
        for (index, part) in ["major", "minor", "revision"].iter().enumerate() {
            found.set(&format!("kernel-version.{part}"), numbers.get(index).unwrap_or(&""));
        }
    }
    found.set("kernel-version.full", &full);
    found.flag(
        "kernel-selinux.enabled",
        text(host, "sys/fs/selinux/enforce")?.as_deref() == Some("1"),
    );
    Ok(())
}

pub(super) fn kernel_config(machine: &Hardware, found: &mut Found) -> io::Result<()> {
    if machine.kernel_options.get().is_none()
        && let Some(file) = open_config(&machine.host)?
    {
        let mut options = Vec::new();
        for line in BufReader::new(file).lines() {
            if let Some((name, "y" | "m")) =
                line?.strip_prefix("CONFIG_").and_then(|line| line.split_once('='))
            {
                options.extend(KERNEL_OPTIONS.into_iter().find(|option| *option == name));
            }
        }
        machine.kernel_options.get_or_init(|| options);
    }
    for option in machine.kernel_options.get().into_iter().flatten() {
        found.flag(&format!("kernel-config.{option}"), true);
    }
    Ok(())
}

fn open_config(host: &HostFs) -> io::Result<Option<Box<dyn Read>>> {
    let open = |path: &str| optional(File::open(host.path().join(path)));
    if let Some(packed) = open("proc/config.gz")? {
        return Ok(Some(Box::new(flate2::read::GzDecoder::new(packed))));
    }
    let release = host.read(RELEASE)?;
    let release = release.trim();
    let paths = [
        format!("usr/lib/modules/{release}/config"),
        format!("usr/lib/ostree-boot/config-{release}"),
        format!("usr/lib/kernel/config-{release}"),
        format!("boot/config-{release}"),
    ];
    // The unit's sandbox closes /usr/lib/modules, so one failure must not end the search.
    let tried = paths.iter().filter_map(|path| open(path).transpose());
    Ok(tried.min_by_key(Result::is_err).transpose()?.map(|file| Box::new(file) as _))
}

pub(super) fn os_release(Hardware { host, .. }: &Hardware, found: &mut Found) -> io::Result<()> {
    let fields = optional(host.os_release())?.unwrap_or_default();
    found.set_some("system-os_release.ID", fields.get("ID"));
    if let Some(version) = fields.get("VERSION_ID") {
        found.set("system-os_release.VERSION_ID", version);
        for (part, number) in
            ["major", "minor"].iter().zip(version.split('.').take_while(|part| is_number(part)))
        {
            found.set(&format!("system-os_release.VERSION_ID.{part}"), number);
        }
    }
    Ok(())
}

pub(super) fn dmi(Hardware { host, .. }: &Hardware, found: &mut Found) -> io::Result<()> {
    for (name, file) in [("vendor", "sys_vendor"), ("product", "product_name")] {
        let value = text(host, &format!("sys/class/dmi/id/{file}"))?;
        found.set_some(
            &format!("hostlet.dev/dmi.{name}"),
            value.filter(|value| value.contains(|c: char| c.is_ascii_alphanumeric())),
        );
    }
    Ok(())
}

/// The innermost kind, under systemd-detect-virt's name.
pub(super) fn virtualization(
    Hardware { host, cpuid, .. }: &Hardware,
    found: &mut Found,
) -> io::Result<()> {
    let markers = [(".dockerenv", "docker"), ("run/.containerenv", "podman")];
    let marked = markers
        .into_iter()
        .find(|(file, _)| host.path().join(file).exists())
        .map(|marker| marker.1);
    let container = text(host, "run/systemd/container")?;
    let vendor = text(host, "sys/class/dmi/id/sys_vendor")?.unwrap_or_default();
    let product = text(host, "sys/class/dmi/id/product_name")?.unwrap_or_default();
    // Other processors have no hypervisor flag, so there the firmware has to tell.
    let by_firmware = || match (vendor.as_str(), product.as_str()) {
        ("Amazon EC2", product) if !product.contains(".metal") => Some("amazon"),
        (_, "Google Compute Engine") => Some("google"),
        ("Microsoft Corporation", "Virtual Machine") => Some("microsoft"),
        ("VMware, Inc.", _) => Some("vmware"),
        (_, "KVM Virtual Machine") => Some("kvm"),
        ("QEMU", _) => Some("qemu"),
        _ => None,
    };
    let machine = cpuid.as_ref().map_or_else(by_firmware, Cpuid::hypervisor);
    found.set(
        "hostlet.dev/virtualization",
        container.as_deref().or(marked).or(machine).unwrap_or("none"),
    );
    Ok(())
}
