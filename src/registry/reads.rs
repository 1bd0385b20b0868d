//! Get and list, and the selection and presentation that watch shares with them.

use std::{ops::Bound, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use hyper::{StatusCode, body::Bytes};
use serde_json::{Value, json};

use super::{
    collection::{Collection, Key, Stored},
    kind::Kind,
    request::Request,
    status::{Result, Status},
    store::Store,
    table,
};
use crate::{
    https::reply::{self, JSON, Reply},
    model::{meta::Partial, selector::Selector},
};

const PIECE_BYTES: usize = 64 << 10;

/// Which objects a request is about, and in what form it wants them.
pub struct View {
    pub kind: &'static Kind,
    namespace: String,
    labels: Selector,
    fields: Selector,
    /// For a Table, whether its rows carry whole objects.
    table: Option<bool>,
}

impl View {
    pub fn of(request: &Request, kind: &'static Kind) -> Result<Self> {
        let labels = Selector::of_labels(request.parameter("labelSelector"));
        let labels = labels
            .ok_or_else(|| Status::bad_request("the label selector is malformed or over 16 KiB"))?;
        let known = |field: &&str| {
            ["metadata.name", "metadata.namespace"].contains(field)
                || kind.selectable.iter().any(|known| known.path == *field)
        };
        if let Some(field) = request.fields.keys().find(|field| !known(field)) {
            return Err(Status::bad_request(format!("field label not supported: {field}")));
        }
        let table = request.wants_table().then(|| request.parameter("includeObject") == "Object");
        Ok(Self {
            kind,
            namespace: request.asked.namespace.clone(),
            labels,
            fields: request.fields.clone(),
            table,
        })
    }

    pub fn only_name(&self) -> Option<&str> {
        self.fields.pinned("metadata.name")
    }

    /// Parses the object only if a selector needs that.
    pub fn includes(&self, stored: &Stored) -> bool {
        let object = std::cell::LazyCell::new(|| stored.parse::<Value>());
        let field = |path: &str| match path {
            "metadata.name" => stored.key.name.clone(),
            "metadata.namespace" => stored.key.namespace.clone(),
            _ => self
                .kind
                .selectable
                .iter()
                .find(|known| known.path == path)
                .map(|known| known.read(&object))
                .unwrap_or_default(),
        };
        (self.namespace.is_empty() || self.namespace == stored.key.namespace)
            && self
                .fields
                .match_expressions
                .iter()
                .all(|requirement| requirement.accepts(Some(&field(&requirement.key))))
            && (self.labels.match_expressions.is_empty()
                || self.labels.matches_labels(&stored.parse::<Partial>().metadata.labels))
    }

    /// The objects after `after` that it may include. Any test of them is left until the lock is
    /// free.
    pub fn candidates(&self, collection: &Collection, after: Option<&Key>) -> Vec<Arc<Stored>> {
        match self.only_name().filter(|_| !self.kind.namespaced && after.is_none()) {
            Some(name) => {
                collection.objects.get(&Key::new("", name)).cloned().into_iter().collect()
            }
            None => collection
                .objects
                .range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
                .map(|(_, stored)| stored.clone())
                .collect(),
        }
    }

    /// One object by itself.
    pub fn present(&self, stored: &Stored) -> Bytes {
        let Some(whole) = self.table else { return stored.json.clone() };
        let mut table = table::heading(self.kind.columns);
        table["metadata"] = json!({"resourceVersion": stored.version.to_string()});
        table["rows"] = json!([row(self.kind, stored, whole)]);
        table.to_string().into()
    }
}

pub fn get(store: &Store, request: &Request, view: &View) -> Result<Reply> {
    let stored = store
        .get(view.kind, &request.key())
        .ok_or_else(|| Status::not_found(view.kind, &request.asked.name))?;
    Ok(reply::whole(StatusCode::OK, JSON, view.present(&stored)))
}

/// Every page names the first page's version, so a watch from it brings whatever the pages missed.
pub fn list(store: &Store, request: &Request, view: View) -> Result<Reply> {
    let resume = match request.parameter("continue") {
        "" => None,
        token => Some(
            read_token(token)
                .ok_or_else(|| Status::bad_request("the continue token is not valid"))?,
        ),
    };
    let limit = request
        .number("limit")?
        .map_or(usize::MAX, |limit| usize::try_from(limit).unwrap_or(usize::MAX));
    let after = resume.as_ref().map(|(_, key)| key);
    let (candidates, now) =
        store.with(view.kind, |collection, version| (view.candidates(collection, after), version));
    let version = resume.as_ref().map_or(now, |(version, _)| *version);
    let mut matching = candidates.into_iter().filter(|stored| view.includes(stored));
    let page: Vec<_> = matching.by_ref().take(limit).collect();

    let mut metadata = json!({"resourceVersion": version.to_string()});
    if let Some((Stored { key, .. }, _)) = page.last().map(Arc::as_ref).zip(matching.next()) {
        metadata["continue"] =
            BASE64.encode(format!("{version}/{}/{}", key.namespace, key.name)).into();
    }
    let (mut head, field) = match view.table {
        Some(_) => (table::heading(view.kind.columns), "rows"),
        None => (
            json!({
                "kind": format!("{}List", view.kind.name),
                "apiVersion": view.kind.api_version(),
            }),
            "items",
        ),
    };
    head["metadata"] = metadata;
    // Sent in pieces, so that a list of everything needs no second copy of everything.
    let mut piece = head.to_string().into_bytes();
    piece.pop();
    piece.extend(format!(",\"{field}\":[").bytes());
    Ok(reply::streaming(StatusCode::OK, JSON, |out| async move {
        for (index, stored) in page.iter().enumerate() {
            piece.extend((index > 0).then_some(b','));
            match view.table {
                Some(whole) => piece.extend(row(view.kind, stored, whole).to_string().bytes()),
                None => piece.extend_from_slice(&stored.json),
            }
            if piece.len() >= PIECE_BYTES {
                out.send(std::mem::take(&mut piece).into()).await?;
            }
        }
        piece.extend(b"]}");
        out.send(piece.into()).await
    }))
}

fn read_token(token: &str) -> Option<(u64, Key)> {
    let text = String::from_utf8(BASE64.decode(token).ok()?).ok()?;
    let (version, key) = text.split_once('/')?;
    let (namespace, name) = key.split_once('/')?;
    Some((version.parse().ok()?, Key::new(namespace, name)))
}

/// `whole` is whether the row carries the whole object, or only its metadata.
fn row(kind: &Kind, stored: &Stored, whole: bool) -> Value {
    let mut object: Value = stored.parse();
    let cells = table::cells(kind.columns, &object);
    if !whole {
        let metadata = object["metadata"].take();
        object = json!({"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1"});
        object["metadata"] = metadata;
    }
    json!({"cells": cells, "object": object})
}
