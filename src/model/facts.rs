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

/// A source of hardware labels, which can be switched off.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum HardwareSource {
    Cpu,
    Kernel,
    KernelConfig,
    Memory,
    Network,
    Pci,
    Usb,
    Storage,
    Rdma,
    System,
    Dmi,
    Virtualization,
}

impl HardwareSource {
    /// Each source, with its name in the configuration and on the Node.
    pub const ALL: [(Self, &str); 12] = [
        (Self::Cpu, "cpu"),
        (Self::Kernel, "kernel"),
        (Self::KernelConfig, "kernel-config"),
        (Self::Memory, "memory"),
        (Self::Network, "network"),
        (Self::Pci, "pci"),
        (Self::Usb, "usb"),
        (Self::Storage, "storage"),
        (Self::Rdma, "rdma"),
        (Self::System, "system"),
        (Self::Dmi, "dmi"),
        (Self::Virtualization, "virtualization"),
    ];
}

/// The names in [`HardwareSource::ALL`].
pub const HARDWARE_SOURCES: [&str; HardwareSource::ALL.len()] = {
    let mut names = [""; HardwareSource::ALL.len()];
    let mut index = 0;
    while index < names.len() {
        names[index] = HardwareSource::ALL[index].1;
        index += 1;
    }
    names
};
