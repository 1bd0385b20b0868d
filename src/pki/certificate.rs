//! Reads PEM certificates and keys, and refuses those that are cut short or do not match.

use std::{fmt, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_parser::{
    extensions::GeneralName,
    oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA},
    time::ASN1Time,
    x509::{AttributeTypeAndValue, X509Version},
};

use super::provider::provider;
use crate::model::{
    problem::{Problem, Reason},
    token::KeyHash,
};

/// No variant quotes its input, which may be a key.
#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error("it holds no complete PEM certificate")]
    Certificate,
    #[error(
        "it holds no complete, unencrypted PEM key of RSA (2048 bits or more), P-256, P-384 or Ed25519"
    )]
    Key,
    #[error("the key is not the certificate's")]
    Mismatch,
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
}

impl From<PkiError> for Problem {
    fn from(error: PkiError) -> Self {
        Self::new(
            Reason::BadCertificate,
            error.to_string(),
            "Check the names and files that it is made from.",
        )
    }
}

/// What a certificate says.
#[derive(Debug, Clone, PartialEq)]
pub struct Certificate {
    /// The user, to Kubernetes.
    pub common_name: String,
    /// The groups, to Kubernetes.
    pub organizations: Vec<String>,
    /// The distinguished name of the authority that it claims to be from.
    pub issuer: String,
    /// The DNS names and IP addresses that it is valid for.
    pub names: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// The DER SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self, PkiError> {
        let (_, parsed) =
            x509_parser::parse_x509_certificate(der).or(Err(PkiError::Certificate))?;
        let text = |value: &AttributeTypeAndValue| value.as_str().ok().map(str::to_owned);
        let time = |at: ASN1Time| Timestamp::from_second(at.timestamp()).unwrap_or(Timestamp::MAX);
        let alternatives = parsed.subject_alternative_name().ok().flatten();
        let names = alternatives.iter().flat_map(|extension| &extension.value.general_names);
        Ok(Self {
            common_name: parsed.subject().iter_common_name().find_map(text).unwrap_or_default(),
            organizations: parsed.subject().iter_organization().filter_map(text).collect(),
            issuer: parsed.issuer().to_string(),
            names: names.filter_map(host_name).collect(),
            not_before: time(parsed.validity().not_before),
            not_after: time(parsed.validity().not_after),
            public_key: parsed.public_key().raw.to_vec(),
        })
    }

    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        (self.not_before..=self.not_after).contains(&now)
    }

    pub fn key_hash(&self) -> KeyHash {
        key_hash(&self.public_key)
    }

    /// When to replace it: at 70 to 90% of its life. The key picks the point, so it differs between
    /// hosts and stays the same over a restart.
    pub fn renewal_time(&self) -> Timestamp {
        let [high, low, ..] = self.key_hash().0;
        let share = 0.7 + 0.2 * f64::from(u16::from_be_bytes([high, low])) / 65536.0;
        let life = self.not_after.duration_since(self.not_before);
        self.not_before.checked_add(life.mul_f64(share)).unwrap_or(self.not_after)
    }

    pub fn covers(&self, names: &[String]) -> bool {
        names.iter().all(|name| self.names.contains(name))
    }
}

/// `public_key` is a DER SubjectPublicKeyInfo.
pub fn key_hash(public_key: &[u8]) -> KeyHash {
    let digest = ring::digest::digest(&ring::digest::SHA256, public_key);
    KeyHash(std::array::from_fn(|index| digest.as_ref()[index]))
}

fn host_name(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .map(|ip| ip.to_string())
            .ok(),
        _ => None,
    }
}

fn chain(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, PkiError> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or(PkiError::Certificate)
}

/// A certificate chain with its private key.
#[derive(Clone)]
pub struct Identity {
    pub certificate: Certificate,
    pub(super) signer: Arc<CertifiedKey>,
}

impl Identity {
    /// The two may be one file.
    pub fn from_pem(certificates: &[u8], key: &[u8]) -> Result<Self, PkiError> {
        let chain = chain(certificates)?;
        let certificate = Certificate::parse(&chain[0])?;
        let key = PrivateKeyDer::from_pem_slice(key).or(Err(PkiError::Key))?;
        let key = provider().key_provider.load_private_key(key).or(Err(PkiError::Key))?;
        // rustls's own check refuses X.509 v1, which openssl makes and Kubernetes accepts.
        if key.public_key().is_some_and(|public| *public != certificate.public_key) {
            return Err(PkiError::Mismatch);
        }
        Ok(Self { certificate, signer: Arc::new(CertifiedKey::new(chain, key)) })
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.signer.cert == other.signer.cert
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.certificate.fmt(f)
    }
}

/// A new certificate and its key, in PEM.
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

impl Issued {
    pub fn identity(&self) -> Result<Identity, PkiError> {
        Identity::from_pem(self.certificate.as_bytes(), self.key.as_bytes())
    }
}

