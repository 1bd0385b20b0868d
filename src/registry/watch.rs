//! Watches: what has happened since a version, and then each change as it comes.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
    vec,
};

use hyper::{StatusCode, body::Bytes};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    budget::Ticket,
    collection::{Change, Next, Subscription},
    reads::has_room,
    request::Request,
    status::{Result, Status},
    store::Store,
    view::{Candidate, View},
};
use crate::https::reply::{self, JSON, Reply, Source};

const LONGEST: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

fn write_event(out: &mut Vec<u8>, kind: EventType, write_object: impl FnOnce(&mut Vec<u8>)) {
    out.extend(format!(r#"{{"type":"{}","object":"#, <&str>::from(kind)).as_bytes());
    write_object(out);
    out.extend(b"}\n");
}

struct Watch {
    store: Store,
    view: View,
    /// The objects that there were at the start, if they are asked for and not all sent yet.
    initial: Option<vec::IntoIter<Candidate>>,
    /// The version for the bookmark that follows those, if one is asked for.
    initial_version: Option<u64>,
    subscription: Arc<Subscription>,
    wants_bookmarks: bool,
    deadline: Instant,
    has_ended: bool,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.store.with(self.view.kind, |collection| collection.unsubscribe(&self.subscription));
    }
}

/// `None` if the history does not have the version to start from.
fn start(store: &Store, request: &Request, view: View) -> Result<Option<Watch>> {
    let asked_version = request.number("resourceVersion")?;
    let marks_initial = request.flag("sendInitialEvents");
    let sends_initial = marks_initial
        || asked_version.is_none() && request.parameter("sendInitialEvents").is_empty();
    let lifetime = request.number("timeoutSeconds")?.map_or(LONGEST, Duration::from_secs);
    if !marks_initial && asked_version.is_some_and(|version| version > store.version()) {
        return Ok(None);
    }
    let mut initial = None;
    let mut initial_version = None;
    let subscription = store.with(view.kind, |collection| {
        let mut version = asked_version.unwrap_or(collection.version);
        if sends_initial {
            initial = Some(view.candidates(collection, None, usize::MAX));
            version = collection.version;
        }
        if marks_initial {
            initial_version = Some(version);
        }
        collection.subscribe(view.only_name(), version)
    });
    let Some(subscription) = subscription else { return Ok(None) };
    Ok(Some(Watch {
        store: store.clone(),
        view,
        initial: initial.map(Vec::into_iter),
        initial_version,
        subscription,
        wants_bookmarks: request.flag("allowWatchBookmarks"),
        deadline: Instant::now() + lifetime.min(LONGEST),
        has_ended: false,
    }))
}

pub async fn watch(
    store: &Store,
    request: &Request,
    view: View,
    mut ticket: Ticket,
) -> Result<Reply> {
    let Some(watch) = ticket.work(|| start(store, request, view)).await? else {
        let status = Status::expired().object().to_string();
        let mut event = Vec::new();
        write_event(&mut event, EventType::Error, |out| out.extend(status.as_bytes()));
        return Ok(reply::whole(StatusCode::OK, JSON, ticket.answer(event.into())));
    };
    let initial_bytes = watch.initial.as_ref().map_or(0, |initial| size_of_val(initial.as_slice()));
    ticket.reserve(initial_bytes)?;
    Ok(reply::pulled(StatusCode::OK, JSON, Watching { watch, ticket, initial_bytes }))
}

impl Watch {
    /// Empty if a slice of work has found nothing to send.
    fn next_piece(&mut self) -> Vec<u8> {
        let started = Instant::now();
        let mut piece = Vec::new();
        while self.write_next(&mut piece) && has_room(&piece, started) {}
        piece
    }

    /// Returns whether more may be ready.
    fn write_next(&mut self, out: &mut Vec<u8>) -> bool {
        if let Some(initial) = &mut self.initial {
            let candidate = initial.next();
            self.write_initial(out, candidate);
            return true;
        }
        if Instant::now() >= self.deadline {
            self.end(out);
            return false;
        }
        match self.subscription.pop() {
            Next::Change(change) => self.write_change(out, &change),
            Next::UpToDate => return false,
            Next::TooFarBehind => self.has_ended = true,
        }
        !self.has_ended
    }

    fn write_initial(&mut self, out: &mut Vec<u8>, candidate: Option<Candidate>) {
        let Some(candidate) = candidate else {
            self.initial = None;
            if let Some(version) = self.initial_version {
                self.write_bookmark(out, version, json!({"k8s.io/initial-events-end": "true"}));
            }
            return;
        };
        if let Some(stored) = candidate.resolve(&self.store, self.view.kind)
            && self.view.includes(&stored)
        {
            write_event(out, EventType::Added, |out| {
                self.view.write_object(out, &stored, &OnceLock::new())
            });
        }
    }

    /// To a watcher, an object that comes into or leaves its selection is added or deleted.
    fn write_change(&self, out: &mut Vec<u8>, change: &Change) {
        let was_included = change.before.as_ref().is_some_and(|before| self.view.includes(before));
        let is_included = !change.deleted && self.view.includes(&change.after);
        let kind = match (was_included, is_included) {
            (false, true) => EventType::Added,
            (true, true) => EventType::Modified,
            (true, false) => EventType::Deleted,
            (false, false) => return,
        };
        write_event(out, kind, |out| self.view.write_object(out, &change.after, &change.cells));
    }

    fn write_bookmark(&self, out: &mut Vec<u8>, version: u64, annotations: Value) {
        let kind = self.view.kind;
        let metadata = json!({"resourceVersion": version.to_string(), "annotations": annotations});
        let object =
            json!({"kind": kind.name, "apiVersion": kind.api_version(), "metadata": metadata});
        write_event(out, EventType::Bookmark, |out| out.extend(object.to_string().as_bytes()));
    }

    /// With a last bookmark, the next watch resumes even if the history has moved on meanwhile.
    fn end(&mut self, out: &mut Vec<u8>) {
        self.has_ended = true;
        let version = self.store.with(self.view.kind, |collection| collection.version);
        if self.wants_bookmarks && self.subscription.is_up_to_date() {
            self.write_bookmark(out, version, Value::Null);
        }
    }
}

struct Watching {
    watch: Watch,
    ticket: Ticket,
    /// What is reserved for the first objects, until they have been sent.
    initial_bytes: usize,
}

impl Source for Watching {
    async fn next(&mut self) -> Option<Bytes> {
        let Self { watch, ticket, initial_bytes } = self;
        while !watch.has_ended {
            if watch.initial.is_none() {
                ticket.release(std::mem::take(initial_bytes));
                if watch.subscription.is_up_to_date() {
                    let _ = timeout_at(watch.deadline, watch.subscription.changed.notified()).await;
                }
            }
            let piece = ticket.produce(|| watch.next_piece()).await;
            if !piece.is_empty() {
                return Some(piece);
            }
        }
        None
    }
}
