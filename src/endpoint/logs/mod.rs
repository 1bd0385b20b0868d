//! `/logs/?query=UNIT`: the journal of the units that the configuration allows.

mod query;

use std::{io, sync::Arc, time::Duration};

use hyper::{StatusCode, body::Bytes};
use jiff::Timestamp;
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStdout},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};

use self::query::Refusal;
pub use self::query::flag;
use crate::{
    host::journal::{self, Query},
    https::reply::{self, Reply, TEXT},
    model::text::one_line,
};

const READERS: usize = 4;
const QUERY_LIMIT: Duration = Duration::from_secs(30);
const FOLLOW_LIMIT: Duration = Duration::from_secs(3600);
/// How long `follow` holds back its status, in case `journalctl` fails at once.
const FOLLOW_START: Duration = Duration::from_millis(300);
const MAX_BYTES: usize = 64 << 20;
/// For an answer that must be held whole, to put it in order.
const MAX_HELD_BYTES: usize = 2 << 20;
const PIECE_BYTES: usize = 32 << 10;

pub struct Logs(Arc<Semaphore>);

/// A running `journalctl`, which ends with this.
struct Journalctl {
    child: Child,
    output: ChildStdout,
    _place: OwnedSemaphorePermit,
}

fn failed(error: io::Error) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot run journalctl: {error}"))
}

impl Logs {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(READERS)))
    }

    pub async fn reply(&self, parameters: &str, allowed: &[String]) -> Reply {
        if parameters.is_empty() {
            let text = format!(
                "Add ?query=UNIT. This host serves the journal of: {}\n",
                allowed.join(", ")
            );
            return reply::text(StatusCode::OK, text);
        }
        let started = timeout(QUERY_LIMIT, self.start(parameters, allowed)).await;
        let slow = || {
            (StatusCode::GATEWAY_TIMEOUT, "the journal is too slow to search: add sinceTime".into())
        };
        started
            .unwrap_or_else(|_| Err(slow()))
            .unwrap_or_else(|(status, why)| reply::text(status, why + "\n"))
    }

    async fn start(&self, parameters: &str, allowed: &[String]) -> Result<Reply, Refusal> {
        let query = query::parse(parameters, allowed, Timestamp::now())?;
        let busy = |_| {
            (StatusCode::TOO_MANY_REQUESTS, format!("{READERS} callers are reading logs already"))
        };
        let _place = self.0.clone().try_acquire_owned().map_err(busy)?;
        let mut child = query.command().spawn().map_err(failed)?;
        let output = child.stdout.take().ok_or_else(|| failed(io::ErrorKind::BrokenPipe.into()))?;
        let mut reader = Journalctl { child, output, _place };

        let first =
            match timeout(if query.follow { FOLLOW_START } else { FOLLOW_LIMIT }, reader.piece())
                .await
            {
                Ok(None) => return reader.explain_silence(&query).await,
                Ok(Some(piece)) => piece,
                Err(_) => Bytes::new(),
            };
        if query.is_newest_first() {
            return reader.in_order(first).await;
        }
        let limit = if query.follow { FOLLOW_LIMIT } else { QUERY_LIMIT };
        Ok(reply::streaming(StatusCode::OK, TEXT, |out| async move {
            if timeout(limit, reader.copy(first, &out)).await != Ok(true) {
                let _ = out.send("\n[hostlet: cut at the limit on time or size]\n".into()).await;
            }
        }))
    }
}

impl Journalctl {
    async fn piece(&mut self) -> Option<Bytes> {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        (self.output.read_buf(&mut piece).await.ok()? > 0).then(|| piece.into())
    }

    /// Returns whether everything was sent.
    async fn copy(mut self, mut piece: Bytes, out: &mpsc::Sender<Bytes>) -> bool {
        let mut sent = 0;
        loop {
            sent += piece.len();
            if sent > MAX_BYTES || !piece.is_empty() && out.send(piece).await.is_err() {
                return false;
            }
            let Some(next) = self.piece().await else { return true };
            piece = next;
        }
    }

    async fn in_order(mut self, first: Bytes) -> Result<Reply, Refusal> {
        let mut all = first.to_vec();
        (&mut self.output)
            .take(MAX_HELD_BYTES as u64)
            .read_to_end(&mut all)
            .await
            .map_err(failed)?;
        if all.len() > MAX_HELD_BYTES {
            return Err((
                StatusCode::NOT_ACCEPTABLE,
                "over 2 MiB match: lower tailLines, or leave it out".into(),
            ));
        }
        Ok(reply::text(StatusCode::OK, journal::oldest_first(&all)))
    }

    /// `journalctl` also fails when a pattern matches nothing, but then it says nothing.
    async fn explain_silence(self, query: &Query) -> Result<Reply, Refusal> {
        let ended = self.child.wait_with_output().await.map_err(failed)?;
        let complaint = one_line(&String::from_utf8_lossy(&ended.stderr), 300);
        if !ended.status.success() && !complaint.is_empty() {
            let status = match (&query.pattern, query.boot) {
                (Some(_), _) if complaint.contains("pattern") => StatusCode::BAD_REQUEST,
                (_, Some(..0)) => StatusCode::NOT_FOUND,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            Err((status, format!("journalctl: {complaint}")))
        } else if *query == (Query { units: query.units.clone(), ..Query::default() }) {
            Err((StatusCode::NOT_FOUND, "the journal has no entry for that name".into()))
        } else {
            Ok(reply::text(StatusCode::OK, ""))
        }
    }
}
