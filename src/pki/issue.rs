//! Makes keys and certificates. Every key is ECDSA P-256, made on this host.

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose,
};
use time::OffsetDateTime;

use super::PkiError;

pub const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Certificates start this early, for peers whose clocks are behind.
const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

fn set_validity(params: &mut CertificateParams, now: Timestamp, life: SignedDuration) {
    let at = |offset: SignedDuration| {
        OffsetDateTime::from_unix_timestamp(now.as_second().saturating_add(offset.as_secs()))
            .unwrap_or(OffsetDateTime::UNIX_EPOCH)
    };
    (params.not_before, params.not_after) = (at(-BACKDATE), at(life));
}

/// A serving certificate for `names`, followed by its key, in PEM.
pub fn self_signed(names: &[String], now: Timestamp) -> Result<String, PkiError> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, "hostlet");
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    set_validity(&mut params, now, YEAR);
    let key = KeyPair::generate()?;
    Ok(params.self_signed(&key)?.pem() + &key.serialize_pem())
}
