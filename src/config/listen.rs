//! An address to listen on.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use super::item::{Item, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Listen {
    /// `None` is every address of every family.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl Listen {
    pub(super) fn read(item: &Item) -> Result<Self> {
        let expected = "a port, or an address and a port like \"0.0.0.0:10250\"";
        item.read(expected, |text| text.parse().ok())
    }
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(Self { ip: Some(address.ip()), port: address.port() });
        }
        let port = text.strip_prefix(':').unwrap_or(text).parse();
        port.map(|port| Self { ip: None, port }).map_err(|_| "expected a port, or an IP and a port")
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip {
            Some(ip) => SocketAddr::new(ip, self.port).fmt(f),
            None => write!(f, "port {}", self.port),
        }
    }
}
