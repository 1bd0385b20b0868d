//! Which of the host's addresses its Node advertises: at most one of each family.

use std::net::IpAddr;

use crate::model::{
    declared::AddressRule,
    facts::{InterfaceAddress, Network},
    problem::{Problem, Reason},
    text::abbreviate_list,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Choice {
    /// The primary address, then one of the other family if there is one.
    pub addresses: Vec<IpAddr>,
    /// Why the primary address is that one.
    pub why: String,
}

pub fn choose(rules: &[AddressRule], network: &Network) -> Result<Choice, Problem> {
    let ranked = ranked(network);
    if let Some(loopback) = network.toward_server.filter(IpAddr::is_loopback)
        && ranked.is_empty()
        && rules.is_empty()
    {
        let why = "the API server is on loopback, and this host has no other address".into();
        return Ok(Choice { addresses: vec![loopback], why });
    }
    let candidates: Vec<(IpAddr, String)> = if rules.is_empty() {
        let primary = ranked.first().copied();
        // An address on a bridge for containers is no use to the cluster as a second one.
        let reachable = |address: &&InterfaceAddress| {
            primary.is_some_and(|primary| primary.interface == address.interface)
                || network.default_interfaces.contains(&address.interface)
        };
        ranked.iter().copied().filter(reachable).map(|a| (a.ip, why(a, network))).collect()
    } else {
        let matching = |rule: &AddressRule| {
            let why = format!("it matches \"{rule}\" in node.addresses");
            matches(rule, &ranked).into_iter().map(move |ip| (ip, why.clone()))
        };
        rules.iter().flat_map(matching).collect()
    };
    let Some((primary, why)) = candidates.first().cloned() else {
        return Err(no_address(rules, &ranked));
    };
    let other = candidates.iter().map(|(ip, _)| *ip).find(|ip| ip.is_ipv4() != primary.is_ipv4());
    Ok(Choice { addresses: [primary].into_iter().chain(other).collect(), why })
}

/// Whether another host could use `ip` to reach this one.
pub fn is_global(ip: IpAddr) -> bool {
    let link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(link_local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast())
}

/// The address from which this host reaches the API server, if that is on another host.
fn route_source(network: &Network) -> Option<&InterfaceAddress> {
    if network.server_is_local {
        return None;
    }
    let source = network.toward_server.filter(|&ip| is_global(ip));
    network.addresses.iter().find(|address| Some(address.ip) == source)
}

/// keepalived and kube-vip add a floating address with no subnet around it.
fn may_float(address: &InterfaceAddress, network: &Network) -> bool {
    match address.ip {
        IpAddr::V4(_) => address.prefix_length == 32,
        // IPv6 has no primary address to tell the host's own from the one that the server moves with.
        IpAddr::V6(_) => {
            address.prefix_length == 128
                || network.server_is_local && network.toward_server == Some(address.ip)
        }
    }
}

/// The host's usable addresses, best first.
fn ranked(network: &Network) -> Vec<&InterfaceAddress> {
    let source = route_source(network);
    let prefers_ipv4 =
        network.toward_server.filter(|&ip| is_global(ip)).is_none_or(|ip| ip.is_ipv4());
    let mut usable: Vec<_> =
        network.addresses.iter().filter(|a| a.stable && is_global(a.ip)).collect();
    usable.sort_by_key(|&address| {
        let default_route = network.default_interfaces.iter().position(|i| *i == address.interface);
        let is_source = source == Some(address);
        (
            // An IPv4 source is the primary address or a route's `src`. An IPv6 one may be any.
            !(is_source && address.ip.is_ipv4()),
            source.is_none_or(|source| source.interface != address.interface),
            default_route.unwrap_or(usize::MAX),
            address.ip.is_ipv4() != prefers_ipv4,
            may_float(address, network),
            !is_source,
            // The kernel lists the newest IPv6 address first, which would make the choice wander.
            if address.ip.is_ipv6() { Some(address.ip) } else { None },
        )
    });
    usable
}

fn matches(rule: &AddressRule, ranked: &[&InterfaceAddress]) -> Vec<IpAddr> {
    let those = |wanted: &dyn Fn(&InterfaceAddress) -> bool| {
        ranked.iter().filter(|address| wanted(address)).map(|address| address.ip).collect()
    };
    match rule {
        AddressRule::Exact(ip) => vec![*ip],
        AddressRule::Subnet(subnet) => those(&|address| subnet.contains(&address.ip)),
        AddressRule::Interface(name) => those(&|address| address.interface == *name),
    }
}

fn why(address: &InterfaceAddress, network: &Network) -> String {
    let interface = &address.interface;
    if route_source(network).is_some_and(|source| source.interface == *interface) {
        format!("{interface} reaches the API server")
    } else if network.default_interfaces.contains(interface) {
        format!("{interface} has the default route")
    } else {
        format!("it is the first global address, on {interface}")
    }
}

fn no_address(rules: &[AddressRule], ranked: &[&InterfaceAddress]) -> Problem {
    let present = ranked.iter().map(|address| format!("{} on {}", address.ip, address.interface));
    let cause = if ranked.is_empty() {
        "This host has no address but loopback and link-local ones".to_owned()
    } else {
        format!(
            "node.addresses ({}) matches none of {}",
            abbreviate_list(rules),
            abbreviate_list(present)
        )
    };
    Problem::new(Reason::NoAddress, cause, "Bring the interface up, or set node.addresses.")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each address is `interface ip/length`, with a `~` after it if it is temporary.
    fn network(addresses: &[&str], toward_server: &str, default: &[&str]) -> Network {
        let parse = |text: &&str| {
            let (interface, net) = text.trim_end_matches('~').split_once(' ').unwrap();
            let net: ipnet::IpNet = net.parse().unwrap();
            let ip = net.addr();
            let prefix_length = net.prefix_len();
            let stable = !text.ends_with('~');
            InterfaceAddress { interface: interface.into(), ip, prefix_length, stable }
        };
        Network {
            addresses: addresses.iter().map(parse).collect(),
            toward_server: toward_server.parse().ok(),
            server_is_local: false,
            default_interfaces: default.iter().map(|name| name.to_string()).collect(),
        }
    }

    fn chosen(rules: &[AddressRule], network: &Network) -> String {
        abbreviate_list(choose(rules, network).unwrap().addresses)
    }

    const TWO_NICS: [&str; 4] =
        ["lo 127.0.0.1/8", "nat 10.0.2.15/24", "lan 10.1.0.2/32", "lan 10.1.0.7/16"];

    #[test]
    fn the_route_to_the_server_comes_first_then_the_default_route() {
        let choice = choose(&[], &network(&TWO_NICS, "10.1.0.7", &["nat"])).unwrap();
        assert_eq!(abbreviate_list(choice.addresses), "10.1.0.7");
        assert_eq!(choice.why, "lan reaches the API server");
        assert_eq!(chosen(&[], &network(&TWO_NICS, "127.0.0.1", &["lan"])), "10.1.0.7");
        assert_eq!(chosen(&[], &network(&TWO_NICS, "", &[])), "10.0.2.15");
    }

    #[test]
    fn rules_win_and_a_floating_address_does_not() {
        let network = network(&TWO_NICS, "10.0.2.15", &["nat"]);
        let subnet = AddressRule::Subnet("10.1.0.0/16".parse().unwrap());
        assert_eq!(chosen(&[subnet], &network), "10.1.0.7");
        assert_eq!(chosen(&[AddressRule::Interface("lan".into())], &network), "10.1.0.7");
        let exact = AddressRule::Exact("203.0.113.9".parse().unwrap());
        assert_eq!(chosen(&[exact], &network), "203.0.113.9");
        let problem = choose(&[AddressRule::Interface("eth9".into())], &network).unwrap_err();
        assert!(problem.cause.contains("eth9") && problem.cause.contains("10.0.2.15 on nat"));
    }

    #[test]
    fn only_stable_global_ipv6_addresses_count() {
        let dual = ["a fe80::1/64", "a fd00::1/64~", "a fd00::9/64", "a 10.0.0.1/8"];
        assert_eq!(chosen(&[], &network(&dual, "10.0.0.1", &[])), "10.0.0.1, fd00::9");
        assert_eq!(chosen(&[], &network(&dual, "fd00::1", &[])), "fd00::9, 10.0.0.1");
    }

    #[test]
    fn the_servers_floating_address_is_not_the_hosts() {
        for (addresses, server, own) in [
            (["a 10.0.0.9/32", "a 10.0.0.1/24"], "10.0.0.9", "10.0.0.1"),
            (["a 10.0.0.1/24", "a 10.0.0.9/24"], "10.0.0.9", "10.0.0.1"),
            (["a 10.0.0.1/24", "a 10.0.0.9/24"], "10.0.0.1", "10.0.0.1"),
            (["lo 10.0.0.9/32", "a 10.0.0.1/32"], "10.0.0.9", "10.0.0.1"),
            (["a fd00::1/64", "a fd00::9/64"], "fd00::1", "fd00::9"),
        ] {
            let network = Network { server_is_local: true, ..network(&addresses, server, &["a"]) };
            assert_eq!(chosen(&[], &network), own, "{addresses:?}");
        }
    }

    #[test]
    fn a_floating_address_that_ipv6_picks_as_its_source_is_passed_over() {
        let addresses = ["a fd00::1/128", "a fd00::9/64"];
        assert_eq!(chosen(&[], &network(&addresses, "fd00::1", &["a"])), "fd00::9");
        assert_eq!(chosen(&[], &network(&addresses[..1], "fd00::1", &["a"])), "fd00::1");
    }

    #[test]
    fn loopback_is_advertised_only_to_a_server_on_it_and_for_want_of_another() {
        let alone = ["lo 127.0.0.1/8"];
        assert_eq!(chosen(&[], &network(&alone, "127.0.0.1", &[])), "127.0.0.1");
        assert!(choose(&[], &network(&alone, "", &[])).is_err());
        let rule = AddressRule::Interface("lan".into());
        assert!(choose(&[rule], &network(&alone, "127.0.0.1", &[])).is_err());
    }

    #[test]
    fn a_container_bridge_is_no_second_address() {
        let addresses = ["docker0 172.17.0.1/16", "a fd00::9/64"];
        assert_eq!(chosen(&[], &network(&addresses, "fd00::9", &["a"])), "fd00::9");
    }
}
