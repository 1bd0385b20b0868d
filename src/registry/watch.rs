//! Watches: what has happened since a version, and then each change as it comes.

use std::time::Duration;

use hyper::{StatusCode, body::Bytes};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

use super::{
    collection::Change,
    reads::View,
    request::Request,
    status::{Result, Status},
    store::Store,
};
use crate::https::reply::{self, JSON, Reply};

const LONGEST: Duration = Duration::from_secs(3600);

fn line(kind: &str, object: &[u8]) -> Bytes {
    [br#"{"type":""#, kind.as_bytes(), br#"","object":"#, object, b"}\n"].concat().into()
}

struct Watch<Allowed> {
    view: View,
    out: mpsc::Sender<Bytes>,
    /// Turns false when the caller's certificate expires or is revoked.
    allowed: Allowed,
}

impl<Allowed: Fn() -> bool> Watch<Allowed> {
    /// To a watcher, an object that comes into or leaves its selection is added or deleted.
    async fn tell(&self, change: &Change) -> Option<()> {
        let was = change.before.as_ref().is_some_and(|before| self.view.includes(before));
        let kind = match (was, !change.deleted && self.view.includes(&change.after)) {
            (false, true) => "ADDED",
            (true, true) => "MODIFIED",
            (true, false) => "DELETED",
            (false, false) => return Some(()),
        };
        (self.allowed)().then_some(())?;
        self.out.send(line(kind, &self.view.present(&change.after))).await.ok()
    }

    async fn bookmark(&self, version: u64, annotations: Value) -> Option<()> {
        let kind = self.view.kind;
        let metadata = json!({"resourceVersion": version.to_string(), "annotations": annotations});
        let object =
            json!({"kind": kind.name, "apiVersion": kind.api_version(), "metadata": metadata});
        self.out.send(line("BOOKMARK", object.to_string().as_bytes())).await.ok()
    }
}

pub fn watch(
    store: &Store,
    request: &Request,
    view: View,
    allowed: impl Fn() -> bool + Send + Sync + 'static,
) -> Result<Reply> {
    let marks_start = request.flag("sendInitialEvents");
    let bookmarks = request.flag("allowWatchBookmarks");
    let from = request.number("resourceVersion")?.filter(|_| !marks_start);
    let end = Instant::now()
        + request.number("timeoutSeconds")?.map_or(LONGEST, Duration::from_secs).min(LONGEST);
    let started = store.with(view.kind, |collection, now| {
        let past: Vec<Change> = match from {
            None => view
                .candidates(collection, None)
                .into_iter()
                .map(|after| Change { before: None, after, deleted: false })
                .collect(),
            Some(version) => {
                collection.changes_after(version).filter(|_| version <= now)?.cloned().collect()
            }
        };
        Some((past, collection.subscribe(view.only_name()), now))
    });
    let Some((past, mut changes, start)) = started else {
        let expired = Status::new(StatusCode::GONE, "too old resource version: list again");
        return Ok(reply::whole(
            StatusCode::OK,
            JSON,
            line("ERROR", expired.object().to_string().as_bytes()),
        ));
    };
    let store = store.clone();
    Ok(reply::streaming(StatusCode::OK, JSON, |out| async move {
        let watch = Watch { view, out, allowed };
        for change in past {
            watch.tell(&change).await?;
        }
        if marks_start {
            watch.bookmark(start, json!({"k8s.io/initial-events-end": "true"})).await?;
        }
        while let Ok(change) = timeout_at(end, changes.recv()).await {
            timeout_at(end, watch.tell(&change?)).await.ok()??;
        }
        // With this, the next watch resumes even if the history has moved on meanwhile.
        let reached = store.with(watch.view.kind, |_, now| {
            (changes.is_empty() && !changes.is_closed()).then_some(now)
        });
        watch.bookmark(reached.filter(|_| bookmarks)?, Value::Null).await
    }))
}
