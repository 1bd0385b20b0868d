//! Accepts connections, within limits on their number and on the time a stranger may take.

use std::{convert::Infallible, pin::Pin, sync::Arc, time::Duration};

use hyper::{
    Request,
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use nix::errno::Errno;
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::sleep,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    Peer,
    connections::{Connections, Limits},
    reply::Reply,
};
use crate::{pki::tls::HTTP2, runtime::timing::RateLimit};

/// A connection that has made no authorized request by then is closed, whatever it is doing.
const STRANGER_LIFETIME: Duration = Duration::from_secs(10);
/// Longer than the usual scrape intervals, so that scrapers keep their connections.
const IDLE_TIMEOUT: Duration = Duration::from_secs(150);
const MAX_HEADER_BYTES: u32 = 32 << 10;
/// Of one HTTP/2 connection.
const MAX_STREAMS: u32 = 128;
/// How much of its requests' bodies an HTTP/2 connection may send before a handler reads them.
const RECEIVE_WINDOW_BYTES: u32 = 64 << 10;
/// An HTTP/2 answer is not asked for more while this much of it waits to be sent.
const SEND_BUFFER_BYTES: usize = 192 << 10;

pub trait Handler: Send + Sync + 'static {
    fn handle(&self, request: Request<Incoming>, peer: &Peer)
    -> impl Future<Output = Reply> + Send;
}

/// Never returns. Dropping it closes the socket and every connection.
pub async fn serve<H: Handler>(
    listener: TcpListener,
    tls: watch::Receiver<Arc<ServerConfig>>,
    limits: Limits,
    handler: Arc<H>,
) {
    let mut tasks = JoinSet::new();
    let mut open = Connections::new(limits);
    let mut warnings = RateLimit::new(1, Duration::from_secs(600));
    loop {
        let accepted = tokio::select! {
            Some(ended) = tasks.join_next_with_id() => {
                open.remove(ended.map_or_else(|error| error.id(), |(id, ())| id));
                continue;
            }
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, address)) => {
                open.make_room();
                let peer = Arc::new(Peer::new(address.ip()));
                let acceptor = TlsAcceptor::from(tls.borrow().clone());
                let serving = serve_with_deadline(stream, acceptor, peer.clone(), handler.clone());
                open.insert(peer, tasks.spawn(serving));
            }
            Err(error) => {
                let errno = error.raw_os_error().map(Errno::from_raw);
                let lacks_descriptors = matches!(errno, Some(Errno::EMFILE | Errno::ENFILE));
                if lacks_descriptors && warnings.allow() {
                    tracing::warn!("Out of file descriptors: {error}. Raise LimitNOFILE.");
                }
                if !(lacks_descriptors && open.evict_stranger()) {
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        // Lets handshakes that are under way go on during a flood of new connections.
        tokio::task::yield_now().await;
    }
}

async fn serve_with_deadline<H: Handler>(
    stream: TcpStream,
    tls: TlsAcceptor,
    peer: Arc<Peer>,
    handler: Arc<H>,
) {
    let overstayed = async {
        sleep(STRANGER_LIFETIME).await;
        if peer.is_authorized() {
            std::future::pending::<()>().await;
        }
    };
    // No error of a connection is logged, since anyone could fill the log that way.
    tokio::select! {
        _ = serve_connection(stream, tls, peer.clone(), handler) => {}
        () = overstayed => {}
        () = peer.close.notified() => {}
    }
}

async fn serve_connection<H: Handler>(
    stream: TcpStream,
    tls: TlsAcceptor,
    peer: Arc<Peer>,
    handler: Arc<H>,
) -> Option<()> {
    // Each stage is boxed, so that an open connection holds the memory of only its current one.
    let serving = {
        let stream = Box::pin(tls.accept(stream)).await.ok()?;
        if let Some(chain) = stream.get_ref().1.peer_certificates() {
            peer.chain.set(chain.to_vec()).ok()?;
        }
        serve_http(stream, peer, handler)
    };
    serving.await.ok()
}

fn serve_http<H: Handler>(
    stream: TlsStream<TcpStream>,
    peer: Arc<Peer>,
    handler: Arc<H>,
) -> Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>> {
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
    let service = service_fn(move |request| {
        let handler = handler.clone();
        let peer = peer.clone();
        Box::pin(async move { Ok::<_, Infallible>(handler.handle(request, &peer).await) })
    });
    let io = TokioIo::new(Box::new(stream));
    if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(IDLE_TIMEOUT)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            .initial_connection_window_size(RECEIVE_WINDOW_BYTES)
            .initial_stream_window_size(RECEIVE_WINDOW_BYTES)
            .max_send_buf_size(SEND_BUFFER_BYTES);
        Box::pin(builder.serve_connection(io, service))
    } else {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        Box::pin(builder.max_buf_size(MAX_HEADER_BYTES as usize).serve_connection(io, service))
    }
}
