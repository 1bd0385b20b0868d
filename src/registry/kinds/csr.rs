//! CertificateSigningRequests.

use std::time::Duration;

use serde_json::{Value, json};

use super::common::{CONDITIONS, METADATA, TYPE};
use crate::{
    model::signing::SigningRequest,
    registry::{
        field::{FieldError, copy, items, require, text},
        kind::{Admission, Expiry, Kind, Selectable, Subresource},
        schema::Schema::{self, Base64, List, Number, Object, Text},
        signer,
        table::{AGE, Column, NAME, cell},
    },
};

/// How long a request waits for an administrator's decision.
const PENDING_LIFETIME: Duration = Duration::from_hours(24);

pub static SIGNING_REQUESTS: Kind = Kind {
    name: "CertificateSigningRequest",
    plural: "certificatesigningrequests",
    short_names: &["csr"],
    group: "certificates.k8s.io",
    subresources: &[Subresource::Approval],
    selectable: &[Selectable::text("spec.signerName")],
    schema: Object(&[TYPE, METADATA, (&["spec"], SPEC), (&["status"], STATUS)]),
    columns: &[
        NAME,
        AGE,
        Column::new("SignerName", |request| cell(request, "/spec/signerName")),
        Column::new("Requestor", |request| cell(request, "/spec/username")),
        Column::new("Condition", condition),
    ],
    expiry: Some(Expiry { after: Duration::from_hours(1), is_kept: is_awaited }),
    owner: Some(Selectable::text("spec.username")),
    is_private: true,
    supersedes,
    admit,
    restrict,
    validate,
    sign: Some(signer::decide),
    ..Kind::DEFAULT
};

const SPEC: Schema = Object(&[
    (&["request"], Base64),
    (&["signerName", "username"], Text),
    (&["usages", "groups"], List(32, &Text)),
    (&["expirationSeconds"], Number),
]);

const USAGES: [&str; 23] = [
    "signing",
    "digital signature",
    "content commitment",
    "key encipherment",
    "key agreement",
    "data encipherment",
    "cert sign",
    "crl sign",
    "encipher only",
    "decipher only",
    "any",
    "server auth",
    "client auth",
    "code signing",
    "email protection",
    "s/mime",
    "ipsec end system",
    "ipsec tunnel",
    "ipsec user",
    "timestamping",
    "ocsp signing",
    "microsoft sgc",
    "netscape sgc",
];

const STATUS: Schema = Object(&[(&["certificate"], Base64), CONDITIONS]);

fn condition(request: &Value) -> String {
    let status = &request["status"];
    let mut words: Vec<_> = items(&status["conditions"]).map(|each| text(&each["type"])).collect();
    if status.get("certificate").is_some() {
        words.push("Issued");
    }
    if words.is_empty() { "Pending".into() } else { words.join(",") }
}

fn is_awaited(json: &[u8], age: Duration) -> bool {
    age < PENDING_LIFETIME
        && serde_json::from_slice::<SigningRequest>(json).is_ok_and(|request| request.is_pending())
}

/// A join that is interrupted, and resumed with another token, asks under the same name for the
/// same key. That token cannot read the first request.
fn supersedes(new: &Value, old: &[u8]) -> bool {
    let old: Value = serde_json::from_slice(old).unwrap_or_default();
    let key = |object: &Value| signer::parse(text(&object["spec"]["request"])).map(|csr| csr.key);
    new["spec"]["username"] != old["spec"]["username"] && key(new) == key(&old)
}

/// The spec never changes, and only an approval changes the status.
fn admit(new: &mut Value, admission: &Admission) {
    match admission.old {
        None if new["spec"].is_object() => {
            new["spec"]["username"] = json!(admission.user.username);
            new["spec"]["groups"] = json!(admission.user.groups);
            new["status"] = json!({});
        }
        None => {}
        Some(old) if admission.subresource == Some(Subresource::Approval) => {
            let decided = new["status"].take();
            copy("spec", old, new);
            new["status"] = old.get("status").cloned().unwrap_or(json!({}));
            copy("conditions", &decided, &mut new["status"]);
        }
        Some(old) => copy("spec", old, new),
    }
}

fn restrict(_: &str, new: &Value, admission: &Admission) -> Result<(), String> {
    let request = signer::parse(text(&new["spec"]["request"]));
    if request.is_some_and(|request| request.user == admission.user.username) {
        Ok(())
    } else {
        Err("request any certificate but its own".into())
    }
}

fn validate(new: &Value, old: Option<&Value>) -> Result<(), FieldError> {
    let spec = &new["spec"];
    let is_signed = signer::parse(text(&spec["request"])).is_some();
    require(is_signed, "spec.request", "must be a signed PEM certificate request")?;
    let has_path = text(&spec["signerName"]).contains('/');
    require(has_path, "spec.signerName", "must be a domain and a path")?;
    require(!spec["usages"].is_null(), "spec.usages", "is required")?;
    let are_known = items(&spec["usages"]).all(|usage| USAGES.contains(&text(usage)));
    require(are_known, "spec.usages", "has an unknown usage")?;
    let lasts = spec["expirationSeconds"].as_i64().is_none_or(|seconds| seconds >= 600);
    require(lasts, "spec.expirationSeconds", "may not be under 600")?;
    let has = |object: &Value, kind| {
        items(&object["status"]["conditions"]).any(|condition| condition["type"] == kind)
    };
    let has_both = has(new, "Approved") && has(new, "Denied");
    require(!has_both, "status.conditions", "cannot be both Approved and Denied")?;
    let kept = ["Approved", "Denied", "Failed"]
        .into_iter()
        .all(|kind| has(new, kind) || !old.is_some_and(|old| has(old, kind)));
    require(kept, "status.conditions", "a decision cannot be taken back")
}
