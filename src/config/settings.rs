//! The validated configuration.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use super::{
    checks, controller,
    controller::ControllerSettings,
    declared,
    item::{Item, Result, Section},
    join::{self, JoinConfig},
};
use crate::model::{
    check::{Check, LabelCommand},
    declared::{AddressRule, Declared, Mode},
    facts::HARDWARE_SOURCES,
    names::NodeName,
    unit::Unit,
};

const FEATURE_FOLDERS: [&str; 2] =
    ["/etc/hostlet/features.d", "/etc/kubernetes/node-feature-discovery/features.d"];
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);
pub const KUBELET_PORT: u16 = 10250;
const REGISTRY_PORT: u16 = 6443;

#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub state_dir: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub join: Option<JoinConfig>,
    pub node: NodeSettings,
    pub declared: Declared,
    /// `None` if the endpoint is off.
    pub endpoint: Option<EndpointSettings>,
    /// Patterns for the units whose journal the endpoint serves.
    pub log_units: Vec<String>,
    pub disabled_hardware: Vec<&'static str>,
    pub feature_folders: Vec<PathBuf>,
    pub label_commands: Vec<LabelCommand>,
    pub kernel: KernelSettings,
    pub checks: Vec<Check>,
    pub controller: ControllerSettings,
    pub registry: RegistrySettings,
}

