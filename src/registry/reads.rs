//! Get and list.

use std::{
    sync::{Arc, OnceLock},
    vec,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use hyper::{StatusCode, body::Bytes};
use serde_json::json;
use tokio::time::Instant;

use super::{
    budget::{SLICE, Ticket},
    kind::Subresource,
    request::Request,
    scale,
    status::{Result, Status},
    store::Store,
    stored::Key,
    view::{Candidate, View},
};
use crate::https::reply::{self, JSON, Reply, Source};

/// A long answer is sent in pieces of about this size, so that it needs no copy of everything.
const PIECE_BYTES: usize = 48 << 10;

/// Whether a piece that was begun at `started` may take another object.
pub fn has_room(piece: &[u8], started: Instant) -> bool {
    piece.len() < PIECE_BYTES && started.elapsed() < SLICE
}

/// The resourceVersion that a get or list names. Fails if the registry has not reached it.
fn least_version(store: &Store, request: &Request) -> Result<Option<u64>> {
    let version = request.number("resourceVersion")?;
    if version.is_some_and(|version| version > store.version()) {
        return Err(Status::version_too_large());
    }
    Ok(version)
}

pub async fn get(
    store: &Store,
    request: &Request,
    view: View,
    mut ticket: Ticket,
) -> Result<Reply> {
    least_version(store, request)?;
    let stored = store.get(view.kind, &request.key()).filter(|stored| view.includes(stored));
    let stored = stored.ok_or_else(|| Status::not_found(view.kind, &request.asked.name))?;
    ticket.reserve(stored.json.len())?;
    let answer = if request.subresource() == Some(Subresource::Scale) {
        ticket.work(|| scale::of(&stored.json)).await
    } else if view.is_table() {
        let mut table = Vec::new();
        ticket.work(|| view.write_object(&mut table, &stored, &OnceLock::new())).await;
        table.into()
    } else {
        stored.json.clone()
    };
    Ok(reply::whole(StatusCode::OK, JSON, ticket.answer(answer)))
}

/// Every page names the first page's version, so a watch from it brings whatever the pages missed.
pub async fn list(
    store: &Store,
    request: &Request,
    view: View,
    mut ticket: Ticket,
) -> Result<Reply> {
    let list = ticket.work(|| start_list(store, request, view)).await?;
    ticket.reserve(size_of_val(list.candidates.as_slice()))?;
    Ok(reply::pulled(StatusCode::OK, JSON, Listing { list, ticket }))
}

fn start_list(store: &Store, request: &Request, view: View) -> Result<List> {
    let least = least_version(store, request)?;
    let resume = match request.parameter("continue") {
        "" => None,
        token => {
            let invalid = || Status::bad_request("the continue token is not valid");
            Some(read_token(token).ok_or_else(invalid)?)
        }
    };
    let limit = request.number("limit")?.and_then(|limit| limit.try_into().ok());
    let limit = limit.unwrap_or(usize::MAX);
    let after = resume.as_ref().map(|(_, key)| key);
    let (candidates, current) = store.with(view.kind, |collection| {
        (view.candidates(collection, after, limit.saturating_add(1)), collection.version)
    });
    if request.parameter("resourceVersionMatch") == "Exact"
        && least.is_none_or(|version| version < current)
    {
        return Err(Status::expired());
    }
    Ok(List {
        store: store.clone(),
        view,
        version: resume.map_or(current.max(least.unwrap_or(0)), |(version, _)| version),
        candidates: candidates.into_iter(),
        wanted: limit,
        last: None,
        stage: Stage::Start,
    })
}

fn read_token(token: &str) -> Option<(u64, Key)> {
    let text = String::from_utf8(BASE64.decode(token).ok()?).ok()?;
    let (version, key) = text.split_once('/')?;
    let (namespace, name) = key.split_once('/')?;
    Some((version.parse().ok()?, Key::new(namespace, name)))
}

#[derive(PartialEq)]
enum Stage {
    Start,
    Items,
    Ended,
}

struct List {
    store: Store,
    view: View,
    version: u64,
    candidates: vec::IntoIter<Candidate>,
    /// How many more items fit in this page.
    wanted: usize,
    /// The last item so far.
    last: Option<Arc<Key>>,
    stage: Stage,
}

impl List {
    /// Empty if a slice of work has found no item.
    fn next_piece(&mut self) -> Vec<u8> {
        let started = Instant::now();
        // The last item goes past the size of a piece.
        let mut piece = Vec::with_capacity(PIECE_BYTES + (16 << 10));
        if self.stage == Stage::Start {
            self.view.write_list_start(&mut piece);
            self.stage = Stage::Items;
        }
        loop {
            let Some(candidate) = self.candidates.next() else { return self.end(piece, None) };
            if let Some(stored) = candidate.resolve(&self.store, self.view.kind)
                && self.view.includes(&stored)
            {
                if self.wanted == 0 {
                    let last = self.last.take();
                    return self.end(piece, last);
                }
                self.wanted -= 1;
                if self.last.replace(stored.key.clone()).is_some() {
                    piece.push(b',');
                }
                self.view.write_item(&mut piece, &stored, &OnceLock::new());
            }
            if !has_room(&piece, started) {
                return piece;
            }
        }
    }

    /// The metadata comes last, since only then is it known whether another page follows.
    fn end(&mut self, mut piece: Vec<u8>, continue_after: Option<Arc<Key>>) -> Vec<u8> {
        let mut metadata = json!({"resourceVersion": self.version.to_string()});
        if let Some(key) = continue_after {
            let token = format!("{}/{}/{}", self.version, key.namespace, key.name);
            metadata["continue"] = BASE64.encode(token).into();
        }
        piece.extend(format!(r#"],"metadata":{metadata}}}"#).as_bytes());
        self.stage = Stage::Ended;
        piece
    }
}

struct Listing {
    list: List,
    ticket: Ticket,
}

impl Source for Listing {
    async fn next(&mut self) -> Option<Bytes> {
        while self.list.stage != Stage::Ended {
            let piece = self.ticket.produce(|| self.list.next_piece()).await;
            if !piece.is_empty() {
                return Some(piece);
            }
        }
        None
    }
}
