//! Makes keys and certificates. Every key is ECDSA P-256, made on this host.

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData,
};
use time::OffsetDateTime;

use super::PkiError;
use crate::model::{names::NodeName, user::NODES_GROUP};

pub const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Certificates start this early, for peers whose clocks are behind.
pub const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

pub(super) fn set_validity(params: &mut CertificateParams, now: Timestamp, life: SignedDuration) {
    let at = |offset: SignedDuration| {
        OffsetDateTime::from_unix_timestamp(now.as_second().saturating_add(offset.as_secs()))
            .unwrap_or(OffsetDateTime::UNIX_EPOCH)
    };
    params.not_before = at(-BACKDATE);
    params.not_after = at(life);
}

pub(super) fn subject(user: &str, group: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    if let Some(group) = group {
        subject.push(DnType::OrganizationName, group);
    }
    subject.push(DnType::CommonName, user);
    subject
}

/// A serving certificate for `names`, followed by its key, in PEM.
pub fn self_signed(names: &[String], now: Timestamp) -> Result<String, PkiError> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = subject("hostlet", None);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    set_validity(&mut params, now, YEAR);
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    Ok(params.self_signed(&key)?.pem() + &key.serialize_pem())
}

pub struct PrivateKey(pub(super) KeyPair);

impl PrivateKey {
    pub fn generate() -> Result<Self, PkiError> {
        Ok(Self(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?))
    }

    pub fn from_pem(pem: &str) -> Result<Self, PkiError> {
        KeyPair::from_pem(pem).map(Self).or(Err(PkiError::Key))
    }

    pub fn pem(&self) -> String {
        self.0.serialize_pem()
    }

    /// The DER SubjectPublicKeyInfo.
    pub fn public(&self) -> Vec<u8> {
        self.0.subject_public_key_info()
    }

    /// A PEM request for a certificate of `node`. Only a serving certificate has `names`.
    pub fn request(&self, node: &NodeName, names: &[String]) -> Result<String, PkiError> {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name = subject(&node.user(), Some(NODES_GROUP));
        Ok(params.serialize_request(&self.0)?.pem()?)
    }
}
