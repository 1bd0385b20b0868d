//! Approves and signs certificate requests, in the same write that stores or approves them.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    model::{
        meta::whole_seconds,
        names::NodeName,
        problem::Problem,
        signing::{CLIENT_SIGNER, SERVING_SIGNER, SigningRequest},
        user::NODES_GROUP,
    },
    pki::{
        authority::{Authority, Grant, ParsedCsr},
        issue::YEAR,
    },
};

/// What a decision on a request depends on.
pub struct Signer<'a> {
    pub authority: &'a Authority,
    /// The names that the registry serves under.
    pub own_names: &'a [String],
    /// Whether the Node of a name is Ready.
    pub is_live: &'a dyn Fn(&str) -> bool,
    /// Records that a user gets a certificate, and gives the time to issue it at.
    pub issue_time: &'a dyn Fn(&str) -> Result<Timestamp, SignError>,
}

/// Why no decision could be made. The request is not stored.
pub enum SignError {
    /// The caller's credential has just been revoked.
    Revoked,
    Database(Problem),
}

pub fn parse(base64: &str) -> Option<ParsedCsr> {
    ParsedCsr::parse(&BASE64_STANDARD.decode(base64).ok()?)
}

#[derive(Debug, PartialEq)]
enum Decision {
    Sign,
    /// A host's addresses are only its claim, so a person approves a serving certificate.
    Wait,
    Refuse(&'static str),
}

fn evaluate(signer: &Signer, object: &SigningRequest, request: &ParsedCsr) -> Decision {
    let Signer { own_names, is_live, .. } = signer;
    let node = request.user.strip_prefix("system:node:").unwrap_or_default();
    if node.parse::<NodeName>().is_err() || request.group != NODES_GROUP {
        return Decision::Refuse("the registry signs only for O=system:nodes, CN=system:node:NAME");
    }
    let own = object.spec.username == request.user;
    match (object.spec.signer_name.as_str(), &request.names[..]) {
        (CLIENT_SIGNER, []) if !own && is_live(node) => Decision::Refuse(
            "that Node is live; set node.name, or if its host is gone or has left, \
             delete the Node first",
        ),
        (CLIENT_SIGNER, []) => Decision::Sign,
        (SERVING_SIGNER, [_, ..]) if !own => {
            Decision::Refuse("only a node itself may request its serving certificate")
        }
        (SERVING_SIGNER, names @ [_, ..])
            if names.iter().any(|name| own_names.contains(name) || name.contains('*')) =>
        {
            Decision::Refuse(
                "it has a name or address of the registry's own host, and could pass for the \
                 registry",
            )
        }
        (SERVING_SIGNER, [_, ..]) if object.condition("Approved").is_some() => Decision::Sign,
        (SERVING_SIGNER, [_, ..]) => Decision::Wait,
        _ => {
            Decision::Refuse("the registry signs only a kubelet's client and serving certificates")
        }
    }
}

pub fn decide(signer: &Signer, stored: &mut Value) -> Result<(), SignError> {
    let Some(object) =
        SigningRequest::deserialize(&*stored).ok().filter(SigningRequest::is_pending)
    else {
        return Ok(());
    };
    let Some(request) = parse(&object.spec.request) else { return Ok(()) };
    let now = Timestamp::now();
    let life = object
        .spec
        .expiration_seconds
        .map_or(YEAR, |seconds| SignedDuration::from_secs(seconds.into()).min(YEAR));
    let grant = Grant { user: &request.user, group: NODES_GROUP, names: &request.names, life };
    let signed = match evaluate(signer, &object, &request) {
        Decision::Wait => return Ok(()),
        Decision::Refuse(why) => Err(why.to_owned()),
        Decision::Sign => {
            let time = (signer.issue_time)(&request.user)?;
            signer.authority.sign(&request.key, grant, time).map_err(|error| error.to_string())
        }
    };
    let approved = object.condition("Approved").is_some();
    let decision = match signed {
        Ok(pem) => {
            stored["status"]["certificate"] = BASE64_STANDARD.encode(pem).into();
            if approved {
                None
            } else {
                Some(("Approved", "a node's client certificate".to_owned()))
            }
        }
        Err(why) => Some((if approved { "Failed" } else { "Denied" }, why)),
    };
    let condition = |(kind, message)| {
        json!({
            "type": kind,
            "status": "True",
            "reason": "RegistryPolicy",
            "message": message,
            "lastUpdateTime": whole_seconds(now),
        })
    };
    stored["status"]["conditions"] = object
        .status
        .conditions
        .iter()
        .map(|old| json!(old))
        .chain(decision.map(condition))
        .collect();
    Ok(())
}
