//! Ends a long answer once its caller has lost the right to it.

use std::{io, time::Duration};

use http_body_util::{BodyExt, channel::Channel};
use tokio::time::timeout;

use super::reply::Reply;
use crate::runtime::task::Task;

/// How often the right is checked while there is nothing to send.
const IDLE_INTERVAL: Duration = Duration::from_secs(10);

/// `reply`, with a body that asks `is_allowed` before each piece and breaks off at the first no.
pub fn while_allowed<F>(reply: Reply, is_allowed: impl Fn() -> F + Send + 'static) -> Reply
where
    F: Future<Output = bool> + Send,
{
    reply.map(|mut body| {
        let (mut sender, guarded) = Channel::new(1);
        let copier = Task::spawn(async move {
            loop {
                let frame = match timeout(IDLE_INTERVAL, body.frame()).await {
                    Ok(None) => return,
                    Ok(Some(Err(error))) => return sender.abort(error),
                    Ok(Some(Ok(frame))) => Some(frame),
                    Err(_idle) => None,
                };
                if !is_allowed().await {
                    return sender.abort(io::ErrorKind::PermissionDenied.into());
                }
                if let Some(frame) = frame
                    && sender.send(frame).await.is_err()
                {
                    return;
                }
            }
        });
        let owns_the_copier = move |error| {
            let _cancelled_when_the_caller_leaves = &copier;
            error
        };
        guarded.map_err(owns_the_copier).boxed_unsync()
    })
}

#[cfg(test)]
mod tests {
    use hyper::StatusCode;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::https::reply::{self, TEXT};

    /// How many lines arrive of one each `pace`, when the right lasts 25 s, and when they end.
    async fn read(pace: Duration) -> (usize, u64) {
        let started = Instant::now();
        let lines = reply::streaming(StatusCode::OK, TEXT, |out| async move {
            while out.send("line".into()).await.is_ok() {
                sleep(pace).await;
            }
        });
        let is_allowed = move || async move { started.elapsed() < Duration::from_secs(25) };
        let mut body = while_allowed(lines, is_allowed).into_body();
        let mut count = 0;
        while body.frame().await.unwrap().is_ok() {
            count += 1;
        }
        (count, started.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_sent_after_the_right_has_ended_and_a_quiet_stream_ends_too() {
        assert_eq!(read(Duration::from_secs(1)).await, (25, 25));
        assert_eq!(read(Duration::from_secs(3600)).await, (1, 30));
    }

    #[tokio::test]
    async fn an_allowed_answer_arrives_whole() {
        let reply = while_allowed(reply::text(StatusCode::OK, "all"), || async { true });
        assert_eq!(reply.into_body().collect().await.unwrap().to_bytes(), "all");
    }
}
