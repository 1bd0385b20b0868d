//! What a Node should be, from the operator's declarations and the host's facts.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    conditions::{self, Pressure},
    entry::{Entry, Key},
    record::Source,
};
use crate::model::{
    VERSION,
    declared::Declared,
    facts::{Facts, System},
    names::{LabelValue, NodeName},
    node::{Address, NodeInfo},
    quantity::Quantity,
    taint::Taint,
    token::KeyHash,
};

pub const HOST_LABEL: &str = "hostlet.dev/host";
pub const NO_PODS_TAINT: &str = "hostlet.dev/no-pods";
/// The annotation by which a caller can recognise the endpoint, whoever signed its certificate.
pub const ENDPOINT_KEY: &str = "hostlet.dev/endpoint-key";
/// Marks a `kubeletVersion` as hostlet's.
pub const VERSION_MARK: &str = "-hostlet.";

#[derive(Debug, Clone, PartialEq)]
pub struct Desired {
    pub name: NodeName,
    pub entries: BTreeMap<Key, (Entry, Source)>,
    pub registration_taints: Vec<Taint>,
    /// Sources that could not be read. What they set before stays as it is.
    pub unread: BTreeSet<Source>,
}

/// What an owner reports about its host.
pub struct Host<'a> {
    pub facts: &'a Facts,
    /// `None` if the interfaces could not be read.
    pub addresses: Option<&'a [IpAddr]>,
    pub pressure: Pressure,
    pub endpoint: Advertised,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Advertised {
    /// 0 if there is no endpoint.
    pub port: u16,
    pub key: Option<KeyHash>,
}

impl Desired {
    pub fn empty(name: NodeName) -> Self {
        let (entries, registration_taints, unread) = Default::default();
        Self { name, entries, registration_taints, unread }
    }

    /// Only what the operator declared.
    pub fn declared(name: NodeName, declared: &Declared) -> Self {
        let mut desired = Self::empty(name);
        desired.registration_taints = declared.registration_taints.clone();
        let labels = Entry::labels(&declared.labels);
        let annotations = declared.annotations.iter().map(|(k, v)| Entry::annotation(k, v));
        let taints = declared.taints.iter().cloned().map(Entry::Taint);
        let resources = declared.resources.iter().map(|(k, v)| Entry::resource(k, v.clone()));
        desired.add(&Source::Config, labels.chain(annotations).chain(taints).chain(resources));
        desired.add(&Source::Core, declared.provider_id.clone().map(Entry::ProviderId));
        desired
    }

    /// Adds each of `entries`, unless a source of higher precedence has given its key.
    pub fn add(&mut self, source: &Source, entries: impl IntoIterator<Item = Entry>) {
        for entry in entries {
            let key = entry.key();
            if self.entries.get(&key).is_none_or(|(_, earlier)| earlier <= source) {
                self.entries.insert(key, (entry, source.clone()));
            }
        }
    }

    /// Adds what keeps a Node that runs no pods from harming its cluster.
    pub fn add_harmless_defaults(&mut self) {
        let labels = [
            HOST_LABEL,
            // Dead hosts must not trip the brake that stops evictions from real nodes.
            "node.kubernetes.io/exclude-disruption",
            "node.kubernetes.io/exclude-from-external-load-balancers",
        ];
        self.add(&Source::Hostlet, labels.map(|key| Entry::label(key, true)));
        self.add(&Source::Hostlet, [Entry::Taint(Taint::new(NO_PODS_TAINT, "", "NoSchedule"))]);
        // There is no kubernetes.io/os label: system DaemonSets tolerate every taint and select it.
        let host_name = LabelValue::cleaned(self.name.as_str());
        let host_name = Entry::label("kubernetes.io/hostname", host_name);
        self.add(&Source::Core, [host_name, Entry::resource("pods", Quantity::count(0))]);
    }

