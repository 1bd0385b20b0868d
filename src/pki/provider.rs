//! The cryptography that TLS and keys are built on.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is far smaller than aws-lc"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));
    PROVIDER.clone()
}