/// The authorities that are trusted.
#[derive(Debug, Clone)]
pub struct Roots {
    pub pem: Arc<[u8]>,
    pub(super) store: Arc<RootCertStore>,
}

impl Roots {
    pub fn from_pem(pem: &[u8]) -> Result<Self, PkiError> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(chain(pem)?);
        if store.is_empty() {
            return Err(PkiError::Certificate);
        }
        Ok(Self { pem: pem.into(), store: Arc::new(store) })
    }

    /// The hash of each authority's key.
    pub fn key_hashes(&self) -> Vec<KeyHash> {
        let authorities = chain(&self.pem).unwrap_or_default();
        authorities
            .iter()
            .filter_map(|der| Some(Certificate::parse(der).ok()?.key_hash()))
            .collect()
    }

    /// Whether `der` itself is in this bundle, and is valid at `now`.
    pub(super) fn has_valid(&self, der: &CertificateDer, now: Timestamp) -> bool {
        chain(&self.pem).is_ok_and(|all| all.contains(der))
            && Certificate::parse(der).is_ok_and(|certificate| certificate.is_valid_at(now))
    }

    /// Whether `der` is a valid X.509 v1 certificate that one of these authorities signed itself.
    /// Kubernetes accepts those, and rustls does not. They have no extensions that could limit them.
    pub(super) fn issued_version_1(&self, der: &CertificateDer, now: Timestamp) -> bool {
        let Ok((_, leaf)) = x509_parser::parse_x509_certificate(der) else { return false };
        let is_issuer = |der: &CertificateDer| {
            x509_parser::parse_x509_certificate(der).is_ok_and(|(_, authority)| {
                authority.subject() == leaf.issuer()
                    && authority.is_ca()
                    && leaf.verify_signature(Some(authority.public_key())).is_ok()
            })
        };
        // Go refuses SHA-1, whose signatures can be forged.
        leaf.version() == X509Version::V1
            && leaf.extensions().is_empty()
            && ![OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA]
                .contains(&leaf.signature_algorithm.algorithm)
            && Certificate::parse(der).is_ok_and(|certificate| certificate.is_valid_at(now))
            && chain(&self.pem).is_ok_and(|authorities| authorities.iter().any(is_issuer))
    }

    /// The part of this bundle that the hash in a k3s token vouches for. k3s hashes the whole file if
    /// it has one certificate, and otherwise the root's DER.
    pub fn vouched_for_by_k3s(&self, hash: &[u8; 32]) -> Option<Self> {
        let has_hash =
            |bytes: &[u8]| ring::digest::digest(&ring::digest::SHA256, bytes).as_ref() == hash;
        if has_hash(&self.pem) {
            return Some(self.clone());
        }
        let root = chain(&self.pem).ok()?.into_iter().find(|der| has_hash(der))?;
        self.pinned(&[Certificate::parse(&root).ok()?.key_hash()])
    }

    /// The same bundle, trusting only the authorities that `pins` name.
    pub fn pinned(&self, pins: &[KeyHash]) -> Option<Self> {
        let is_pinned = |der: &CertificateDer| {
            Certificate::parse(der).is_ok_and(|c| pins.contains(&c.key_hash()))
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(chain(&self.pem).ok()?.into_iter().filter(is_pinned));
        if store.is_empty() {
            return None;
        }
        Some(Self { pem: self.pem.clone(), store: Arc::new(store) })
    }
}

/// Trusts nobody.
impl Default for Roots {
    fn default() -> Self {
        Self { pem: Arc::default(), store: Arc::new(RootCertStore::empty()) }
    }
}

impl PartialEq for Roots {
    fn eq(&self, other: &Self) -> bool {
        self.pem == other.pem
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::issue;

    fn pem() -> String {
        let names = ["db".into(), "10.0.0.1".into(), "fd00::1".into()];
        issue::self_signed(&names, Timestamp::now()).unwrap()
    }

    #[test]
    fn a_self_signed_certificate_reads_back() {
        let pem = pem();
        let certificate = Identity::from_pem(pem.as_bytes(), pem.as_bytes()).unwrap().certificate;
        assert_eq!(certificate.names, ["db", "10.0.0.1", "fd00::1"]);
        assert!(certificate.is_valid_at(Timestamp::now()));
        assert!(!certificate.is_valid_at(Timestamp::UNIX_EPOCH));
    }

    #[test]
    fn a_half_written_or_mismatched_pair_is_refused() {
        let other = pem().into_bytes();
        let pem = pem().into_bytes();
        assert!(matches!(Identity::from_pem(&pem, &other), Err(PkiError::Mismatch)));
        for length in 0..pem.len() - 1 {
            assert!(Identity::from_pem(&pem[..length], &pem[..length]).is_err(), "{length}");
        }
    }
}
