//! Where an API server is, and the way there.

use std::{fmt, io, net::SocketAddr, sync::LazyLock};

use hyper::{Uri, http::uri::Authority};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;

use super::proxy::Proxy;
use crate::{
    model::problem::Problem,
    runtime::{dns, pool::Pool},
};

/// For the API server's name alone, so that probes of other names cannot delay a heartbeat.
static LOOKUPS: LazyLock<Pool> = LazyLock::new(|| Pool::new(4));

#[derive(Debug, Clone, PartialEq)]
pub struct Server {
    pub(super) authority: Authority,
    /// Some front ends serve the API under a path.
    pub(super) prefix: String,
    pub(super) tls_name: ServerName<'static>,
    pub proxy: Option<Box<Proxy>>,
}

impl Server {
    /// `url` is `https://HOST[:PORT][/PATH]`, or the same without the scheme.
    pub fn parse(url: &str, tls_name: Option<&str>) -> Option<Self> {
        let url: Uri =
            format!("https://{}", url.strip_prefix("https://").unwrap_or(url)).parse().ok()?;
        let authority = url.authority()?.clone();
        let port_is_valid = authority.port().is_some() || authority.host() == authority.as_str();
        if !port_is_valid || authority.as_str().contains('@') {
            return None;
        }
        let tls_name = tls_name.filter(|name| !name.is_empty()).unwrap_or(host(&authority));
        let tls_name = tls_name.to_owned().try_into().ok()?;
        let prefix = url.path().trim_end_matches('/').to_owned();
        Some(Self { authority, prefix, tls_name, proxy: None })
    }

    /// Behind a kubeconfig's `proxy-url`, or else behind the proxy that the environment names.
    pub fn behind_proxy(self, proxy_url: Option<&str>) -> Result<Self, Problem> {
        let proxy = match proxy_url.filter(|url| !url.is_empty()) {
            Some(url) => Some(Proxy::parse(url, "The kubeconfig's proxy-url")?),
            None => Proxy::from_environment(&self.uri(), |name| std::env::var(name).ok())?,
        };
        Ok(Self { proxy: proxy.map(Box::new), ..self })
    }

    fn uri(&self) -> Uri {
        let uri = Uri::builder().scheme("https").authority(self.authority.clone());
        uri.path_and_query("/").build().unwrap_or_default()
    }

    pub fn host_and_port(&self) -> (String, u16) {
        (host(&self.authority).to_owned(), self.authority.port_u16().unwrap_or(443))
    }

    /// The name that its certificate must have, if that is not its host's.
    pub fn other_tls_name(&self) -> Option<String> {
        Some(self.tls_name.to_str().into_owned()).filter(|name| name != host(&self.authority))
    }

    /// Its URL, and any proxy.
    pub fn describe(&self) -> String {
        match &self.proxy {
            Some(proxy) => format!("{self} through the proxy {proxy}"),
            None => self.to_string(),
        }
    }

    /// Where this host connects to, which is the proxy if there is one.
    pub async fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        let (host, port) =
            self.proxy.as_deref().map_or_else(|| self.host_and_port(), Proxy::host_and_port);
        dns::lookup(&LOOKUPS, &host, port).await
    }

    pub(super) async fn connect(&self) -> io::Result<TcpStream> {
        let stream = dns::connect(&self.addresses().await?).await?;
        stream.set_nodelay(true)?;
        match &self.proxy {
            Some(proxy) => Box::pin(proxy.tunnel(stream, self.uri())).await,
            None => Ok(stream),
        }
    }
}

fn host(authority: &Authority) -> &str {
    authority.host().trim_matches(['[', ']'])
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}{}", self.authority, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_https_servers_are_accepted() {
        let parse = |url| Server::parse(url, None).map(|server| server.host_and_port());
        assert_eq!(parse("10.0.0.1:6443"), Some(("10.0.0.1".into(), 6443)));
        assert_eq!(parse("https://[fd00::1]/"), Some(("fd00::1".into(), 443)));
        for bad in ["http://a:80", "https://u:p@a", "https://a:99999", "", "a b"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
