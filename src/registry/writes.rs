//! Create, update, patch and delete. Each reads, decides, and starts again if another came first.
//!
//! An object is parsed only within one call of [`Job::decide`], and never across a wait. So there
//! is at most one set of parsed copies for each thread.

use std::sync::Arc;

use hyper::{StatusCode, body::Bytes};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    admission::{Edit, Form, is_plain_merge},
    authenticator::Credential,
    body,
    budget::Ticket,
    context::Registry,
    field::{items, text},
    kind::{Kind, Subresource},
    kinds,
    limits::Role,
    policy::Verb,
    protobuf,
    request::Request,
    scale,
    signer::{SignError, Signer},
    status::{Result, Status},
    store::{Effect, Store, Write},
    stored::{Key, Stored},
};
use crate::{
    model::{meta::whole_seconds, user::User},
    plan::adoption,
};

/// A write with more bytes than this to parse is decided in a pool.
const INLINE_BYTES: usize = 64 << 10;
/// An administrator's update may go this far past the limits on an object, so that no node can
/// fill its Node until a cordon or a set's label does not fit.
const HEADROOM_BYTES: usize = 64 << 10;
const HEADROOM_ITEMS: usize = 64;

/// A write, as it has arrived.
pub struct Job {
    pub registry: Registry,
    pub credential: Credential,
    pub user: User,
    pub request: Request,
    pub kind: &'static Kind,
    pub body: Vec<u8>,
}

enum Decision {
    /// A dry run, or a write that changes nothing.
    Answer(StatusCode, Bytes),
    Write(StatusCode, Write),
    /// The generated name is taken.
    Retry,
}

/// Returns the status code and the body of the answer.
pub async fn write(job: Job, ticket: &mut Ticket) -> Result<(StatusCode, Bytes)> {
    let job = Arc::new(job);
    let Job { registry, request, kind, .. } = &*job;
    let stored_bytes = || registry.store.get(kind, &request.key()).map_or(0, |old| old.json.len());
    ticket.reserve(stored_bytes())?;
    ticket.count_write(job.body.len().max(stored_bytes()))?;
    if request.asked.verb == Verb::Create && kind.expiry.is_some() && ticket.role() == Role::Node {
        ticket.count_creation()?;
    }
    loop {
        let shared = job.clone();
        let decide = move || shared.decide();
        let decision = if kind.sign.is_some() {
            ticket.work_in(&registry.signing, decide).await?
        } else if job.body.len() + stored_bytes() > INLINE_BYTES {
            ticket.work_in(&registry.parsing, decide).await?
        } else {
            ticket.work(decide).await?
        };
        let (code, json) = match decision {
            Decision::Retry => continue,
            Decision::Answer(code, json) => (code, json),
            Decision::Write(code, write) => match commit(&registry.store, write).await? {
                Some(json) => (code, json),
                None => continue,
            },
        };
        if request.subresource() == Some(Subresource::Scale) {
            return Ok((code, ticket.work(|| scale::of(&json)).await));
        }
        return Ok((code, json));
    }
}

impl Job {
    /// Blocks if the kind is signed.
    fn decide(&self) -> Result<Decision> {
        let is_dry_run = self.request.choice("dryRun", &["All"])?.is_some();
        let body = body::parse(&self.request, &self.body)?;
        let stored = self.registry.store.get(self.kind, &self.request.key());
        if self.request.asked.verb == Verb::Delete {
            let stored = stored.ok_or_else(|| self.not_found())?;
            return self.delete(&stored, &body, is_dry_run);
        }
        self.edit(stored, body, is_dry_run)
    }

    fn not_found(&self) -> Status {
        Status::not_found(self.kind, &self.request.asked.name)
    }