#[derive(Debug, Clone, PartialEq)]
pub struct KernelSettings {
    /// Whether the usual faults are reported.
    pub watch: bool,
    pub log: PathBuf,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NodeSettings {
    pub name: Option<NodeName>,
    pub mode: Mode,
    pub addresses: Vec<AddressRule>,
    pub resync: Duration,
    /// Whether a Node that is deleted while the agent runs is created again.
    pub recreate: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct EndpointSettings {
    pub listen: Listen,
    pub client_ca: Option<PathBuf>,
    pub certificate: ServingCertificate,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RegistrySettings {
    pub listen: Listen,
    /// Names and addresses that it is reached by, beside the host's own.
    pub names: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ServingCertificate {
    SelfSigned,
    Files {
        certificate: PathBuf,
        key: PathBuf,
    },
    /// From the cluster, and self-signed until it comes.
    Requested,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Listen {
    /// `None` is every address of every family.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl std::str::FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(Self { ip: Some(address.ip()), port: address.port() });
        }
        let port = text.strip_prefix(':').unwrap_or(text).parse();
        port.map(|port| Self { ip: None, port }).map_err(|_| "expected a port, or an IP and a port")
    }
}

impl std::fmt::Display for Listen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.ip {
            Some(ip) => SocketAddr::new(ip, self.port).fmt(f),
            None => write!(f, "port {}", self.port),
        }
    }
}

impl Settings {
    pub(super) fn read(root: Item) -> Result<Self> {
        let mut root = root.section()?;
        let node_section = root.section("node")?;
        let node = node(&node_section)?;
        let provider_id = node_section.optional("provider_id", |item| {
            let expected = "a provider and an id, like \"hostlet://db-01\"";
            item.read(expected, |id| (1..=512).contains(&id.len()).then(|| id.to_owned()))
        })?;
        let kubeconfig = root.section("cluster")?.optional("kubeconfig", Item::path)?;
        let log_units = root.section("logs")?.list("units", unit_pattern)?;
        let kernel = root.section("kernel")?;
        let folders = root.section("features")?.list("dirs", Item::path)?;
        Ok(Self {
            disabled_hardware: root
                .section("hardware")?
                .list("disable", hardware_sources)?
                .unwrap_or_default()
                .concat(),
            feature_folders: folders.unwrap_or_else(|| FEATURE_FOLDERS.map(PathBuf::from).into()),
            label_commands: checks::label_commands(&mut root)?,
            kernel: KernelSettings {
                watch: kernel.or("watch", true, Item::flag)?,
                log: kernel.or("log", "/dev/kmsg".into(), Item::path)?,
            },
            checks: checks::checks(&mut root)?,
            controller: controller::read(&mut root)?,
            join: join::read(&root.section("join")?, kubeconfig.is_some())?,
            registry: registry(&root.section("registry")?)?,
            log_units: log_units.unwrap_or_else(|| vec!["hostlet".into()]),
            state_dir: root.optional("state_dir", Item::path)?,
            kubeconfig,
            declared: Declared { provider_id, ..declared::read(&mut root)? },
            endpoint: endpoint(&root.section("endpoint")?, node.mode)?,
            node,
        })
    }
}

fn node(section: &Section) -> Result<NodeSettings> {
    let mode = |text: &str| match text.to_ascii_lowercase().as_str() {
        "owner" => Some(Mode::Owner),
        "companion" => Some(Mode::Companion),
        _ => None,
    };
    Ok(NodeSettings {
        name: section.optional("name", node_name)?,
        mode: section.or("mode", Mode::Owner, |item| item.read("owner or companion", mode))?,
        addresses: section.list("addresses", address_rule)?.unwrap_or_default(),
        resync: section.or("resync", 60 * SECOND, |item| item.duration(SECOND..=DAY))?,
        recreate: section.or("recreate", true, Item::flag)?,
    })
}

pub(super) fn node_name(item: &Item) -> Result<NodeName> {
    NodeName::from_host_name(item.text()?)
        .map_err(|why| item.invalid(why, format!("Use {}.", NodeName::RULE)))
}

fn address_rule(item: &Item) -> Result<AddressRule> {
    let is_interface = |name: &str| {
        (1..16).contains(&name.len())
            && !name.contains(['/', ' ', ','])
            // Otherwise a mistyped address would pass for the name of an interface.
            && name.chars().any(|c| c.is_ascii_alphabetic())
    };
    item.read("an address, a subnet like \"10.1.0.0/16\", or an interface name", |text| {
        match (text.parse::<IpAddr>(), text.parse()) {
            (Ok(ip), _) => (!ip.is_unspecified()).then_some(AddressRule::Exact(ip)),
            (_, Ok(subnet)) => Some(AddressRule::Subnet(subnet)),
            _ => is_interface(text).then(|| AddressRule::Interface(text.into())),
        }
    })
}

fn endpoint(section: &Section, mode: Mode) -> Result<Option<EndpointSettings>> {
    let listen = section.optional("listen", listen)?;
    let enabled = section.or("enabled", mode == Mode::Owner || listen.is_some(), Item::flag)?;
    if enabled && mode == Mode::Companion && listen.is_none() {
        let cause = "a companion's endpoint has no default port, since the kubelet has 10250";
        return Err(section.header.error(cause, "Set endpoint.listen."));
    }
    let settings = EndpointSettings {
        listen: listen.unwrap_or(Listen { ip: None, port: KUBELET_PORT }),
        client_ca: section.optional("client_ca", Item::path)?,
        certificate: serving_certificate(section)?,
    };
    Ok(enabled.then_some(settings))
}

fn serving_certificate(section: &Section) -> Result<ServingCertificate> {
    let [certificate, key] =
        ["certificate", "private_key"].map(|key| section.optional(key, Item::path));
    match (certificate?, key?, section.or("request_certificate", false, Item::flag)?) {
        (None, None, false) => Ok(ServingCertificate::SelfSigned),
        (None, None, true) => Ok(ServingCertificate::Requested),
        (Some(certificate), key, false) => Ok(ServingCertificate::Files {
            key: key.unwrap_or_else(|| certificate.clone()),
            certificate,
        }),
        (None, Some(_), false) => {
            Err(section.header.error("private_key has no certificate", "Add certificate = ..."))
        }
        (.., true) => Err(section
            .header
            .error("a certificate is both given and requested", "Remove one of the two.")),
    }
}

fn hardware_sources(item: &Item) -> Result<Vec<&'static str>> {
    item.read(&format!("all, or one of {}", HARDWARE_SOURCES.join(", ")), |text| {
        let named = HARDWARE_SOURCES
            .into_iter()
            .filter(|name| ["all", name].iter().any(|word| text.eq_ignore_ascii_case(word)));
        Some(named.collect::<Vec<_>>()).filter(|named| !named.is_empty())
    })
}

fn unit_pattern(item: &Item) -> Result<String> {
    item.read("a unit's name, in which * stands for any text", |text| {
        text.replace(['*', '?'], "x").parse::<Unit>().ok().map(|_| text.to_owned())
    })
}

fn listen(item: &Item) -> Result<Listen> {
    item.read("a port, or an address and a port like \"0.0.0.0:10250\"", |text| text.parse().ok())
}

/// A DNS name or an IP address, in its canonical form.
fn host(item: &Item) -> Result<String> {
    item.read("a DNS name or an IP address", |text| {
        text.parse::<IpAddr>()
            .map(|ip| ip.to_string())
            .or_else(|_| NodeName::from_host_name(text).map(|name| name.to_string()))
            .ok()
    })
}

fn registry(section: &Section) -> Result<RegistrySettings> {
    Ok(RegistrySettings {
        listen: section.or("listen", Listen { ip: None, port: REGISTRY_PORT }, listen)?,
        names: section.list("names", host)?.unwrap_or_default(),
    })
}
