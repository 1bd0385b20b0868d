//! Memory, and what is on the buses.

use std::{ffi::OsString, io};

use super::{
    found::Found,
    machine::{Hardware, any, children, text},
};
use crate::host::host_fs::HostFs;

const PCI: &str = "sys/bus/pci/devices";
/// Display controllers, co-processors and accelerators.
const PCI_CLASSES: [&str; 3] = ["03", "0b40", "12"];
/// Video, miscellaneous, application-specific and vendor-specific.
const USB_CLASSES: [&str; 4] = ["0e", "ef", "fe", "ff"];

fn is_positive(text: &str) -> bool {
    text.parse::<u64>().is_ok_and(|number| number > 0)
}

/// Empty if the device does not say.
fn id(device: &HostFs, file: &str) -> io::Result<String> {
    Ok(text(device, file)?.unwrap_or_default().trim_start_matches("0x").into())
}

pub(super) fn memory(Hardware { host, .. }: &Hardware, found: &mut Found) -> io::Result<()> {
    found.flag("memory-numa", children(host, "sys/bus/node/devices")?.len() > 1);
    found.flag("memory-nv.present", !children(host, "sys/bus/nd/devices")?.is_empty());
    found.flag(
        "memory-nv.dax",
        any(host, "sys/bus/nd/devices", "devtype", |kind| kind == "nd_dax")?,
    );
    found.flag(
        "memory-swap",
        text(host, "proc/swaps")?.is_some_and(|table| table.lines().count() > 1),
    );
    Ok(())
}

pub(super) fn network(Hardware { host, .. }: &Hardware, found: &mut Found) -> io::Result<()> {
    // By way of the bus, since a host of containers has thousands of virtual interfaces.
    for (_, nic) in
        children(host, PCI)?.iter().filter(|(_, device)| device.path().join("net").exists())
    {
        found.flag("network-sriov.capable", is_positive(&id(nic, "sriov_totalvfs")?));
        found.flag("network-sriov.configured", is_positive(&id(nic, "sriov_numvfs")?));
    }
    Ok(())
}

pub(super) fn pci(Hardware { host, .. }: &Hardware, found: &mut Found) -> io::Result<()> {
    for (_, device) in children(host, PCI)? {
        let class = id(&device, "class")?;
        if PCI_CLASSES.iter().any(|wanted| class.starts_with(wanted)) {
            let name = format!("pci-{class:.4}_{}", id(&device, "vendor")?);
            found.flag(&format!("{name}.present"), true);
            found.flag(
                &format!("{name}.sriov.capable"),
                is_positive(&id(&device, "sriov_totalvfs")?),
            );
        }
    }
    Ok(())
}

pub(super) fn usb(Hardware { host, .. }: &Hardware, found: &mut Found) -> io::Result<()> {
    let is_interface = |(name, _): &(OsString, HostFs)| name.as_encoded_bytes().contains(&b':');
    for (_, device) in
        children(host, "sys/bus/usb/devices")?.into_iter().filter(|entry| !is_interface(entry))
    {
        let mut classes = vec![id(&device, "bDeviceClass")?];
        if classes == ["00"] {
            let interfaces = children(&device, "")?.into_iter().filter(is_interface);
            classes = interfaces
                .map(|(_, interface)| id(&interface, "bInterfaceClass"))
                .collect::<io::Result<_>>()?;
        }
        for class in classes.iter().filter(|class| USB_CLASSES.contains(&class.as_str())) {
            found.flag(
                &format!(
                    "usb-{class}_{}_{}.present",
                    id(&device, "idVendor")?,
                    id(&device, "idProduct")?
                ),
                true,
            );
        }
    }
    Ok(())
}

pub(super) fn storage(Hardware { host, .. }: &Hardware, found: &mut Found) -> io::Result<()> {
    found.flag(
        "storage-nonrotationaldisk",
        any(host, "sys/block", "queue/rotational", |flag| flag == "0")?,
    );
    Ok(())
}

pub(super) fn rdma(Hardware { host, .. }: &Hardware, found: &mut Found) -> io::Result<()> {
    const MELLANOX: &str = "0x15b3";
    found.flag("rdma.capable", any(host, PCI, "vendor", |vendor| vendor == MELLANOX)?);
    let loaded = |module: &str| host.under("sys/module").path().join(module).try_exists();
    found.flag("rdma.available", loaded("ib_uverbs")? && loaded("rdma_ucm")?);
    Ok(())
}
