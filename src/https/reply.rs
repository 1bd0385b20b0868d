//! Responses.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    Response, StatusCode,
    body::{Bytes, Frame},
    header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS},
};
use tokio::sync::mpsc;

use crate::runtime::task::Task;

pub const TEXT: &str = "text/plain; charset=utf-8";
pub const JSON: &str = "application/json";

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Reply = Response<Body>;

pub fn with_body(status: StatusCode, content_type: &'static str, body: Body) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}

pub fn whole(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let body = Full::new(body.into()).map_err(|never| match never {});
    with_body(status, content_type, body.boxed_unsync())
}

pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    whole(status, TEXT, body)
}

/// A body that `produce` sends piece by piece. If the caller leaves, `produce` is cancelled.
pub fn streaming<F>(
    status: StatusCode,
    content_type: &'static str,
    produce: impl FnOnce(mpsc::Sender<Bytes>) -> F,
) -> Reply
where
    F: Future<Output: Send> + Send + 'static,
{
    let (sender, pieces) = mpsc::channel(1);
    let work = produce(sender);
    let _producer = Task::spawn(async { drop(work.await) });
    with_body(status, content_type, Pieces { pieces, _producer }.boxed_unsync())
}

struct Pieces {
    pieces: mpsc::Receiver<Bytes>,
    _producer: Task,
}

impl hyper::body::Body for Pieces {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.pieces.poll_recv(context).map(|piece| piece.map(|bytes| Ok(Frame::data(bytes))))
    }
}

/// The pieces of a body, made one at a time as the connection takes them.
pub trait Source: Send + 'static {
    /// `None` ends the body.
    fn next(&mut self) -> impl Future<Output = Option<Bytes>> + Send;
}

/// Unlike [`streaming`], this needs no task or queue, and nothing is made ahead of its reader.
pub fn pulled(status: StatusCode, content_type: &'static str, source: impl Source) -> Reply {
    with_body(status, content_type, Pulled(Some(pull(Box::new(source)))).boxed_unsync())
}

type Pull<S> = Pin<Box<dyn Future<Output = Option<(Bytes, Box<S>)>> + Send>>;

fn pull<S: Source>(mut source: Box<S>) -> Pull<S> {
    Box::pin(async move { Some((source.next().await?, source)) })
}

struct Pulled<S>(Option<Pull<S>>);

impl<S: Source> hyper::body::Body for Pulled<S> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(pulling) = &mut self.0 else { return Poll::Ready(None) };
        let (piece, source) = std::task::ready!(pulling.as_mut().poll(context)).unzip();
        self.0 = source.map(pull);
        Poll::Ready(piece.map(|bytes| Ok(Frame::data(bytes))))
    }
}
