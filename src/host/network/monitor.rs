//! Learns from rtnetlink(7) that the host's addresses, or the routes that rank them, have changed.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    time::Duration,
};

use nix::{
    errno::Errno,
    libc,
    sys::socket::{
        AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
    },
};
use tokio::time::{Instant, sleep_until};

use crate::runtime::poll_fd::PollFd;

/// An address and its routes arrive as a burst of messages, which should be one change.
const SETTLE: Duration = Duration::from_millis(100);
/// The least time between two reads of the socket. It bounds the cost of a busy container host.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// More than the socket's buffer holds, so only a flood that goes on reaches it.
const MAX_READS: usize = 1024;
const GROUPS: libc::c_int = libc::RTMGRP_LINK
    | libc::RTMGRP_IPV4_IFADDR
    | libc::RTMGRP_IPV6_IFADDR
    | libc::RTMGRP_IPV4_ROUTE
    | libc::RTMGRP_IPV6_ROUTE;

/// Open it before reading the addresses, so that no change falls between the two.
pub struct AddressMonitor {
    socket: OwnedFd,
    readiness: PollFd,
    /// When to read the messages that are waiting. It is kept here to survive a cancellation.
    due: Option<Instant>,
    earliest_read: Instant,
}

impl AddressMonitor {
    pub fn open() -> io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket =
            socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, GROUPS.cast_unsigned()))?;
        let readiness = PollFd::of(socket.try_clone()?)?;
        Ok(Self { socket, readiness, due: None, earliest_read: Instant::now() })
    }

    /// Ends within about a second of a change, and at most once a second. It is cancel safe.
    pub async fn changed(&mut self) {
        loop {
            if self.due.is_none() {
                // This fails only while the runtime shuts down.
                let _ = self.readiness.news().await;
            }
            let settled = Instant::now() + SETTLE;
            sleep_until(*self.due.get_or_insert(settled.max(self.earliest_read))).await;
            self.due = None;
            self.earliest_read = Instant::now() + MIN_INTERVAL;
            if self.drain() {
                return;
            }
        }
    }

    /// Reads the waiting messages, and returns whether any of them matters.
    fn drain(&mut self) -> bool {
        let mut changed = false;
        // A notification is one datagram, and the kernel drops what does not fit here.
        let mut message = [0; 64];
        for _ in 0..MAX_READS {
            match recv(self.socket.as_raw_fd(), &mut message, MsgFlags::empty()) {
                Ok(length) => changed |= matters(&message[..length]),
                Err(Errno::EAGAIN) => return changed,
                // ENOBUFS: messages were lost, and any of them may have mattered.
                Err(_) => changed = true,
            }
        }
        self.due = Some(self.earliest_read);
        true
    }
}

/// False for what each new container causes: a link that appears or comes up, its link-local
/// address, and that address's routes. A link that has an address gains routes as it comes up.
fn matters(message: &[u8]) -> bool {
    const IPV6: u8 = libc::AF_INET6 as u8;
    // `struct nlmsghdr` has 16 bytes, with the type after the length.
    let Some(([_, _, _, _, type_0, type_1, ..], body)) = message.split_first_chunk::<16>() else {
        return true;
    };
    match (u16::from_ne_bytes([*type_0, *type_1]), body) {
        // `struct ifaddrmsg`: family, prefix length, flags, scope.
        (libc::RTM_NEWADDR | libc::RTM_DELADDR, [IPV6, _, _, libc::RT_SCOPE_LINK, ..]) => false,
        // `struct rtmsg`: family, two prefix lengths, type of service, table, protocol.
        (libc::RTM_NEWROUTE | libc::RTM_DELROUTE, [IPV6, _, _, _, _, libc::RTPROT_KERNEL, ..]) => {
            false
        }
        // `struct ifinfomsg`: 8 bytes, the flags, and a mask of the flags that changed. When a link
        // goes down, the kernel drops its IPv4 routes with no message of their own.
        (libc::RTM_NEWLINK, _) => {
            let is_up_bit_set = |offset: usize| {
                let word = body.get(offset..).and_then(<[u8]>::first_chunk);
                word.is_some_and(|word| i32::from_ne_bytes(*word) & libc::IFF_UP != 0)
            };
            let is_new = body.get(12..16) == Some(&[0xff; 4]);
            is_up_bit_set(12) && !is_up_bit_set(8) && !is_new
        }
        // Its addresses have messages of their own.
        (libc::RTM_DELLINK, _) => false,
        _ => true,
    }
}
