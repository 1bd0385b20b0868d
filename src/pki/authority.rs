//! A certificate authority, as the registry has.

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DnType, DnValue,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyUsagePurpose, PublicKey, PublicKeyData, SanType,
};

use super::{
    Issued, PkiError, Roots,
    issue::{PrivateKey, YEAR, set_validity, subject},
};

/// Only its key is stored. Its certificate is made anew at each load, with the same subject, so
/// every copy of the certificate vouches for all that the key has signed.
pub struct Authority {
    key: PrivateKey,
    params: CertificateParams,
    pub roots: Roots,
}

/// What a certificate is to say. With `names` it is a server's, and otherwise a client's.
#[derive(Debug, Clone, Copy)]
pub struct Grant<'a> {
    pub user: &'a str,
    pub group: &'a str,
    pub names: &'a [String],
    pub life: SignedDuration,
}

/// A signing request whose signature has been checked.
pub struct ParsedCsr {
    pub user: String,
    pub group: String,
    pub names: Vec<String>,
    pub key: PublicKey,
}

impl Authority {
    /// Its certificate is valid from `founded` until ten years after `now`.
    pub fn new(key: PrivateKey, founded: Timestamp, now: Timestamp) -> Result<Self, PkiError> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject("hostlet registry CA", None);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        set_validity(&mut params, founded, now.duration_since(founded) + YEAR * 10);
        let roots = Roots::from_pem(params.self_signed(&key.0)?.pem().as_bytes())?;
        Ok(Self { key, params, roots })
    }

    /// Returns PEM.
    pub fn sign(
        &self,
        key: &impl PublicKeyData,
        grant: Grant,
        now: Timestamp,
    ) -> Result<String, PkiError> {
        let mut params = CertificateParams::new(grant.names)?;
        params.distinguished_name = subject(grant.user, Some(grant.group));
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![match grant.names {
            [] => ExtendedKeyUsagePurpose::ClientAuth,
            _ => ExtendedKeyUsagePurpose::ServerAuth,
        }];
        set_validity(&mut params, now, grant.life);
        Ok(params.signed_by(key, &Issuer::from_params(&self.params, &self.key.0))?.pem())
    }

    /// Signs a new key.
    pub fn issue(&self, grant: Grant, now: Timestamp) -> Result<Issued, PkiError> {
        let key = PrivateKey::generate()?;
        Ok(Issued { certificate: self.sign(&key.0, grant, now)?, key: key.pem() })
    }
}

impl ParsedCsr {
    pub fn parse(pem: &[u8]) -> Option<Self> {
        let request = CertificateSigningRequestParams::from_pem(str::from_utf8(pem).ok()?).ok()?;
        let part = |kind| match request.params.distinguished_name.get(&kind) {
            Some(DnValue::Utf8String(text)) => text.clone(),
            Some(DnValue::PrintableString(text)) => text.as_str().to_owned(),
            _ => String::new(),
        };
        let name = |name: &SanType| match name {
            SanType::DnsName(name) => Some(name.as_str().to_ascii_lowercase()),
            SanType::IpAddress(ip) => Some(ip.to_string()),
            _ => None,
        };
        let names = request.params.subject_alt_names.iter().map(name).collect::<Option<_>>()?;
        Some(Self {
            user: part(DnType::CommonName),
            group: part(DnType::OrganizationName),
            names,
            key: request.public_key,
        })
    }
}
