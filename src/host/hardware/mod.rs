//! Hardware labels, under node-feature-discovery's names and values.

mod cpu;
mod devices;
mod found;
mod machine;
mod system;
#[cfg(test)]
mod tests;
mod x86;

use std::io;

use self::found::Found;
pub use self::{machine::Hardware, x86::Cpuid};
use crate::model::{declared::Labels, facts::HardwareSource};

impl Hardware {
    /// The labels of each source but the `disabled`. What a machine lacks is no error.
    pub fn read(&self, disabled: &[&str]) -> Vec<(&'static str, io::Result<Labels>)> {
        let enabled = HardwareSource::ALL.into_iter().filter(|(_, name)| !disabled.contains(name));
        enabled.map(|(source, name)| (name, self.read_source(source))).collect()
    }

    fn read_source(&self, source: HardwareSource) -> io::Result<Labels> {
        let read = match source {
            HardwareSource::Cpu => cpu::read,
            HardwareSource::Kernel => system::kernel,
            HardwareSource::KernelConfig => system::kernel_config,
            HardwareSource::Memory => devices::memory,
            HardwareSource::Network => devices::network,
            HardwareSource::Pci => devices::pci,
            HardwareSource::Usb => devices::usb,
            HardwareSource::Storage => devices::storage,
            HardwareSource::Rdma => devices::rdma,
            HardwareSource::System => system::os_release,
            HardwareSource::Dmi => system::dmi,
            HardwareSource::Virtualization => system::virtualization,
        };
        let mut found = Found::default();
        read(self, &mut found)?;
        Ok(found.0)
    }
}
