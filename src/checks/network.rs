//! TCP and HTTP probes, which judge as Kubernetes' own do.

use std::{error::Error, sync::Arc, time::Duration};

use http_body_util::Empty;
use hyper::{Request, StatusCode, Uri, body::Bytes, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::{
    model::{
        VERSION,
        check::{Outcome, Target},
        text::with_causes,
    },
    pki::tls,
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

pub async fn probe(target: &Target, limit: Duration) -> Outcome {
    match tokio::time::timeout(limit, ask(target)).await {
        Ok(Ok(())) => Outcome::Pass,
        Ok(Err(error)) => Outcome::Fail(format!("{target}: {}", with_causes(&*error))),
        Err(_) => Outcome::Fail(format!("{target}: no answer in {limit:?}")),
    }
}

async fn ask(target: &Target) -> Result<()> {
    let stream = TcpStream::connect((target.host.as_str(), target.port)).await?;
    let status = match &target.url {
        None => return Ok(()),
        Some(url) if url.scheme_str() == Some("http") => Box::pin(get(stream, url)).await?,
        Some(url) => {
            // Only the status is read, so it does not matter who has signed the certificate.
            let mut config = Arc::unwrap_or_clone(tls::client_with_verifier(None, |_| true)?);
            config.alpn_protocols = vec![tls::HTTP1.into()];
            let connecting = TlsConnector::from(Arc::new(config))
                .connect(target.host.clone().try_into()?, stream);
            Box::pin(async { get(connecting.await?, url).await }).await?
        }
    };
    if status.is_success() || status.is_redirection() {
        Ok(())
    } else {
        Err(status.to_string().into())
    }
}

async fn get(stream: impl AsyncRead + AsyncWrite + Unpin, url: &Uri) -> Result<StatusCode> {
    let request = Request::get(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, url.authority().map_or("", |authority| authority.as_str()))
        .header(header::USER_AGENT, format!("hostlet/{VERSION}"))
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let mut answer = std::pin::pin!(sender.send_request(request));
    let answer = tokio::select! {
        answer = &mut answer => answer,
        _ = connection => answer.await,
    };
    Ok(answer?.status())
}
