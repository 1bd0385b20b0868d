//! TCP and HTTP probes, which judge as the kubelet's prober and Go's client do.

mod redirect;
#[cfg(test)]
mod tests;

use std::{
    error::Error,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use http_body_util::{BodyExt, Empty};
use hyper::{
    HeaderMap, Request, Response, Uri, Version,
    body::{Body, Bytes, Incoming},
    client::conn::{http1, http2},
    header::{self, HeaderValue},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

use self::redirect::Result;
use crate::{
    model::{
        VERSION,
        check::{Outcome, Target},
        text::with_causes,
    },
    pki::tls,
    runtime::{dns, pool::Pool, task::Task},
};

/// The kubelet fails a probe whose tenth answer is still a redirect.
const MAX_REQUESTS: usize = 10;
/// How much of the last answer's body must arrive in time.
const BODY_BYTES: usize = 10 << 10;
/// Go bounds only the headers' size. hyper also bounds their number, at 100 unless told otherwise.
const MAX_HEADERS: usize = 1000;
/// The head start that a name's first address family gets over the other, as in RFC 6555.
const FALLBACK_DELAY: Duration = Duration::from_millis(300);

/// A name is looked up in `lookups`, where a silent DNS server holds a thread for each try.
pub async fn probe(target: &Target, limit: Duration, lookups: &Pool) -> Outcome {
    let result = match &target.url {
        None => timeout(limit, async { Ok(dial(target, lookups).await.map(drop)?) }).await,
        Some(_) => timeout(limit, Box::pin(probe_http(target.clone(), lookups))).await,
    };
    match result {
        Ok(Ok(())) => Outcome::Pass,
        Ok(Err(error)) => Outcome::Fail(format!("{target}: {}", with_causes(&*error))),
        Err(_) => Outcome::Fail(format!("{target}: no answer in {limit:?}")),
    }
}

async fn dial(target: &Target, lookups: &Pool) -> io::Result<TcpStream> {
    // RFC 6761 fixes what localhost is, so a probe of this host never waits for a resolver.
    let addresses = if target.host == "localhost" {
        vec![(Ipv4Addr::LOCALHOST, target.port).into(), (Ipv6Addr::LOCALHOST, target.port).into()]
    } else {
        dns::lookup(lookups, &target.host, target.port).await?
    };
    let stream = connect_to_either_family(&addresses).await?;
    // TCP lets a socket reach itself, if the kernel gives it the very port that nobody listens on.
    if stream.peer_addr().ok() == Some(stream.local_addr()?) {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

/// If both fail, the error is the first family's.
async fn connect_to_either_family(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (primary, fallback): (Vec<SocketAddr>, Vec<SocketAddr>) =
        addresses.iter().partition(|address| address.is_ipv4() == addresses[0].is_ipv4());
    let mut first = std::pin::pin!(dns::connect(&primary));
    let mut second = std::pin::pin!(dns::connect(&fallback));
    let after_delay = async {
        sleep(FALLBACK_DELAY).await;
        second.as_mut().await
    };
    tokio::select! {
        result = &mut first => match result {
            Err(error) => second.await.or(Err(error)),
            connected => connected,
        },
        result = after_delay => match result {
            Err(_) => first.await,
            connected => connected,
        },
    }
}

async fn probe_http(mut target: Target, lookups: &Pool) -> Result<()> {
    let mut headers = HeaderMap::new();
    for _ in 0..MAX_REQUESTS {
        let (response, _connection) = get(&target, headers, lookups).await?;
        if let Some(next) = redirect::follow(&target, response.status(), response.headers())? {
            target = next.target;
            headers = next.headers;
            continue;
        }
        let status = response.status();
        if !status.is_success() && !status.is_redirection() {
            return Err(status.to_string().into());
        }
        return read_body(response).await;
    }
    Err(format!("stopped after {MAX_REQUESTS} redirects").into())
}

/// The task drives the connection, which closes when it is dropped.
async fn get(
    target: &Target,
    headers: HeaderMap,
    lookups: &Pool,
) -> Result<(Response<Incoming>, Task)> {
    let url = target.url.as_ref().ok_or("it has no URL")?;
    let mut request = Request::get(url).body(Empty::new())?;
    *request.headers_mut() = headers;
    request.headers_mut().insert(header::USER_AGENT, format!("hostlet/{VERSION}").try_into()?);
    request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static("*/*"));
    let stream = dial(target, lookups).await?;
    stream.set_nodelay(true)?;
    if url.scheme_str() == Some("http") {
        return Box::pin(send_http1(stream, request)).await;
    }
    let connector = TlsConnector::from(tls::unverified_client()?);
    let stream = Box::pin(connector.connect(target.host.clone().try_into()?, stream)).await?;
    if stream.get_ref().1.alpn_protocol() != Some(tls::HTTP2) {
        return Box::pin(send_http1(stream, request)).await;
    }
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = Box::pin(handshake).await?;
    let driver = Task::spawn(async { drop(connection.await) });
    Ok((sender.send_request(request).await?, driver))
}

async fn send_http1(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    mut request: Request<Empty<Bytes>>,
) -> Result<(Response<Incoming>, Task)> {
    let url = std::mem::take(request.uri_mut());
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = Uri::try_from(format!("{}{query}", url.path()))?;
    let host = url.authority().map_or("", |authority| authority.as_str());
    request.headers_mut().insert(header::HOST, host.try_into()?);
    request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .max_headers(MAX_HEADERS)
        .handshake(TokioIo::new(stream))
        .await?;
    // The connection's error reaches the request or its body.
    let driver = Task::spawn(async { drop(connection.await) });
    Ok((sender.send_request(request).await?, driver))
}

async fn read_body(response: Response<Incoming>) -> Result<()> {
    let ends_with_the_connection = response.version() < Version::HTTP_2
        && response.body().size_hint().exact().is_none()
        && !response.headers().contains_key(header::TRANSFER_ENCODING);
    let mut body = response.into_body();
    let mut length = 0;
    while length < BODY_BYTES {
        match body.frame().await {
            None => break,
            Some(Ok(frame)) => length += frame.data_ref().map_or(0, Bytes::len),
            // Many servers close a TLS connection with no close_notify, and Go accepts that.
            Some(Err(error)) if ends_with_the_connection && is_unexpected_eof(&error) => break,
            Some(Err(error)) => return Err(error.into()),
        }
    }
    Ok(())
}

fn is_unexpected_eof(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}
