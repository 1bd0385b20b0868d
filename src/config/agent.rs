//! The agent's settings.

use std::{net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use super::{
    checks, declared,
    item::{Item, Result, Section},
    join::{self, JoinConfig},
    listen::Listen,
    service::{self, DEFAULT_RESYNC, ServiceConfig},
};
use crate::model::{
    check::{Check, LabelCommand},
    declared::{AddressRule, Declared, Mode, ProviderId},
    facts::HARDWARE_SOURCES,
    names::NodeName,
    unit::Unit,
};

const FEATURE_FOLDERS: [&str; 2] =
    ["/etc/hostlet/features.d", "/etc/kubernetes/node-feature-discovery/features.d"];

pub const KUBELET_PORT: u16 = 10250;

#[derive(Debug, Clone, PartialEq)]
pub struct AgentConfig {
    pub state_dir: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub join: Option<JoinConfig>,
    pub node: NodeConfig,
    pub declared: Arc<Declared>,
    /// `None` if the endpoint is off.
    pub endpoint: Option<EndpointConfig>,
    /// Patterns for the units whose journal the endpoint serves.
    pub log_units: Vec<String>,
    pub disabled_hardware: Vec<&'static str>,
    pub feature_folders: Vec<PathBuf>,
    pub label_commands: Vec<LabelCommand>,
    pub kernel: KernelConfig,
    pub checks: Vec<Check>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct KernelConfig {
    /// Whether the usual faults are reported.
    pub watch: bool,
    pub log: PathBuf,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NodeConfig {
    pub name: Option<NodeName>,
    pub mode: Mode,
    pub addresses: Vec<AddressRule>,
    pub resync: Duration,
    /// Whether a Node that is deleted while the agent runs is created again.
    pub recreate: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct EndpointConfig {
    pub listen: Listen,
    pub client_ca: Option<PathBuf>,
    pub certificate: ServingCertificate,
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

impl ServiceConfig for AgentConfig {
    const KEYS: &[&str] = &[
        "state_dir",
        "cluster",
        "join",
        "node",
        "labels",
        "annotations",
        "taints",
        "resources",
        "endpoint",
        "logs",
        "hardware",
        "features",
        "label_commands",
        "kernel",
        "checks",
    ];

    fn read(root: &mut Section) -> Result<Self> {
        let node_section = root.section("node")?;
        let node = node(&node_section)?;
        let provider_id =
            node_section.or("provider_id", ProviderId::Default, declared::provider_id)?;
        let kubeconfig = root.section("cluster")?.optional("kubeconfig", Item::path)?;
        let log_units = root.section("logs")?.list("units", unit_pattern)?;
        let disabled_hardware = root.section("hardware")?.list("disable", hardware_sources)?;
        let feature_folders = root.section("features")?.list("dirs", Item::path)?;
        let kernel = root.section("kernel")?;
        Ok(Self {
            state_dir: service::state_dir(root)?,
            join: join::read(&root.section("join")?, kubeconfig.is_some())?,
            kubeconfig,
            declared: Declared { provider_id, ..declared::read(root)? }.into(),
            endpoint: endpoint(&root.section("endpoint")?, node.mode)?,
            node,
            log_units: log_units.unwrap_or_else(|| vec!["hostlet".into()]),
            disabled_hardware: disabled_hardware.unwrap_or_default().concat(),
            feature_folders: feature_folders
                .unwrap_or_else(|| FEATURE_FOLDERS.map(PathBuf::from).into()),
            label_commands: checks::label_commands(root)?,
            kernel: KernelConfig {
                watch: kernel.or("watch", true, Item::flag)?,
                log: kernel.or("log", "/dev/kmsg".into(), Item::path)?,
            },
            checks: checks::checks(root)?,
        })
    }

    fn resync(&self) -> Duration {
        self.node.resync
    }

    /// A running agent cannot become another Node, and must not put that Node's labels on this one.
    fn key_needing_restart(&self, new: &Self) -> Option<&'static str> {
        service::first_changed([
            ("node.name", self.node.name != new.node.name),
            ("node.mode", self.node.mode != new.node.mode),
            ("state_dir", self.state_dir != new.state_dir),
            ("kernel.log", self.kernel.log != new.kernel.log),
        ])
    }
}

fn node(section: &Section) -> Result<NodeConfig> {
    let mode = |text: &str| match text.to_ascii_lowercase().as_str() {
        "owner" => Some(Mode::Owner),
        "companion" => Some(Mode::Companion),
        _ => None,
    };
    Ok(NodeConfig {
        name: section.optional("name", declared::node_name)?,
        mode: section.or("mode", Mode::Owner, |item| item.read("owner or companion", mode))?,
        addresses: section.list("addresses", address_rule)?.unwrap_or_default(),
        resync: section.or("resync", DEFAULT_RESYNC, service::resync)?,
        recreate: section.or("recreate", true, Item::flag)?,
    })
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

fn endpoint(section: &Section, mode: Mode) -> Result<Option<EndpointConfig>> {
    let listen = section.optional("listen", Listen::read)?;
    let enabled = section.or("enabled", mode == Mode::Owner || listen.is_some(), Item::flag)?;
    if enabled && mode == Mode::Companion && listen.is_none() {
        let cause = "a companion's endpoint has no default port, since the kubelet has 10250";
        return Err(section.header.error(cause, "Set endpoint.listen."));
    }
    let settings = EndpointConfig {
        listen: listen.unwrap_or(Listen { ip: None, port: KUBELET_PORT }),
        client_ca: section.optional("client_ca", Item::path)?,
        certificate: serving_certificate(section)?,
    };
    Ok(enabled.then_some(settings))
}

fn serving_certificate(section: &Section) -> Result<ServingCertificate> {
    let certificate = section.optional("certificate", Item::path)?;
    let key = section.optional("private_key", Item::path)?;
    match (certificate, key, section.or("request_certificate", false, Item::flag)?) {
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
