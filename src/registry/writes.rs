//! Create, update, patch and delete. Each reads, decides, and starts again if another came first.

use hyper::{StatusCode, body::Bytes};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Registry,
    admission::{Edit, Form, is_plain_merge},
    collection::{Key, Stored},
    kinds::{self, Kind},
    request::Request,
    signer,
    status::{Result, Status},
    store::{Effect, Store, Write},
    validate::{items, text},
};
use crate::model::{lease::NODE_NAMESPACE, meta::whole_seconds, user::User};

/// Returns the status code, and the object as it is now stored.
pub async fn edit(
    registry: &Registry,
    user: &User,
    request: &Request,
    kind: &'static Kind,
    body: Value,
) -> Result<(StatusCode, Bytes)> {
    let form = match request.asked.verb.as_str() {
        _ if request.asked.subresource == "scale" => Form::Patch,
        "create" => Form::Create,
        "update" => Form::Replace,
        _ => Form::Patch,
    };
    if request.media_type().contains("strategic") && !is_plain_merge(&body) {
        return Err(Status::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the registry merges no lists: use a merge patch, with --type=merge",
        ));
    }
    let strict = request.parameter("fieldValidation") == "Strict";
    let edit = Edit {
        user,
        kind,
        key: request.key(),
        subresource: &request.asked.subresource,
        form,
        body,
        strict,
    };
    loop {
        let stored = registry.store.get(kind, &edit.key);
        let old = stored.as_deref().map(Stored::parse::<Value>);
        let (code, mut object) = match &old {
            Some(old) => (StatusCode::OK, edit.updated(old)?),
            None if form == Form::Create || form == Form::Replace && kind.is(&kinds::LEASES) => {
                (StatusCode::CREATED, edit.created(Timestamp::now())?)
            }
            None if form == Form::Replace => {
                return edit.proposal(None).and(Err(Status::not_found(kind, &edit.key.name)));
            }
            None => return Err(Status::not_found(kind, &edit.key.name)),
        };
        if kind.is(&kinds::SIGNING_REQUESTS) {
            signer::decide(registry, &mut object);
        }
        let key = Key::new(&edit.key.namespace, text(&object["metadata"]["name"]));
        if old.is_none() && registry.store.get(kind, &key).is_some() {
            match edit.body["metadata"]["name"].is_null() {
                true => continue,
                false => return Err(Status::exists(kind, &key.name)),
            }
        }
        if old.as_ref() == Some(&object) || !request.parameter("dryRun").is_empty() {
            return Ok((code, object.to_string().into()));
        }
        let write = Write {
            kind,
            key,
            basis: stored.map(|stored| stored.version),
            effect: effect(kind, &object, old.as_ref()),
            object,
        };
        if let Some(written) = commit(&registry.store, write).await? {
            return Ok((code, written));
        }
    }
}

fn effect(kind: &Kind, new: &Value, old: Option<&Value>) -> Effect {
    let same = |pointer| old.is_some_and(|old| old.pointer(pointer) == new.pointer(pointer));
    if new["metadata"]["deletionTimestamp"].is_string() && new["metadata"]["finalizers"].is_null() {
        Effect::Delete
    } else if kind.is(&kinds::LEASES)
        && ["/metadata", "/spec/holderIdentity", "/spec/leaseDurationSeconds"].into_iter().all(same)
    {
        Effect::KeepInMemory
    } else {
        Effect::Save
    }
}

pub async fn delete(
    store: &Store,
    request: &Request,
    kind: &'static Kind,
    options: &Value,
) -> Result<(StatusCode, Bytes)> {
    let key = request.key();
    loop {
        let stored = store.get(kind, &key).ok_or_else(|| Status::not_found(kind, &key.name))?;
        let mut object: Value = stored.parse();
        let metadata = &mut object["metadata"];
        let unmet = |field: &str| {
            options["preconditions"][field]
                .as_str()
                .is_some_and(|expected| metadata[field] != expected)
        };
        if unmet("uid") || unmet("resourceVersion") {
            return Err(Status::conflict(kind, &key.name));
        }
        if metadata.get("deletionTimestamp").is_some()
            || options["dryRun"].is_array()
            || !request.parameter("dryRun").is_empty()
        {
            return Ok((StatusCode::OK, stored.json.clone()));
        }
        let effect =
            if metadata.get("finalizers").is_some() { Effect::Save } else { Effect::Delete };
        if effect == Effect::Save {
            metadata["deletionTimestamp"] = json!(whole_seconds(Timestamp::now()));
        }
        if let Some(written) = commit(store, Write::over(kind, &stored, object, effect)).await? {
            return Ok((StatusCode::OK, written));
        }
    }
}

/// Also takes a deleted Node's Lease away. `None` means that the basis is stale.
async fn commit(store: &Store, write: Write) -> Result<Option<Bytes>> {
    let ends_node = write.effect == Effect::Delete && write.kind.is(&kinds::NODES);
    let owner = ends_node.then(|| write.object["metadata"]["uid"].clone());
    let Some(written) = store.write(write).await? else { return Ok(None) };
    if let Some(owner) = owner
        && let Some(lease) = store.get(&kinds::LEASES, &Key::new(NODE_NAMESPACE, &written.key.name))
        && items(&lease.parse::<Value>()["metadata"]["ownerReferences"])
            .any(|reference| reference["uid"] == owner)
    {
        remove(store, &kinds::LEASES, &lease).await;
    }
    Ok(Some(written.json.clone()))
}

/// Deletes an object of the registry's own accord, unless it has just changed.
pub async fn remove(store: &Store, kind: &'static Kind, stored: &Stored) {
    let write = Write::over(kind, stored, stored.parse(), Effect::Delete);
    // The store has reported any failure.
    let _ = store.write(write).await;
}
