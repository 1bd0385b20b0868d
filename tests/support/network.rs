//! Another host: a network namespace, joined to this one by a pair of links for each of its NICs.

use super::{run, serial};

pub struct Network {
    name: String,
}

impl Network {
    pub fn new() -> Self {
        let name = format!("host{}", serial());
        run(&format!("ip netns add {name}; ip -n {name} link set lo up"));
        Self { name }
    }

    /// Adds a NIC with the address `SUBNET.2/24`. This end of it is `SUBNET.1`.
    pub fn add_nic(&self, nic: &str, subnet: &str) {
        let name = &self.name;
        let ours = format!("veth{}", serial());
        run(&format!(
            "ip link add {ours} type veth peer name {nic} netns {name}
             ip address add {subnet}.1/24 dev {ours}; ip link set {ours} up"
        ));
        self.ip(&format!("address add {subnet}.2/24 dev {nic}"));
        self.ip(&format!("link set {nic} up"));
    }

    pub fn ip(&self, arguments: &str) {
        run(&format!("ip -n {} {arguments}", self.name));
    }

    /// The words that run a command on this host.
    pub fn prefix(&self) -> Vec<String> {
        vec!["nsenter".into(), format!("--net=/run/netns/{}", self.name)]
    }
}
