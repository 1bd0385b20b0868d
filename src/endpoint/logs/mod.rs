//! `/logs/?query=UNIT`: the journal of the units that the configuration allows.

mod query;

use std::{io, sync::Arc, time::Duration};

use hyper::{StatusCode, body::Bytes};
use jiff::Timestamp;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStdout},
    sync::{Semaphore, mpsc},
    time::timeout,
};

use self::query::Refusal;
pub use self::query::flag;
use crate::{
    host::journal::{Pass, Query, Tail},
    https::reply::{self, Reply, TEXT},
    model::text::one_line,
    runtime::pool::Pool,
};

const READERS: usize = 4;
const QUERY_LIMIT: Duration = Duration::from_secs(30);
const FOLLOW_LIMIT: Duration = Duration::from_secs(3600);
/// How long `follow` holds back its status, in case `journalctl` fails at once.
const FOLLOW_START: Duration = Duration::from_millis(300);
const MAX_BYTES: usize = 64 << 20;

const PIECE_BYTES: usize = 32 << 10;

pub struct Logs {
    readers: Arc<Semaphore>,
    /// To start a program reads its file, which may be on a disk that hangs.
    spawns: Pool,
}

/// A running `journalctl`, which ends with this.
struct Journalctl {
    child: Child,
    output: ChildStdout,
}

fn failed(error: io::Error) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot run journalctl: {error}"))
}

fn too_slow() -> Refusal {
    (StatusCode::GATEWAY_TIMEOUT, "the journal is too slow to search: add sinceTime".into())
}

impl Logs {
    pub fn new() -> Self {
        Self { readers: Arc::new(Semaphore::new(READERS)), spawns: Pool::new(READERS) }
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
        started
            .unwrap_or_else(|_| Err(too_slow()))
            .unwrap_or_else(|(status, why)| reply::text(status, why + "\n"))
    }

    async fn start(&self, parameters: &str, allowed: &[String]) -> Result<Reply, Refusal> {
        let query = query::parse(parameters, allowed, Timestamp::now())?;
        let busy = |_| {
            (StatusCode::TOO_MANY_REQUESTS, format!("{READERS} callers are reading logs already"))
        };
        let permit = self.readers.clone().try_acquire_owned().map_err(busy)?;
        let mut pass = Pass::Print;
        if query.needs_two_passes() {
            let tail = self.spawn(&query, Pass::FindTail).await?.find_tail(&query).await?;
            if tail.is_empty() && !query.follow {
                return Ok(reply::text(StatusCode::OK, ""));
            }
            pass = Pass::PrintTail(tail);
        }
        let mut reader = self.spawn(&query, pass).await?;
        let patience = if query.follow { FOLLOW_START } else { QUERY_LIMIT };
        let first = match timeout(patience, reader.piece()).await {
            Ok(None) => return reader.explain_silence(&query).await,
            Ok(Some(piece)) => piece,
            Err(_) if query.follow => Bytes::new(),
            Err(_) => return Err(too_slow()),
        };
        let limit = if query.follow { FOLLOW_LIMIT } else { QUERY_LIMIT };
        Ok(reply::streaming(StatusCode::OK, TEXT, |out| async move {
            let _held_while_it_streams = permit;
            if timeout(limit, reader.copy(first, &out)).await != Ok(true) {
                let _ = out.send("\n[hostlet: cut at the limit on time or size]\n".into()).await;
            }
        }))
    }

    async fn spawn(&self, query: &Query, pass: Pass) -> Result<Journalctl, Refusal> {
        let query = query.clone();
        #[expect(clippy::disallowed_methods, reason = "runs in the pool for spawns")]
        let spawned = self.spawns.run(QUERY_LIMIT, move || query.spawn(&pass)).await;
        let mut child = spawned.map_err(|stalled| failed(stalled.into()))?.map_err(failed)?;
        let output = child.stdout.take().ok_or_else(|| failed(io::ErrorKind::BrokenPipe.into()))?;
        Ok(Journalctl { child, output })
    }
}

impl Journalctl {
    async fn piece(&mut self) -> Option<Bytes> {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        let length = self.output.read_buf(&mut piece).await.ok()?;
        if length == 0 { None } else { Some(piece.into()) }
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

    async fn find_tail(mut self, query: &Query) -> Result<Tail, Refusal> {
        let mut tail = Tail::default();
        let mut lines = BufReader::new(&mut self.output).lines();
        while let Some(line) = lines.next_line().await.map_err(failed)? {
            tail.read_line(&line);
        }
        if tail.is_empty() {
            self.check_exit(query).await?;
        }
        Ok(tail)
    }

    /// `journalctl` also fails when a pattern matches nothing, but then it says nothing.
    async fn check_exit(self, query: &Query) -> Result<(), Refusal> {
        let ended = self.child.wait_with_output().await.map_err(failed)?;
        let complaint = one_line(&String::from_utf8_lossy(&ended.stderr), 300);
        if ended.status.success() || complaint.is_empty() {
            return Ok(());
        }
        let status = match (&query.pattern, query.boot) {
            (Some(_), _) if complaint.contains("pattern") => StatusCode::BAD_REQUEST,
            (_, Some(..0)) => StatusCode::NOT_FOUND,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Err((status, format!("journalctl: {complaint}")))
    }

    async fn explain_silence(self, query: &Query) -> Result<Reply, Refusal> {
        self.check_exit(query).await?;
        if *query == (Query { units: query.units.clone(), ..Query::default() }) {
            Err((StatusCode::NOT_FOUND, "the journal has no entry for that name".into()))
        } else {
            Ok(reply::text(StatusCode::OK, ""))
        }
    }
}
