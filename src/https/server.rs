//! Accepts connections, within limits on their number and on the time a stranger may take.

use std::{cmp::Reverse, collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use hyper::{
    Request,
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{AbortHandle, Id, JoinSet},
    time::{Instant, sleep},
};
use tokio_rustls::TlsAcceptor;

use super::{Peer, reply::Reply};
use crate::pki::tls::HTTP2;

/// A connection that has made no authorized request by then is closed, whatever it is doing.
const STRANGER_LIFETIME: Duration = Duration::from_secs(10);
/// Longer than the usual scrape intervals, so that scrapers keep their connections.
const IDLE_TIMEOUT: Duration = Duration::from_secs(150);
const MAX_HEADER_BYTES: u32 = 32 << 10;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// How many of them may be strangers.
    pub strangers: usize,
}

pub trait Handler: Send + Sync + 'static {
    fn handle(&self, request: Request<Incoming>, peer: &Peer)
    -> impl Future<Output = Reply> + Send;
}

struct Accepted {
    peer: Arc<Peer>,
    since: Instant,
    task: AbortHandle,
}

/// Never returns. Dropping it closes the socket and every connection.
pub async fn serve<H: Handler>(
    listener: TcpListener,
    tls: watch::Receiver<Arc<ServerConfig>>,
    limits: Limits,
    handler: Arc<H>,
) {
    let mut tasks = JoinSet::new();
    let mut open: HashMap<Id, Accepted> = HashMap::new();
    loop {
        tokio::select! {
            Some(ended) = tasks.join_next_with_id() => {
                open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
            }
            accepted = listener.accept() => {
                let Ok((stream, address)) = accepted else {
                    // Probably out of descriptors, which only time can cure.
                    sleep(Duration::from_millis(100)).await;
                    continue;
                };
                if let Some(evicted) = pick_eviction(&open, limits).and_then(|id| open.remove(&id)) {
                    evicted.task.abort();
                }
                let peer = Arc::new(Peer::new(address.ip()));
                let acceptor = TlsAcceptor::from(tls.borrow().clone());
                let task = tasks.spawn(serve_with_deadline(stream, acceptor, peer.clone(), handler.clone()));
                open.insert(task.id(), Accepted { peer, since: Instant::now(), task });
                // Lets handshakes that are under way go on during a flood of new connections.
                tokio::task::yield_now().await;
            }
        }
    }
}

/// Who must go to make room: the oldest stranger from the address that has the most.
fn pick_eviction(open: &HashMap<Id, Accepted>, limits: Limits) -> Option<Id> {
    if open.len() < limits.strangers {
        return None;
    }
    let mut strangers = HashMap::new();
    for accepted in open.values().filter(|accepted| !accepted.peer.is_authorized()) {
        *strangers.entry(accepted.peer.ip).or_insert(0) += 1;
    }
    let full =
        open.len() >= limits.connections || strangers.values().sum::<usize>() >= limits.strangers;
    let rank = |accepted: &Accepted| {
        (
            accepted.peer.is_authorized(),
            Reverse(strangers.get(&accepted.peer.ip).copied()),
            accepted.since,
        )
    };
    full.then(|| open.iter().min_by_key(|(_, accepted)| rank(accepted)).map(|(id, _)| *id))?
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
    // How a caller's connection ends is the caller's affair, and a flood must not fill the log.
    tokio::select! {
        _ = serve_connection(stream, tls, peer.clone(), handler) => {}
        () = overstayed => {}
    }
}

async fn serve_connection<H: Handler>(
    stream: TcpStream,
    tls: TlsAcceptor,
    peer: Arc<Peer>,
    handler: Arc<H>,
) -> Option<()> {
    let stream = tls.accept(stream).await.ok()?;
    let session = stream.get_ref().1;
    let is_http2 = session.alpn_protocol() == Some(HTTP2);
    if let Some(chain) = session.peer_certificates() {
        peer.chain.set(chain.to_vec()).ok()?;
    }
    let service = service_fn(move |request| {
        let handler = handler.clone();
        let peer = peer.clone();
        Box::pin(async move { Ok::<_, Infallible>(handler.handle(request, &peer).await) })
    });
    let io = TokioIo::new(stream);
    if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(IDLE_TIMEOUT);
        Box::pin(builder.max_header_list_size(MAX_HEADER_BYTES).serve_connection(io, service))
            .await
            .ok()
    } else {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        builder.max_buf_size(MAX_HEADER_BYTES as usize).serve_connection(io, service).await.ok()
    }
}
