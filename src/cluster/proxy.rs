//! The proxy between this host and the API server. Checks and probes never use it.

use std::{fmt, io, net::IpAddr};

use hyper::Uri;
use hyper_util::{
    client::{
        legacy::connect::proxy::{SocksV5, Tunnel},
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use tokio::net::TcpStream;
use tower::{ServiceExt, service_fn};

use crate::model::{
    problem::{Problem, Reason},
    text::with_causes,
};

#[derive(Clone)]
pub struct Proxy {
    /// As it was given. It may hold a password.
    url: String,
    parsed: Intercept,
}

impl Proxy {
    /// `origin` says where the URL is from. The problem does not quote it.
    pub fn parse(url: &str, origin: &str) -> Result<Self, Problem> {
        let any_server = Uri::from_static("https://server");
        let parsed = Matcher::builder().https(url).build_lossy().intercept(&any_server);
        let is_supported = |parsed: &Intercept| {
            matches!(parsed.uri().scheme_str(), Some("http" | "socks5" | "socks5h"))
        };
        match parsed.filter(is_supported) {
            Some(parsed) => Ok(Self { url: url.into(), parsed }),
            None => Err(Problem::new(
                Reason::BadProxy,
                format!("{origin} is not the URL of an HTTP or a SOCKS5 proxy"),
                "Use http://HOST:PORT or socks5://HOST:PORT. A proxy that itself needs TLS is not supported.",
            )),
        }
    }

    /// What HTTPS_PROXY and NO_PROXY say for `server`. As in kubectl, loopback is never proxied.
    pub fn from_environment(
        server: &Uri,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, Problem> {
        let either_case = |name: &str| {
            let values = [variable(name), variable(&name.to_lowercase())];
            values.into_iter().flatten().find(|value| !value.is_empty())
        };
        let Some(url) = either_case("HTTPS_PROXY") else { return Ok(None) };
        let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        // Any proxy shows whether the server is exempt. The real one need be valid only if it is not.
        let exemptions =
            Matcher::builder().https("proxy").no(either_case("NO_PROXY").unwrap_or_default());
        if is_loopback || exemptions.build_lossy().intercept(server).is_none() {
            return Ok(None);
        }
        Self::parse(&url, "HTTPS_PROXY").map(Some)
    }

    pub fn expose_url(&self) -> &str {
        &self.url
    }

    fn is_http(&self) -> bool {
        self.parsed.uri().scheme_str() == Some("http")
    }

    pub fn host_and_port(&self) -> (String, u16) {
        let uri = self.parsed.uri();
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        (host.into(), uri.port_u16().unwrap_or(if self.is_http() { 80 } else { 1080 }))
    }

    /// Turns `stream`, which is connected to this proxy, into one to `server`.
    pub async fn tunnel(&self, stream: TcpStream, server: Uri) -> io::Result<TcpStream> {
        let mut stream = Some(TokioIo::new(stream));
        let connected = service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let proxy = self.parsed.uri().clone();
        let tunnel = if self.is_http() {
            let mut http = Tunnel::new(proxy, connected);
            if let Some(header) = self.parsed.basic_auth() {
                http = http.with_auth(header.clone());
            }
            http.oneshot(server).await.map_err(|error| with_causes(&error))
        } else {
            let mut socks = SocksV5::new(proxy, connected);
            if let Some((user, password)) = self.parsed.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            socks.oneshot(server).await.map_err(|error| error.to_string())
        };
        tunnel.map(TokioIo::into_inner).map_err(io::Error::other)
    }
}

impl PartialEq for Proxy {
    fn eq(&self, other: &Self) -> bool {
        self.url == other.url
    }
}

/// Without the user and the password.
impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.parsed.uri().to_string().trim_end_matches('/'))
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &'static str, variables: &[(&str, &str)]) -> Result<Option<String>, Reason> {
        let variable = |name: &str| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        };
        let proxy = Proxy::from_environment(&Uri::from_static(server), variable);
        Ok(proxy.map_err(|problem| problem.reason)?.map(|proxy| proxy.to_string()))
    }

    #[test]
    fn the_environment_picks_the_proxy_and_its_password_is_never_shown() {
        let variables =
            [("https_proxy", "user:secret@proxy:3128"), ("NO_PROXY", ".corp, 10.0.0.0/8")];
        assert_eq!(chosen("https://api.example", &variables), Ok(Some("http://proxy:3128".into())));
        for direct in
            ["https://api.corp:6443", "https://10.1.2.3", "https://localhost", "https://[::1]:1"]
        {
            assert_eq!(chosen(direct, &variables), Ok(None), "{direct}");
        }
        assert_eq!(chosen("https://api.example", &[("HTTP_PROXY", "proxy")]), Ok(None));
    }

    #[test]
    fn an_unusable_proxy_is_an_error_only_where_it_would_be_used() {
        let variables = [("HTTPS_PROXY", "https://proxy"), ("no_proxy", "near")];
        assert_eq!(chosen("https://far", &variables), Err(Reason::BadProxy));
        assert_eq!(chosen("https://near", &variables), Ok(None));
    }
}
