//! TLS settings for both ends of a connection.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, DistinguishedName, Error,
    ServerConfig, SignatureScheme,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{verify_tls12_signature, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::SingleCertAndKey,
};

use super::{Certificate, Identity, PkiError, Roots, provider::provider};

pub const HTTP2: &[u8] = b"h2";
pub const HTTP1: &[u8] = b"http/1.1";

pub fn client(roots: &Roots, identity: Option<&Identity>) -> Result<Arc<ClientConfig>, PkiError> {
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions()?;
    let verifier = Arc::new(SignedOrPinned(roots.clone()));
    Ok(finish_client(builder.dangerous().with_custom_certificate_verifier(verifier), identity))
}

/// Trusts a server if `accepts` says yes to its chain and it proves that it has the first one's key.
pub fn client_with_verifier(
    identity: Option<&Identity>,
    accepts: impl Fn(&[CertificateDer]) -> bool + Send + Sync + 'static,
) -> Result<Arc<ClientConfig>, PkiError> {
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions()?.dangerous();
    Ok(finish_client(
        builder.with_custom_certificate_verifier(Arc::new(CallbackVerifier(accepts))),
        identity,
    ))
}

/// For a health probe, which sends no secret. It checks no signature, so it also reaches a server
/// whose certificate rustls cannot parse, such as one of X.509 version 1.
pub fn unverified_client() -> Result<Arc<ClientConfig>, PkiError> {
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions()?.dangerous();
    Ok(finish_client(builder.with_custom_certificate_verifier(Arc::new(AcceptsAll)), None))
}

fn finish_client(
    builder: ConfigBuilder<ClientConfig, WantsClientCert>,
    identity: Option<&Identity>,
) -> Arc<ClientConfig> {
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(resolver(identity)),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
    Arc::new(config)
}

/// Asks callers for a certificate, and leaves it to [`verify_client`] to judge what they sent.
pub fn server(identity: &Identity, protocols: &[&[u8]]) -> Result<Arc<ServerConfig>, PkiError> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(Arc::new(ProofOfKey))
        .with_cert_resolver(resolver(identity));
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    // Callers keep their connections open, so stored sessions would only cost memory.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

fn resolver(identity: &Identity) -> Arc<SingleCertAndKey> {
    Arc::new(identity.signer.clone().into())
}

/// The caller's certificate, if `roots` vouch for it as a client's now, or will once it has started.
pub fn verify_client(roots: &Roots, chain: &[CertificateDer]) -> Option<Certificate> {
    let (leaf, intermediates) = chain.split_first()?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.store.clone(), provider());
    let certificate = Certificate::parse(leaf).ok()?;
    let time = certificate.not_before.max(Timestamp::now());
    let unix_time = UnixTime::since_unix_epoch(time.as_duration().unsigned_abs());
    let is_trusted =
        verifier.build().ok()?.verify_client_cert(leaf, intermediates, unix_time).is_ok()
            || roots.issued_version_1(leaf, time);
    if is_trusted { Some(certificate) } else { None }
}

/// Checks only that the peer holds the key of the certificate it sent. Trust is decided after the
/// handshake, so that an unknown caller gets a 401 and not a TLS alert.
#[derive(Debug)]
struct ProofOfKey;

/// The half of a verifier that is the same for clients and servers.
macro_rules! check_handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &provider().signature_verification_algorithms;
            verify_tls12_signature(message, cert, signed, algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &provider().signature_verification_algorithms;
            // rustls cannot take the key out of an X.509 v1 certificate itself.
            let key = Certificate::parse(cert).or(Err(CertificateError::BadEncoding))?.public_key;
            verify_tls13_signature_with_raw_key(message, &key.into(), signed, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            provider().signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for ProofOfKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    check_handshake_signatures!();
}

/// Like Go, it also trusts a server whose own certificate is among the roots.
#[derive(Debug)]
struct SignedOrPinned(Roots);

impl ServerCertVerifier for SignedOrPinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let algorithms = provider().signature_verification_algorithms.all;
        let signed = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.0.store,
            intermediates,
            now,
            algorithms,
        );
        if signed.is_err() && !self.0.has_valid(leaf, Timestamp::now()) {
            signed?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    check_handshake_signatures!();
}

#[derive(Debug)]
struct AcceptsAll;

impl ServerCertVerifier for AcceptsAll {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = provider().signature_verification_algorithms.supported_schemes();
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}

struct CallbackVerifier<F>(F);

impl<F> std::fmt::Debug for CallbackVerifier<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("CallbackVerifier")
    }
}

impl<F: Fn(&[CertificateDer]) -> bool + Send + Sync> ServerCertVerifier for CallbackVerifier<F> {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chain: Vec<_> = [leaf].into_iter().chain(intermediates).cloned().collect();
        if self.0(&chain) {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer))
        }
    }

    check_handshake_signatures!();
}
