//! Create, update, patch and delete. Each reads, decides, and starts again if another came first.

use hyper::{StatusCode, body::Bytes};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    admission::{Edit, Form, is_plain_merge},
    collection::{Key, Stored},
    context::Registry,
    field::{items, text},
    kind::{Kind, Subresource},
    kinds,
    request::Request,
    signer::Signer,
    status::{Result, Status},
    store::{Effect, Store, Write},
};
use crate::{
    model::{meta::whole_seconds, user::User},
    plan::adoption,
};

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
        subresource: request.asked.subresource.parse::<Subresource>().ok(),
        form,
        body,
        strict,
    };
    loop {
        let stored = registry.store.get(kind, &edit.key);
        let old = stored.as_deref().map(Stored::parse::<Value>);
        let (code, mut object) = match &old {
            Some(old) => (StatusCode::OK, edit.updated(old)?),
            None if form == Form::Create || form == Form::Replace && kind.create_on_update => {
                (StatusCode::CREATED, edit.created(Timestamp::now())?)
            }
            None if form == Form::Replace => {
                return edit.proposal(None).and(Err(Status::not_found(kind, &edit.key.name)));
            }
            None => return Err(Status::not_found(kind, &edit.key.name)),
        };
        if let Some(sign) = kind.sign {
            let own = registry.certificates.borrow().clone();
            let is_live = |name: &str| {
                let node = registry.store.get(&kinds::NODES, &Key::new("", name));
                node.is_some_and(|node| adoption::is_live(&node.parse()))
            };
            sign(
                &Signer { authority: &own.authority, own_names: &own.names, is_live: &is_live },
                &mut object,
            );
        }
        let key = Key::new(&edit.key.namespace, text(&object["metadata"]["name"]));
        if old.is_none() && registry.store.get(kind, &key).is_some() {
            if edit.body["metadata"]["name"].is_null() {
                continue;
            }
            return Err(Status::exists(kind, &key.name));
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
    if new["metadata"]["deletionTimestamp"].is_string() && new["metadata"]["finalizers"].is_null() {
        Effect::Delete
    } else if kind.is_renewal.zip(old).is_some_and(|(is_renewal, old)| is_renewal(new, old)) {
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
    let kind = write.kind;
    let effect = write.effect;
    let owner = write.object["metadata"]["uid"].clone();
    let Some(written) = store.write(write).await? else { return Ok(None) };
    if effect == Effect::Delete
        && let Some(dependent) = &kind.dependent
        && let Some(lease) =
            store.get(dependent.kind, &Key::new(dependent.namespace, &written.key.name))
        && items(&lease.parse::<Value>()["metadata"]["ownerReferences"])
            .any(|reference| reference["uid"] == owner)
    {
        remove(store, dependent.kind, &lease).await;
    }
    Ok(Some(written.json.clone()))
}

/// Deletes an object of the registry's own accord, unless it has just changed.
pub async fn remove(store: &Store, kind: &'static Kind, stored: &Stored) {
    let write = Write::over(kind, stored, stored.parse(), Effect::Delete);
    // The store has reported any failure.
    let _ = store.write(write).await;
}
