//! The registry's settings: `[registry]`, and those of the controller that it runs.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use super::{
    controller::ControllerConfig,
    item::{Item, Result, Section},
    listen::Listen,
    service::{self, ServiceConfig},
};
use crate::model::names::NodeName;

const DEFAULT_LISTEN: Listen = Listen { ip: None, port: 6443 };

#[derive(Debug, Clone, PartialEq)]
pub struct RegistryConfig {
    pub state_dir: Option<PathBuf>,
    pub listen: Listen,
    /// Names and addresses that it is reached by, beside the host's own.
    pub names: Vec<String>,
    pub controller: ControllerConfig,
}

impl ServiceConfig for RegistryConfig {
    const KEYS: &[&str] = &["state_dir", "registry", "controller", "hosts", "cluster", "node"];

    fn read(root: &mut Section) -> Result<Self> {
        let section = root.section("registry")?;
        Ok(Self {
            state_dir: service::state_dir(root)?,
            listen: section.or("listen", DEFAULT_LISTEN, Listen::read)?,
            names: section.list("names", host)?.unwrap_or_default(),
            controller: ControllerConfig::read(root)?,
        })
    }

    fn resync(&self) -> Duration {
        self.controller.resync
    }

    /// `[registry]` is read at the start only, and a change there holds back no change of hosts.
    fn key_needing_restart(&self, _: &Self) -> Option<&'static str> {
        None
    }
}

/// A DNS name or an IP address, in its canonical form.
fn host(item: &Item) -> Result<String> {
    item.read("a DNS name or an IP address", |text| match text.parse::<IpAddr>() {
        Ok(ip) => Some(ip.to_string()),
        Err(_) => NodeName::from_host_name(text).ok().map(|name| name.to_string()),
    })
}
