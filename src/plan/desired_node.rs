//! The one function that says what a Node should be, for `run`, `render`, `doctor` and the
//! controller alike.

use std::net::IpAddr;

use super::{
    conditions::{self, READY},
    desired::Desired,
    entry::{Entry, Key},
    inputs::{Host, Inputs, Observed, Role},
    keys::{
        AGENTLESS_LABEL, ENDPOINT_KEY, HOLDER_ANNOTATION, HOST_LABEL, HOST_NAME_LABEL,
        NO_PODS_TAINT, VERSION_MARK,
    },
    record::{Record, SourceId},
    report::Report,
};
use crate::model::{
    VERSION,
    check::Outcome,
    declared::ProviderId,
    facts::{Facts, System},
    names::LabelValue,
    node::{Address, Condition, Node, NodeInfo},
    quantity::Quantity,
    taint::Taint,
    text::one_line,
    uptime::Uptime,
};

pub fn desired_node(inputs: &Inputs, observed: &Observed, now: Uptime) -> Desired {
    let mut desired = Desired::declared(inputs.name.clone(), &inputs.declared);
    for (source, report) in inputs.reports() {
        if report.has_expired(observed.last_alive, now) {
            add_expired(&mut desired, source, report, observed.node);
        } else {
            desired.unread.insert(source.clone(), report.entries.is_none());
            desired.add(source, report.entries.iter().flat_map(|entries| entries.iter().cloned()));
        }
    }

    let problems: Vec<_> = inputs.unapplied.iter().chain(&observed.refusal).cloned().collect();
    desired.add(&SourceId::Hostlet, [Entry::Condition(conditions::synced(&problems))]);
    if !inputs.role.is_agentless() {
        let running = if observed.stopping { conditions::stopped() } else { conditions::running() };
        desired.add(&SourceId::Hostlet, [Entry::Condition(running)]);
    }

    match &inputs.role {
        Role::Companion => return desired,
        Role::Owner(host) => add_host(&mut desired, host, observed),
        Role::Agentless { address, probe } => {
            add_agentless(&mut desired, *address, probe.as_ref(), observed)
        }
    }
    let holder = observed.holder.map(|holder| Entry::annotation(HOLDER_ANNOTATION, holder));
    desired.add(&SourceId::Hostlet, holder);
    add_harmless_defaults(&mut desired, &inputs.declared.provider_id, observed.node);
    desired
}

