//! The other end of a connection.

use std::{
    net::IpAddr,
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use hyper::{HeaderMap, header::AUTHORIZATION};
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use tokio::sync::Notify;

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
    pub(super) close: Arc<Notify>,
}

/// Refers to a connection without keeping it open.
#[derive(Debug, Clone)]
pub struct ConnectionHandle(Weak<Notify>);

impl ConnectionHandle {
    pub fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Ends the connection, and every request on it.
    pub fn close(&self) {
        if let Some(close) = self.0.upgrade() {
            close.notify_one();
        }
    }
}

impl PartialEq for ConnectionHandle {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Peer {
    pub(super) fn new(ip: IpAddr) -> Self {
        Self {
            ip: ip.to_canonical(),
            chain: OnceLock::new(),
            checked: Mutex::default(),
            authorized: AtomicBool::new(false),
            close: Arc::default(),
        }
    }

    pub fn connection(&self) -> ConnectionHandle {
        ConnectionHandle(Arc::downgrade(&self.close))
    }

    /// The client certificate, if `roots` vouch for it and it is valid now.
    pub fn certificate(&self, roots: &Roots) -> Option<Arc<Certificate>> {
        self.signed_certificate(roots)
            .filter(|certificate| certificate.is_valid_at(Timestamp::now()))
    }

    /// The client certificate, if `roots` vouch for it. The caller judges its dates.
    pub fn signed_certificate(&self, roots: &Roots) -> Option<Arc<Certificate>> {
        let chain = self.chain.get()?;
        let mut checked = lock(&self.checked);
        checked.take_if(|(against, _)| !Arc::ptr_eq(&against.pem, &roots.pem));
        let (_, certificate) = checked
            .get_or_insert_with(|| (roots.clone(), tls::verify_client(roots, chain).map(Arc::new)));
        certificate.clone()
    }

    /// The client certificate, whether or not anyone vouches for it.
    pub fn unverified_certificate(&self) -> Option<Certificate> {
        Certificate::parse(self.chain.get()?.first()?).ok()
    }

    /// The token of an `Authorization: Bearer` header.
    pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
        let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let token = token.trim();
        if scheme.eq_ignore_ascii_case("bearer") && !token.is_empty() { Some(token) } else { None }
    }

    /// Spares this connection the short life and the early eviction that strangers get.
    pub fn mark_authorized(&self) {
        self.authorized.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_authorized(&self) -> bool {
        self.authorized.load(Ordering::Relaxed)
    }
}
