//! What the host says about itself. `None` means "could not read", never "absent".

use std::{collections::BTreeMap, net::IpAddr};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Facts {
    pub system: System,
    pub cpu_thousandths: Option<u64>,
    pub memory: Option<Capacity>,
    pub disk: Option<Disk>,
    pub pids: Option<Capacity>,
    /// Bytes set aside, by page size in bytes.
    pub huge_pages: BTreeMap<u64, u64>,
    pub network: Option<Network>,
}

/// Each string is empty if the host does not say.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct System {
    pub host_name: String,
    pub machine_id: String,
    pub boot_id: String,
    pub kernel: String,
    pub os_image: String,
    /// In Go's spelling, such as `amd64`.
    pub architecture: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Capacity {
    pub total: u64,
    pub available: u64,
}

impl Capacity {
    pub fn used(self) -> u64 {
        self.total.saturating_sub(self.available)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Disk {
    pub bytes: Capacity,
    pub inodes: Capacity,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Network {
    /// In the kernel's order, which puts an interface's primary IPv4 address first.
    pub addresses: Vec<InterfaceAddress>,
    /// The source address of the route to the API server.
    pub toward_server: Option<IpAddr>,
    /// Whether that is the API server's address too, so that the server is on this host.
    pub server_is_local: bool,
    /// The interfaces that carry a default route, best first.
    pub default_interfaces: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct InterfaceAddress {
    pub interface: String,
    pub ip: IpAddr,
    pub prefix_length: u8,
    /// False for an IPv6 address that is temporary, deprecated or not yet usable.
    pub stable: bool,
}

/// The sources of hardware labels, each of which can be switched off.
pub const HARDWARE_SOURCES: [&str; 12] = [
    "cpu",
    "kernel",
    "kernel-config",
    "memory",
    "network",
    "pci",
    "usb",
    "storage",
    "rdma",
    "system",
    "dmi",
    "virtualization",
];