/// The source's labels go, and its passing conditions turn Unknown. Its other conditions stay.
fn add_expired(desired: &mut Desired, source: &SourceId, report: &Report, node: Option<&Node>) {
    desired.unread.insert(source.clone(), false);
    let entries = match (&report.entries, node) {
        (Some(entries), _) => entries.to_vec(),
        (None, Some(node)) => recorded_conditions(node, source),
        (None, None) => Vec::new(),
    };
    let remaining = entries.into_iter().filter_map(|entry| match entry {
        Entry::Condition(passing) if passing.is_true() == Some(false) => {
            Some(Entry::Condition(conditions::expired(&passing.r#type)))
        }
        Entry::Condition(_) => Some(entry),
        _ => None,
    });
    desired.add(source, remaining);
}

fn recorded_conditions(node: &Node, source: &SourceId) -> Vec<Entry> {
    let record = Record::read(node).unwrap_or_default();
    let is_from_source = |condition: &&Condition| {
        record.0.get(&Key::Condition(condition.r#type.clone())) == Some(source)
    };
    node.status.conditions.iter().filter(is_from_source).cloned().map(Entry::Condition).collect()
}

/// What keeps a Node that runs no pods from harming its cluster.
///
/// It has no `kubernetes.io/os` label, since system DaemonSets tolerate every taint and select on
/// that. It has no `kubernetes.io/hostname` label, since the scheduler would count it as a domain
/// that always holds no pods, and so leave pods with a hard spread Pending.
fn add_harmless_defaults(desired: &mut Desired, provider_id: &ProviderId, node: Option<&Node>) {
    let host_name = LabelValue::cleaned(desired.name.as_str());
    let entries = [
        Entry::label(HOST_LABEL, true),
        Entry::label(HOST_NAME_LABEL, &host_name),
        // The node controller stops all evictions when many Nodes are down. This leaves ours uncounted.
        Entry::label("node.kubernetes.io/exclude-disruption", true),
        Entry::label("node.kubernetes.io/exclude-from-external-load-balancers", true),
        Entry::Taint(Taint::new(NO_PODS_TAINT, "", "NoSchedule")),
    ];
    desired.add(&SourceId::Hostlet, entries);
    desired.add(&SourceId::Core, [Entry::resource("pods", Quantity::count(0))]);
    // For DaemonSets that tolerate every NoSchedule taint. A node may not add a taint later.
    desired.registration_taints.push(Taint::new(NO_PODS_TAINT, "", "NoExecute"));

    // GCE and Azure delete a Node that is down and has no providerID.
    if *provider_id == ProviderId::Default
        && node.is_none_or(|node| node.spec.provider_id.is_empty())
    {
        desired.add(&SourceId::Core, [Entry::ProviderId(format!("hostlet://{}", desired.name))]);
    }

    // hostlet 0.1.0 set this label without recording it. It goes once, as the new one comes.
    let old_label = Entry::label("kubernetes.io/hostname", host_name);
    let has_only_the_old_label = |node: &Node| {
        node.status.node_info.kubelet_version.contains(VERSION_MARK)
            && old_label.is_on(node)
            && !node.metadata.labels.contains_key(HOST_NAME_LABEL)
    };
    if node.is_some_and(has_only_the_old_label) {
        desired.obsolete.insert(old_label.key());
    }
}

/// A fact that is unknown is left as it is on the Node.
fn add_host(desired: &mut Desired, host: &Host, observed: &Observed) {
    let system = &host.system;
    let mut entries = vec![
        Entry::label("kubernetes.io/arch", LabelValue::cleaned(&system.architecture)),
        Entry::Port(host.endpoint.port),
        Entry::Condition(conditions::ready()),
        node_info(system, observed.server_version),
    ];
    entries.extend(host.pressure.conditions().map(Entry::Condition));
    // No Hostname entry: an API server would prefer it, and then need DNS to reach the host.
    if let Some(addresses) = &host.addresses {
        entries.push(Entry::Addresses(addresses.iter().copied().map(Address::internal).collect()));
    }
    entries.extend(host.capacity.iter().cloned());
    desired.add(&SourceId::Core, entries);
    desired
        .add(&SourceId::Hostlet, host.endpoint.key.map(|key| Entry::annotation(ENDPOINT_KEY, key)));
}

fn add_agentless(
    desired: &mut Desired,
    address: IpAddr,
    probe: Option<&Outcome>,
    observed: &Observed,
) {
    let mut entries = vec![
        // Not recorded, since an agent that takes the Node over could not remove it.
        Entry::label(AGENTLESS_LABEL, true),
        Entry::Addresses(vec![Address::internal(address)]),
        node_info(&System::default(), observed.server_version),
    ];
    let is_ready = observed.node.is_some_and(|node| node.is_true(READY) == Some(true));
    match probe {
        Some(Outcome::Pass) => {
            let message = "the host answers; it has no agent, and runs no pods";
            entries.push(Entry::Condition(Condition::new(READY, true, "ProbeAnswers", message)));
        }
        // Once the Lease has run out, the node controller's Unknown stands.
        Some(Outcome::Fail(why)) if is_ready => {
            entries.push(Entry::Condition(Condition::new(
                READY,
                false,
                "ProbeFails",
                &one_line(why, 256),
            )));
        }
        _ => {}
    }
    desired.add(&SourceId::Core, entries);
}

fn node_info(system: &System, server_version: &str) -> Entry {
    Entry::Info(Box::new(NodeInfo {
        machine_id: system.machine_id.clone(),
        boot_id: system.boot_id.clone(),
        kernel_version: system.kernel.clone(),
        os_image: system.os_image.clone(),
        container_runtime_version: format!("hostlet://{VERSION}"),
        kubelet_version: kubelet_version(server_version),
        operating_system: if system.kernel.is_empty() { "" } else { "linux" }.into(),
        architecture: system.architecture.clone(),
    }))
}

pub fn capacity(facts: &Facts) -> Vec<Entry> {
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
    let major = numbers.next().unwrap_or(0);
    let minor = numbers.next().unwrap_or(0);
    let patch = numbers.next().unwrap_or(0);
    format!("v{major}.{minor}.{patch}{VERSION_MARK}{VERSION}")
}

#[cfg(test)]
mod tests;
