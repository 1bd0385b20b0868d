//! The registry's own certificates, and where it can be reached. It makes them at each start, and
//! again when they age or its addresses change.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use rustls::ServerConfig;

use super::{
    database::{CLOCK_SLACK, Database},
    policy,
};
use crate::{
    cluster::{Server, kubeconfig},
    host::{self, host_fs::HostFs},
    model::{
        names::NodeName,
        problem::{Problem, Reason},
    },
    pki::{
        Identity,
        authority::{Authority, Grant},
        issue::YEAR,
        tls,
    },
    plan::addresses,
    runtime::state::StateDir,
};

pub const ADMIN_KUBECONFIG: &str = "admin.kubeconfig";
/// The setting that holds the address for other hosts to use.
pub const PUBLIC_ADDRESS: &str = "address";

pub struct Certificates {
    pub authority: Authority,
    /// What its serving certificate is valid for.
    pub names: Vec<String>,
    pub tls: Arc<ServerConfig>,
    pub proxy: Identity,
    pub cluster_info: String,
    /// Where its own host reaches it.
    pub local: Server,
}

pub fn server(address: &str) -> Result<Server, Problem> {
    Server::parse(address, None).ok_or_else(|| {
        Problem::new(
            Reason::BadServer,
            format!("{address:?} is not a server"),
            "Check registry.names.",
        )
    })
}

/// The registry's names, the one for other hosts first. Blocks.
pub fn names(bound: IpAddr, configured: &[String]) -> Vec<String> {
    let mut names = configured.to_vec();
    names.extend((!bound.is_unspecified()).then(|| bound.to_string()));
    if !bound.is_loopback() {
        let network = host::network::read(&HostFs::host(), &[]).unwrap_or_default();
        let chosen =
            addresses::choose(&[], &network).map(|choice| choice.addresses).unwrap_or_default();
        let others = network
            .addresses
            .iter()
            .filter(|a| a.stable && addresses::is_global(a.ip))
            .map(|a| a.ip);
        names.extend(chosen.into_iter().chain(others).map(|ip| ip.to_string()));
        let host_name = host::facts::host_name().unwrap_or_default();
        names.extend(NodeName::from_host_name(&host_name).map(|name| name.to_string()));
    }
    names.extend(["127.0.0.1", "::1", "localhost"].map(String::from));
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}

impl Certificates {
    /// Also writes the administrator's kubeconfig. Blocks.
    pub fn issue(
        folder: &StateDir,
        bound: SocketAddr,
        names: Vec<String>,
    ) -> Result<Self, Problem> {
        let mut database = Database::open(folder)?;
        let authority = database.authority()?;
        let now = Timestamp::now();
        let port = bound.port();
        let public = names.first().map_or(bound.to_string(), |name| match name.parse::<IpAddr>() {
            Ok(ip) => SocketAddr::new(ip, port).to_string(),
            Err(_) => format!("{name}:{port}"),
        });
        database.set(PUBLIC_ADDRESS, &public)?;
        let issue = |user, group, names| {
            authority.issue(Grant { user, group, names, life: YEAR }, now - CLOCK_SLACK)
        };
        let local = if bound.ip().is_unspecified() {
            SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port)
        } else {
            bound
        };
        let own = Self {
            tls: tls::server(
                &issue("hostlet registry", "hostlet", &names)?.identity()?,
                &[tls::HTTP2, tls::HTTP1],
            )?,
            proxy: issue("hostlet:proxy", policy::PROXY, &[])?.identity()?,
            cluster_info: kubeconfig::write(&server(&public)?, &authority.roots, None),
            local: server(&local.to_string())?,
            authority,
            names,
        };
        folder.write(
            ADMIN_KUBECONFIG,
            own.kubeconfig("hostlet:admin", policy::ADMINS, YEAR)?.as_bytes(),
        )?;
        Ok(own)
    }

    /// For use on the registry's own host.
    pub fn kubeconfig(
        &self,
        user: &str,
        group: &str,
        life: SignedDuration,
    ) -> Result<String, Problem> {
        let issued =
            self.authority.issue(Grant { user, group, names: &[], life }, Timestamp::now())?;
        Ok(kubeconfig::write(&self.local, &self.authority.roots, Some(&issued)))
    }

    pub fn serves(&self, names: &[String], now: Timestamp) -> bool {
        let certificate = &self.proxy.certificate;
        self.names == names && (certificate.not_before..certificate.renewal_time()).contains(&now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificates_are_renewed_with_age_or_a_new_name_under_the_same_key() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::at(folder.path());
        let bound = "127.0.0.1:1".parse::<SocketAddr>().unwrap();
        Database::open_or_create(&state).unwrap();
        let names = names(bound.ip(), &[]);
        let now = Timestamp::now();
        let [first, second] =
            [(); 2].map(|()| Certificates::issue(&state, bound, names.clone()).unwrap());
        assert!(
            first.serves(&names, now)
                && !first.serves(&names, now + YEAR * 9 / 10)
                && !first.serves(&names[1..], now)
        );
        assert_eq!(first.authority.roots.key_hashes(), second.authority.roots.key_hashes());
    }
}
