//! One TLS connection to a server, speaking HTTP/2 if the server does.

use std::{io, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    client::conn::{http1, http2},
    header::HOST,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;

use super::{error::ApiError, server::Server};
use crate::{model::text::with_causes, pki::tls::HTTP2, runtime::task::Task};

/// Pings are sent only after this much silence, which a healthy Lease never leaves.
const PING_AFTER: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// Closes when it is dropped, so whoever reads a response's body must hold it.
pub struct Connection {
    server: Server,
    sender: Sender,
    _driver: Task,
}

enum Sender {
    Shared(http2::SendRequest<Full<Bytes>>),
    Single(Mutex<http1::SendRequest<Full<Bytes>>>),
}

impl Connection {
    /// Has no deadline of its own.
    pub async fn open(server: &Server, tls: Arc<ClientConfig>) -> Result<Self, ApiError> {
        let tcp = server.connect().await.map_err(ApiError::unavailable)?;
        let stream = TlsConnector::from(tls).connect(server.tls_name.clone(), tcp).await;
        let stream = stream.map_err(handshake_failure)?;
        let shared = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
        let io = TokioIo::new(stream);
        // A driver's error reaches every request on its connection, and is reported there.
        let (sender, driver) = if shared {
            let (sender, driver) = http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(PING_AFTER)
                .keep_alive_timeout(PING_TIMEOUT)
                .handshake(io)
                .await?;
            (Sender::Shared(sender), Task::spawn(async { drop(driver.await) }))
        } else {
            let (sender, driver) = http1::handshake(io).await?;
            (Sender::Single(Mutex::new(sender)), Task::spawn(async { drop(driver.await) }))
        };
        Ok(Self { server: server.clone(), sender, _driver: driver })
    }

    /// Whether many requests can use it at once.
    pub fn is_multiplexed(&self) -> bool {
        matches!(self.sender, Sender::Shared(_))
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Shared(sender) => sender.is_closed(),
            Sender::Single(sender) => sender.try_lock().is_ok_and(|sender| sender.is_closed()),
        }
    }

    /// Whether this is an HTTP/1.1 connection whose last answer has been read to its end.
    pub fn is_idle(&self) -> bool {
        matches!(&self.sender, Sender::Single(sender) if sender.try_lock().is_ok_and(|sender| sender.is_ready()))
    }

    /// Sends a request whose URI is only a path and query.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>, ApiError> {
        let mut request = request.map(Full::new);
        let server = &self.server;
        let uri = |text: String| text.parse().map_err(ApiError::unavailable);
        Ok(match &self.sender {
            Sender::Shared(sender) => {
                *request.uri_mut() = uri(format!("{server}{}", request.uri()))?;
                sender.clone().send_request(request).await?
            }
            Sender::Single(sender) => {
                *request.uri_mut() = uri(format!("{}{}", server.prefix, request.uri()))?;
                let host = server.authority.as_str().parse().map_err(ApiError::unavailable)?;
                request.headers_mut().insert(HOST, host);
                sender.lock().await.send_request(request).await?
            }
        })
    }
}

fn handshake_failure(error: io::Error) -> ApiError {
    use rustls::{CertificateError::*, Error::InvalidCertificate};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidCertificate(UnknownIssuer | BadSignature)) => {
            ApiError::Untrusted("another authority signed it".into())
        }
        Some(InvalidCertificate(
            UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        )) => ApiError::Untrusted(
            "it is signed with an algorithm that hostlet lacks, such as P-521 or SHA-1".into(),
        ),
        Some(InvalidCertificate(Other(_) | BadEncoding)) => ApiError::Untrusted(
            "it is not a well-formed X.509 v3 server certificate that the authority may issue"
                .into(),
        ),
        Some(InvalidCertificate(why)) => ApiError::Untrusted(why.to_string()),
        _ => ApiError::unavailable(format!("TLS handshake: {error}")),
    }
}

impl From<hyper::Error> for ApiError {
    fn from(error: hyper::Error) -> Self {
        // HTTP/2 gives these two errors only for a stream that the server never started on.
        let is_declined = |error: &h2::Error| {
            error.is_remote()
                && match error.reason() {
                    Some(h2::Reason::NO_ERROR) => error.is_go_away(),
                    reason => reason == Some(h2::Reason::REFUSED_STREAM),
                }
        };
        let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
        if error.is_canceled() || cause.is_some_and(is_declined) {
            Self::NotProcessed
        } else {
            Self::unavailable(with_causes(&error))
        }
    }
}
