//! The registry's own certificates, and where it can be reached. It makes them at each start, and
//! again when they age or its addresses change.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::{
    authenticator::{Authenticator, Credential},
    database::{CLOCK_SLACK, Database},
    policy,
};
use crate::{
    cluster::{CredentialFiles, Server, kubeconfig},
    host::{self, host_fs::HostFs},
    model::{
        names::NodeName,
        problem::{Problem, Reason},
    },
    pki::{
        Certificate, Identity,
        authority::{Authority, Grant},
        issue::YEAR,
        tls,
    },
    plan::addresses,
    runtime::state::StateDir,
};

pub const ADMIN_KUBECONFIG: &str = "admin.kubeconfig";
/// The user of [`ADMIN_KUBECONFIG`].
pub const ADMIN_USER: &str = "hostlet:admin";
/// The setting that holds the address for other hosts to use.
pub const PUBLIC_ADDRESS: &str = "address";

pub struct Certificates {
    pub authority: Authority,
    /// What its serving certificate is valid for.
    pub names: Vec<String>,
    pub tls: Arc<ServerConfig>,
    pub proxy: Identity,
    pub cluster_info: String,
    /// The address and port at which other hosts reach it.
    public: String,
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
    if !bound.is_unspecified() {
        names.push(bound.to_string());
    }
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
    pub fn issue(
        authority: Authority,
        bound: SocketAddr,
        names: Vec<String>,
    ) -> Result<Self, Problem> {
        let now = Timestamp::now();
        let port = bound.port();
        let public = names.first().map_or(bound.to_string(), |name| match name.parse::<IpAddr>() {
            Ok(ip) => SocketAddr::new(ip, port).to_string(),
            Err(_) => format!("{name}:{port}"),
        });
        let issue = |user, group, names| {
            authority.issue(Grant { user, group, names, life: YEAR }, now - CLOCK_SLACK)
        };
        let local = if bound.ip().is_unspecified() {
            SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port)
        } else {
            bound
        };
        Ok(Self {
            tls: tls::server(
                &issue("hostlet registry", "hostlet", &names)?.identity()?,
                &[tls::HTTP2, tls::HTTP1],
            )?,
            proxy: issue("hostlet:proxy", policy::PROXY, &[])?.identity()?,
            cluster_info: kubeconfig::write(&server(&public)?, &authority.roots, None),
            local: server(&local.to_string())?,
            authority,
            names,
            public,
        })
    }

    /// Stores the public address, and replaces the administrator's kubeconfig if it no longer works
    /// or is due for renewal. Returns the credential that the file then holds. Blocks.
    #[expect(clippy::disallowed_methods, reason = "it is banned outside pools itself")]
    pub fn publish(
        &self,
        folder: &StateDir,
        authenticator: &Authenticator,
    ) -> Result<Credential, Problem> {
        let mut database = Database::open(folder)?;
        database.set(PUBLIC_ADDRESS, &self.public)?;
        if let Some(current) = self.stored_admin(folder)
            && authenticator.accepts(&current)
        {
            return Ok(current);
        }
        let grant = Grant { user: ADMIN_USER, group: policy::ADMINS, names: &[], life: YEAR };
        let issued = self.authority.issue(grant, database.record_issue(ADMIN_USER)?)?;
        let text = kubeconfig::write(&self.local, &self.authority.roots, Some(&issued));
        folder.write(ADMIN_KUBECONFIG, text.as_bytes())?;
        Ok(Credential::Certificate(Arc::new(issued.identity()?.certificate)))
    }

    /// The credential in the administrator's kubeconfig, if the rest of that file is current.
    #[expect(clippy::disallowed_methods, reason = "only `publish` calls it")]
    fn stored_admin(&self, folder: &StateDir) -> Option<Credential> {
        let file = folder.file(ADMIN_KUBECONFIG);
        let stored = kubeconfig::load(&file, &mut CredentialFiles::default()).ok()?;
        let authority = CertificateDer::from_pem_slice(&stored.roots.pem).ok()?;
        let certificate = stored.identity?.certificate;
        let now = Timestamp::now();
        let is_current = stored.server == self.local
            && stored.roots.key_hashes() == self.authority.roots.key_hashes()
            && Certificate::parse(&authority).ok()?.is_valid_at(now)
            && now < certificate.renewal_time();
        if is_current { Some(Credential::Certificate(Arc::new(certificate))) } else { None }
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

    /// False once they are due for renewal, or the clock has stepped out of their validity.
    pub fn are_current(&self, now: Timestamp) -> bool {
        let certificate = &self.proxy.certificate;
        (certificate.not_before..certificate.renewal_time()).contains(&now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificates_are_renewed_with_age_or_a_clock_step_under_the_same_key() {
        let folder = tempfile::tempdir().unwrap();
        let mut database = Database::open_or_create(&StateDir::at(folder.path())).unwrap();
        let bound = "127.0.0.1:1".parse::<SocketAddr>().unwrap();
        let mut issue = || {
            Certificates::issue(database.authority().unwrap(), bound, names(bound.ip(), &[]))
                .unwrap()
        };
        let first = issue();
        let now = Timestamp::now();
        assert!(first.are_current(now));
        assert!(!first.are_current(now + YEAR * 9 / 10));
        assert!(!first.are_current(now - YEAR));
        assert_eq!(first.authority.roots.key_hashes(), issue().authority.roots.key_hashes());
    }
}
