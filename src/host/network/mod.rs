//! The host's addresses and routes. Nothing here sends a packet.

mod monitor;

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
};

use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags, sys::socket::SockaddrStorage};

pub use self::monitor::AddressMonitor;
use super::host_fs::{HostFs, rows};
use crate::model::facts::{InterfaceAddress, Network};

/// `server` holds the API server's addresses, best first.
pub fn read(host: &HostFs, server: &[SocketAddr]) -> Option<Network> {
    let table = |name: &str| host.read(&format!("proc/net/{name}")).unwrap_or_default();
    let unstable = unstable_ipv6(&table("if_inet6"));
    let up = getifaddrs().ok()?.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP));
    let addresses = up.filter_map(|entry| {
        let ip = ip_of(&entry.address?)?;
        Some(InterfaceAddress {
            prefix_length: ipnet::ip_mask_to_prefix(ip_of(&entry.netmask?)?).ok()?,
            stable: !unstable.contains(&ip),
            interface: entry.interface_name,
            ip,
        })
    });
    let route = server.iter().find_map(|server| Some((source_toward(server)?, server.ip())));
    Some(Network {
        addresses: addresses.collect(),
        toward_server: route.map(|(source, _)| source),
        server_is_local: route.is_some_and(|(source, server)| source == server),
        default_interfaces: default_interfaces(&table("route"), &table("ipv6_route")),
    })
}

fn ip_of(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|address| address.ip().into()))
}

/// Connecting a UDP socket only asks the kernel for the route.
fn source_toward(server: &SocketAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(server).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

fn unstable_ipv6(if_inet6: &str) -> HashSet<IpAddr> {
    // IFA_F_TEMPORARY, IFA_F_DADFAILED, IFA_F_DEPRECATED and IFA_F_TENTATIVE.
    const UNSTABLE: u32 = 0x01 | 0x08 | 0x20 | 0x40;
    let unstable = |row: Vec<&str>| {
        let ip = Ipv6Addr::from(u128::from_str_radix(row.first()?, 16).ok()?);
        let flags = u32::from_str_radix(row.get(4)?, 16).ok()?;
        if flags & UNSTABLE == 0 { None } else { Some(ip.into()) }
    };
    rows(if_inet6).filter_map(unstable).collect()
}

fn default_interfaces(route: &str, ipv6_route: &str) -> Vec<String> {
    let v4 = rows(route).filter_map(|row| match row[..] {
        [name, "00000000", _, _, _, _, metric, "00000000", ..] => {
            Some((4, metric.parse().ok()?, name))
        }
        _ => None,
    });
    let v6 = rows(ipv6_route).filter_map(|row| match row[..] {
        // The kernel lists its own "no route" entry on lo.
        [_, "00", _, _, _, metric, _, _, _, name] if name != "lo" => {
            Some((6, u32::from_str_radix(metric, 16).ok()?, name))
        }
        _ => None,
    });
    let mut routes: Vec<(u8, u32, &str)> = v4.chain(v6).collect();
    routes.sort_unstable();
    routes.into_iter().map(|(_, _, name)| name.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_routes_are_ordered_by_family_and_metric() {
        let v4 = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\nwlan0 \
                  00000000 0100000A 0003 0 0 600 00000000 0 0 0\neth0 00000000 0100000A 0003 0 0 \
                  100 00000000 0 0 0\ntun0 00000000 0100000A 0003 0 0 0 00000080 0 0 0\n";
        let zero = "0".repeat(32);
        let v6 = format!(
            "{zero} 00 {zero} 00 {zero} 00000400 00000001 00000000 00000003 six0\n{zero} 00 \
             {zero} 00 {zero} ffffffff 00000001 00000000 00200200 lo\n"
        );
        assert_eq!(default_interfaces(v4, &v6), ["eth0", "wlan0", "six0"]);
    }

    #[test]
    fn temporary_addresses_are_unstable() {
        let table = "fd000000000000000000000000000001 02 40 00 01 \
                     eth0\nfd000000000000000000000000000002 02 40 00 80 eth0\n";
        assert_eq!(unstable_ipv6(table), ["fd00::1".parse().unwrap()].into());
    }
}
