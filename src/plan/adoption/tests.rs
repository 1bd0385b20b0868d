use jiff::Timestamp;

use super::*;
use crate::{
    model::node::{Address, NodeInfo},
    plan::{conditions, desired::Desired, entry::Entry, record::SourceId, write},
};

struct Process {
    holder: String,
    system: System,
    address: [IpAddr; 1],
    last_boot_id: Option<&'static str>,
    claim: Claim,
}

fn process(machine: &str, boot: &str, address: u8) -> Process {
    Process {
        holder: format!("{machine}/{}", fastrand::u64(..)),
        system: System { machine_id: machine.into(), boot_id: boot.into(), ..System::default() },
        address: [IpAddr::from([10, 0, 0, address])],
        last_boot_id: None,
        claim: Claim::default(),
    }
}

impl Process {
    fn remembering(self, boot: &'static str) -> Self {
        Self { last_boot_id: Some(boot), ..self }
    }

    /// The Node as this process writes it.
    fn register(&mut self) -> Node {
        let mut desired = Desired::empty("n".parse().unwrap());
        let info = NodeInfo {
            machine_id: self.system.machine_id.clone(),
            boot_id: self.system.boot_id.clone(),
            kubelet_version: format!("v1.34.0{VERSION_MARK}0.1.0"),
            ..NodeInfo::default()
        };
        let addresses = vec![Address::internal(self.address[0])];
        let holder = Entry::annotation(HOLDER_ANNOTATION, &self.holder);
        desired
            .add(&SourceId::Core, [holder, Entry::Addresses(addresses), Entry::Info(info.into())]);
        self.claim.confirmed(&Node::default());
        write::creation(&desired, |_| true, Timestamp::UNIX_EPOCH)
    }

    fn may_write(&mut self, node: &Node, renewing: bool) -> Result<(), Problem> {
        let me = ProcessIdentity {
            holder: &self.holder,
            system: &self.system,
            addresses: &self.address,
            last_boot_id: self.last_boot_id,
        };
        self.claim.may_write(&me, node, renewing)
    }

    fn takes(&mut self, node: &Node) -> bool {
        self.may_write(node, true).is_ok()
    }
}

fn stopped(mut node: Node) -> Node {
    node.status.conditions.push(conditions::stopped());
    node
}

#[test]
fn a_restart_or_reboot_does_not_wait() {
    let node = process("m", "boot1", 1).register();
    assert!(process("m", "boot1", 1).takes(&node), "a restart with no state");
    assert!(process("m", "boot2", 1).remembering("boot1").takes(&node), "a power cut");
    assert!(process("m", "boot2", 2).takes(&stopped(node)), "a reboot to a new address");
}

#[test]
fn another_host_or_a_clone_waits() {
    let node = process("m", "boot1", 1).register();
    assert!(!process("other", "boot2", 1).takes(&stopped(node.clone())));
    assert!(!process("m", "boot2", 1).takes(&node), "a clone behind the same NAT address");
    assert!(!process("m", "boot2", 2).remembering("boot1").takes(&node), "a clone with our state");
    assert!(!process("m", "boot1", 2).takes(&node), "a cloned container on the same kernel");
}

#[test]
fn a_waiting_clone_does_not_slip_in_during_a_restart() {
    let node = process("m", "boot1", 1).register();
    let mut clone = process("m", "boot2", 2);
    assert!(!clone.takes(&node));
    assert!(!clone.takes(&stopped(node)));
}

#[test]
fn twins_that_cannot_be_told_apart_settle_on_the_first() {
    let mut first = process("m", "boot", 1);
    let mut twin = process("m", "boot", 1);
    assert!(twin.takes(&first.register()));
    assert!(first.takes(&twin.register()));
    assert!(!twin.takes(&first.register()));
}

#[test]
fn a_holder_that_was_cut_off_yields() {
    let mut first = process("a", "boot1", 1);
    first.register();
    let result = first.may_write(&process("b", "boot2", 2).register(), false);
    assert!(matches!(result, Err(problem) if problem.cause.contains("10.0.0.2")));
}

#[test]
fn only_forty_seconds_of_unbroken_silence_free_a_name() {
    let node = process("old", "boot1", 1).register();
    let start = Instant::now();
    let takes_after = |reads: &[(u64, Option<&str>)]| {
        let mut new = process("new", "boot2", 1);
        assert!(!new.takes(&node));
        for &(second, version) in reads {
            let mut lease = Lease::default();
            lease.metadata.resource_version = version.unwrap_or_default().into();
            match version {
                Some(_) => {
                    new.claim.observed(&node, Some(&lease), start + Duration::from_secs(second));
                }
                None => new.claim.read_failed(),
            }
        }
        new.takes(&node)
    };
    let a = Some("a");
    let b = Some("b");
    assert!(takes_after(&[(0, a), (10, a), (20, a), (30, a), (40, a)]));
    assert!(!takes_after(&[(0, a), (10, a), (20, a), (30, a), (39, a)]));
    assert!(!takes_after(&[(0, a), (10, b), (20, b), (30, b), (40, b)]), "renewed");
    assert!(!takes_after(&[(0, a), (10, a), (20, None), (30, a), (40, a)]), "an outage");
    assert!(!takes_after(&[(0, a), (60, a)]), "a gap");
}

#[test]
fn a_kubelets_node_is_never_taken() {
    let mut me = process("m", "boot", 1);
    let mut node = me.register();
    node.status.node_info.kubelet_version = "v1.34.3".into();
    let result = me.may_write(&node, true);
    assert!(matches!(result, Err(problem) if problem.remedy.contains("companion")));
}

#[test]
fn a_blank_node_is_taken_only_when_labelled_for_hostlet() {
    let mut node = Node::named("n");
    let mut me = process("m", "boot", 1);
    assert!(!me.takes(&node));
    node.metadata.labels.insert(HOST_LABEL.into(), "true".into());
    assert!(me.takes(&node));
}

#[test]
fn a_host_that_crashed_takes_its_node_as_soon_as_its_address_arrives() {
    let node = process("machine", "boot-1", 1).register();
    let mut rebooted = process("machine", "boot-2", 99).remembering("boot-1");
    assert!(!rebooted.takes(&node));
    rebooted.address = [IpAddr::from([10, 0, 0, 1])];
    assert!(rebooted.takes(&node));
}
