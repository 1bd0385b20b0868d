//! Hardware labels, under node-feature-discovery's names and values.

mod cpu;
mod devices;
mod system;
#[cfg(test)]
mod tests;
mod x86;

use std::{ffi::OsString, io, sync::OnceLock};

pub use self::x86::Cpuid;
use super::host_fs::{HostFs, optional};
use crate::{
    model::{declared::Labels, facts::HardwareSource, names::LabelValue},
    plan::label_file::FEATURE_DOMAIN,
};

/// A machine, and what has been read of it that cannot change before the next boot.
#[derive(Debug)]
pub struct Hardware {
    host: HostFs,
    /// `None` on other processors than x86.
    cpuid: Option<Cpuid>,
    kernel_options: OnceLock<Vec<&'static str>>,
}

#[derive(Default)]
struct Found(Labels);

impl Found {
    /// A name with no domain is one of NFD's. One that the host's strings make invalid is left out.
    fn set(&mut self, name: &str, value: impl ToString) {
        let key =
            if name.contains('/') { name.to_owned() } else { format!("{FEATURE_DOMAIN}/{name}") };
        if let Ok(key) = key.parse() {
            self.0.insert(key, LabelValue::cleaned(&value.to_string()));
        }
    }

    fn set_some(&mut self, name: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    fn flag(&mut self, name: &str, holds: bool) {
        if holds {
            self.set(name, true);
        }
    }
}

impl Hardware {
    pub fn host() -> Self {
        Self::of(HostFs::host(), Cpuid::native())
    }

    pub fn of(host: HostFs, cpuid: Option<Cpuid>) -> Self {
        Self { host, cpuid, kernel_options: OnceLock::new() }
    }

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

fn text(host: &HostFs, path: &str) -> io::Result<Option<String>> {
    Ok(optional(host.read(path))?.map(|text| text.trim().to_owned()))
}

/// The folders within `path`, each with its name.
fn children(host: &HostFs, path: &str) -> io::Result<Vec<(OsString, HostFs)>> {
    let names = optional(host.list(path))?.unwrap_or_default();
    let parent = host.under(path);
    Ok(names.into_iter().map(|name| (name.clone(), parent.under(&name))).collect())
}

/// Whether `file` holds what `wanted` accepts, in any folder within `path`.
fn any(host: &HostFs, path: &str, file: &str, wanted: impl Fn(&str) -> bool) -> io::Result<bool> {
    for (_, child) in children(host, path)? {
        match text(&child, file) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {}
            read => {
                if read?.is_some_and(|text| wanted(&text)) {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}