    /// Adds what only the owner of a Node writes. A fact that is unknown is left as it is.
    pub fn add_host(&mut self, host: &Host) {
        let facts = host.facts;
        let mut entries = vec![
            Entry::label("kubernetes.io/arch", LabelValue::cleaned(&facts.system.architecture)),
            Entry::Port(host.endpoint.port),
            Entry::Condition(conditions::ready()),
        ];
        entries.extend(host.pressure.conditions().map(Entry::Condition));
        // No Hostname entry: an API server would prefer it, and then need DNS to reach the host.
        let addresses = host.addresses.map(|ips| ips.iter().copied().map(Address::internal));
        entries.extend(addresses.map(|addresses| Entry::Addresses(addresses.collect())));
        entries.extend(capacity(facts));
        self.add(&Source::Core, entries);
        self.add(
            &Source::Hostlet,
            host.endpoint.key.map(|key| Entry::annotation(ENDPOINT_KEY, key)),
        );
        self.add_harmless_defaults();
    }

    /// Adds `nodeInfo`. `server_version` is the API server's `gitVersion`, if it is known.
    pub fn add_info(&mut self, system: &System, server_version: Option<&str>) {
        let info = NodeInfo {
            machine_id: system.machine_id.clone(),
            boot_id: system.boot_id.clone(),
            kernel_version: system.kernel.clone(),
            os_image: system.os_image.clone(),
            container_runtime_version: format!("hostlet://{VERSION}"),
            kubelet_version: kubelet_version(server_version.unwrap_or_default()),
            operating_system: if system.kernel.is_empty() { "" } else { "linux" }.into(),
            architecture: system.architecture.clone(),
        };
        self.add(&Source::Core, [Entry::Info(Box::new(info))]);
    }
}

fn capacity(facts: &Facts) -> Vec<Entry> {
    let mut entries = Vec::new();
    entries.extend(facts.cpu_thousandths.map(|n| Entry::resource("cpu", Quantity::thousandths(n))));
    if let Some(memory) = facts.memory {
        let in_huge_pages: u64 = facts.huge_pages.values().sum();
        entries.push(Entry::Resource {
            name: "memory".into(),
            capacity: Quantity::bytes(memory.total),
            allocatable: Quantity::bytes(memory.total.saturating_sub(in_huge_pages)),
        });
    }
    if let Some(disk) = facts.disk {
        entries.push(Entry::resource("ephemeral-storage", Quantity::bytes(disk.bytes.total)));
    }
    for (&page, &bytes) in &facts.huge_pages {
        let name = format!("hugepages-{}", Quantity::bytes(page));
        entries.push(Entry::resource(name, Quantity::bytes(bytes)));
    }
    entries
}

/// kubeadm refuses to upgrade a cluster unless every Node's version is semver and recent, so this
/// is the server's own, without any vendor suffix.
fn kubelet_version(server_version: &str) -> String {
    let release = server_version.trim_start_matches('v').split(['-', '+']).next().unwrap_or("");
    let mut numbers = release.split('.').map(|number| number.parse::<u32>().unwrap_or(0));
    let [major, minor, patch] = [(); 3].map(|()| numbers.next().unwrap_or(0));
    format!("v{major}.{minor}.{patch}{VERSION_MARK}{VERSION}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::facts::Capacity;

    #[test]
    fn the_version_follows_the_server() {
        for server in ["v1.34.3", "v1.34.3+k3s1", "v1.34.3-eks-5e0fdde"] {
            assert_eq!(kubelet_version(server), format!("v1.34.3-hostlet.{VERSION}"));
        }
        assert_eq!(kubelet_version("junk"), format!("v0.0.0-hostlet.{VERSION}"));
    }

    #[test]
    fn huge_pages_are_not_allocatable_memory() {
        let facts = Facts {
            memory: Some(Capacity { total: 8 << 30, available: 0 }),
            huge_pages: [(2 << 20, 1 << 30)].into(),
            ..Facts::default()
        };
        let memory = Entry::Resource {
            name: "memory".into(),
            capacity: Quantity::bytes(8 << 30),
            allocatable: Quantity::bytes(7 << 30),
        };
        let pages = Entry::resource("hugepages-2Mi", Quantity::bytes(1 << 30));
        assert_eq!(capacity(&facts), [memory, pages]);
    }

    #[test]
    fn the_file_wins_over_a_default() {
        let mut desired = Desired::empty("a".parse().unwrap());
        let chosen = Entry::label("kubernetes.io/hostname", "b");
        desired.add(&Source::Config, [chosen.clone()]);
        desired.add_harmless_defaults();
        assert_eq!(desired.entries[&chosen.key()].0, chosen);
    }
}