    fn read_edit(&self, body: Value, headroom: usize) -> Result<Edit<'_>> {
        let request = &self.request;
        let subresource = request.subresource();
        let (form, body) = match request.asked.verb {
            verb if subresource == Some(Subresource::Scale) => {
                (Form::Patch, scale::patch(verb, &body))
            }
            Verb::Create => (Form::Create, body),
            // Only some fields of a protobuf body are read, so the others must stay.
            Verb::Update if request.media_type() == protobuf::MEDIA_TYPE => (Form::Patch, body),
            Verb::Update => (Form::Replace, body),
            _ => (Form::Patch, body),
        };
        if request.media_type() == body::STRATEGIC_MERGE_PATCH && !is_plain_merge(&body) {
            return Err(Status::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "the registry merges no lists: use a merge patch, with --type=merge",
            ));
        }
        let validation = request.choice("fieldValidation", &["Ignore", "Warn", "Strict"])?;
        Ok(Edit {
            user: &self.user,
            kind: self.kind,
            key: request.key(),
            subresource,
            form,
            body,
            strict: validation == Some("Strict"),
            headroom,
        })
    }

    fn edit(
        &self,
        mut stored: Option<Arc<Stored>>,
        body: Value,
        is_dry_run: bool,
    ) -> Result<Decision> {
        let kind = self.kind;
        let role = Role::of(&self.user);
        let has_headroom = role == Role::Admin && stored.is_some();
        let edit = self.read_edit(body, if has_headroom { HEADROOM_ITEMS } else { 0 })?;
        let old = stored.as_deref().map(Stored::parse::<Value>);
        let (code, mut object) = match (&old, edit.form) {
            (Some(old), _) => (StatusCode::OK, edit.updated(old)?),
            (None, Form::Patch) => return Err(self.not_found()),
            (None, Form::Replace) if !kind.create_on_update => {
                return edit.proposal(None).and(Err(self.not_found()));
            }
            (None, _) => (StatusCode::CREATED, edit.created(Timestamp::now())?),
        };
        if old.is_none() {
            let key = Key::new(&edit.key.namespace, text(&object["metadata"]["name"]));
            stored = self.registry.store.get(kind, &key);
            if stored.as_ref().is_some_and(|taken| !(kind.supersedes)(&object, &taken.json)) {
                if edit.body["metadata"]["name"].is_null() {
                    return Ok(Decision::Retry);
                }
                return Err(Status::exists(kind, &key.name));
            }
        }
        if !is_dry_run {
            self.sign(&mut object)?;
        }
        if is_dry_run || old.as_ref() == Some(&object) {
            return Ok(Decision::Answer(code, object.to_string().into()));
        }
        let new = Stored::new(kind, &object, 0);
        let effect = effect(kind, role, &object, old.as_ref());
        let limit = kind.max_bytes + if has_headroom { HEADROOM_BYTES } else { 0 };
        let old_size = stored.as_deref().map_or(0, Stored::size);
        if new.size() > limit.max(old_size) && effect != Effect::Delete {
            let why = format!("a {} may have at most {} bytes", kind.name, kind.max_bytes);
            return Err(Status::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        let basis = stored.map(|stored| stored.version);
        Ok(Decision::Write(
            code,
            Write { kind, basis, object: new, effect, quota: role.limits().quota },
        ))
    }

    fn sign(&self, object: &mut Value) -> Result<()> {
        let Some(sign) = self.kind.sign else { return Ok(()) };
        let Registry { store, authenticator, certificates, .. } = &self.registry;
        let own = certificates.borrow().clone();
        let is_live = |name: &str| {
            let node = store.get(&kinds::NODES, &Key::new("", name));
            node.is_some_and(|node| adoption::is_live(&node.parse()))
        };
        let issue_time = |user: &str| {
            let time = authenticator.issue_time(user, &self.credential);
            time.map_err(SignError::Database)?.ok_or(SignError::Revoked)
        };
        let signer = Signer {
            authority: &own.authority,
            own_names: &own.names,
            is_live: &is_live,
            issue_time: &issue_time,
        };
        sign(&signer, object).map_err(|error| match error {
            SignError::Revoked => Status::unauthorized(),
            SignError::Database(problem) => {
                Status::new(StatusCode::INTERNAL_SERVER_ERROR, problem.cause)
            }
        })
    }

    fn delete(&self, stored: &Stored, options: &Value, is_dry_run: bool) -> Result<Decision> {
        let mut object: Value = stored.parse();
        let metadata = &mut object["metadata"];
        let is_unmet = |field: &str| {
            let expected = options["preconditions"][field].as_str();
            expected.is_some_and(|expected| metadata[field] != expected)
        };
        if is_unmet("uid") || is_unmet("resourceVersion") {
            return Err(Status::conflict(self.kind, &stored.key.name));
        }
        let is_dry_run = is_dry_run || items(&options["dryRun"]).next().is_some();
        if is_dry_run || metadata.get("deletionTimestamp").is_some() {
            return Ok(Decision::Answer(StatusCode::OK, stored.json.clone()));
        }
        let write = if metadata.get("finalizers").is_some() {
            metadata["deletionTimestamp"] = json!(whole_seconds(Timestamp::now()));
            Write::over(self.kind, stored, Stored::new(self.kind, &object, 0), Effect::Save)
        } else {
            Write::over(self.kind, stored, stored.clone(), Effect::Delete)
        };
        Ok(Decision::Write(StatusCode::OK, write))
    }
}

fn effect(kind: &Kind, role: Role, new: &Value, old: Option<&Value>) -> Effect {
    if new["metadata"]["deletionTimestamp"].is_string() && new["metadata"]["finalizers"].is_null() {
        Effect::Delete
    } else if kind.is_renewal.zip(old).is_some_and(|(is_renewal, old)| is_renewal(new, old)) {
        Effect::KeepInMemory
    } else if kind.is_renewal.is_some() && role == Role::Node {
        // A node's first heartbeat creates its Lease, and must get through on a full disk too.
        Effect::SaveIfPossible
    } else {
        Effect::Save
    }
}

/// Also deletes the dependent of a deleted object. `None` means that the basis is stale.
async fn commit(store: &Store, write: Write) -> Result<Option<Bytes>> {
    let kind = write.kind;
    let effect = write.effect;
    let Some(written) = store.write(write).await? else { return Ok(None) };
    if effect == Effect::Delete
        && let Some(dependent) = &kind.dependent
        && let Some(stored) =
            store.get(dependent.kind, &Key::new(dependent.namespace, &written.key.name))
        && is_owned_by(&stored, &written)
    {
        store.remove(dependent.kind, &stored).await;
    }
    Ok(Some(written.json.clone()))
}

fn is_owned_by(dependent: &Stored, owner: &Stored) -> bool {
    let metadata = |stored: &Stored| {
        serde_json::from_slice::<Value>(stored.metadata_json()).unwrap_or_default()
    };
    let owner = metadata(owner);
    items(&metadata(dependent)["ownerReferences"]).any(|reference| reference["uid"] == owner["uid"])
}
