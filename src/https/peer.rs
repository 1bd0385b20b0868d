//! The other end of a connection.

use std::{
    net::IpAddr,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use hyper::{HeaderMap, header::AUTHORIZATION};
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;

use crate::{
    pki::{Certificate, Roots, tls},
    runtime::task::lock,
};

#[derive(Debug)]
pub struct Peer {
    pub ip: IpAddr,
    pub(super) chain: OnceLock<Vec<CertificateDer<'static>>>,
    /// The last check of the chain, and the roots it was made against.
    checked: Mutex<Option<(Roots, Option<Arc<Certificate>>)>>,
    authorized: AtomicBool,
}

impl Peer {
    pub(super) fn new(ip: IpAddr) -> Self {
        let (chain, checked, authorized) = Default::default();
        Self { ip: ip.to_canonical(), chain, checked, authorized }
    }

    /// The client certificate, if `roots` vouch for it and it is valid now.
    pub fn certificate(&self, roots: &Roots) -> Option<Arc<Certificate>> {
        let chain = self.chain.get()?;
        let mut checked = lock(&self.checked);
        checked.take_if(|(against, _)| !Arc::ptr_eq(&against.pem, &roots.pem));
        let (_, certificate) = checked
            .get_or_insert_with(|| (roots.clone(), tls::verify_client(roots, chain).map(Arc::new)));
        certificate.clone().filter(|certificate| certificate.is_valid_at(Timestamp::now()))
    }

    /// The token of an `Authorization: Bearer` header.
    pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
        let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        Some(token.trim())
            .filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
    }

    /// Spares this connection the short life and the early eviction that strangers get.
    pub fn mark_authorized(&self) {
        self.authorized.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_authorized(&self) -> bool {
        self.authorized.load(Ordering::Relaxed)
    }
}
