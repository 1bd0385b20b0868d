//! Name lookups, which block, and so run in a pool.

use std::{
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use tokio::{net::TcpStream, time::timeout};

use super::pool::Pool;

/// Past the resolver's own retries. Callers have shorter deadlines of their own.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(60);
/// How long one of a name's addresses may keep the others from being tried.
const ADDRESS_DEADLINE: Duration = Duration::from_secs(2);

/// An IP address takes no thread of `pool`, so a silent DNS server cannot delay it.
#[expect(clippy::disallowed_methods, reason = "runs in the caller's pool")]
pub async fn lookup(pool: &Pool, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(ip, port)]);
    }
    let name = (host.to_owned(), port);
    pool.run(LOOKUP_DEADLINE, move || Ok(name.to_socket_addrs()?.collect())).await?
}

/// Connects to the first of `addresses` that answers.
pub async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, others) = addresses.split_last().ok_or(io::ErrorKind::AddrNotAvailable)?;
    for address in others {
        if let Ok(Ok(stream)) = timeout(ADDRESS_DEADLINE, TcpStream::connect(address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await
}
