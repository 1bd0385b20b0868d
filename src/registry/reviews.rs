//! The kinds that are questions, and are not stored: who is this, and what may they do?

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    authenticator::Authenticator,
    field::text,
    policy::{self, Attributes},
    status::{Result, Status},
};
use crate::model::user::{NOT_BEFORE, User};

pub const MAX_BODY_BYTES: usize = 32 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Review {
    Token,
    SelfSubject,
    SubjectAccess,
    SelfSubjectAccess,
}

impl Review {
    pub const ALL: [Self; 4] =
        [Self::Token, Self::SelfSubject, Self::SubjectAccess, Self::SelfSubjectAccess];

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Token | Self::SelfSubject => "authentication.k8s.io/v1",
            Self::SubjectAccess | Self::SelfSubjectAccess => "authorization.k8s.io/v1",
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Token => "TokenReview",
            Self::SelfSubject => "SelfSubjectReview",
            Self::SubjectAccess => "SubjectAccessReview",
            Self::SelfSubjectAccess => "SelfSubjectAccessReview",
        }
    }

    pub fn plural(self) -> String {
        format!("{}s", self.kind().to_lowercase())
    }

    /// The review with its `status` filled in.
    pub fn answer(
        self,
        authenticator: &Authenticator,
        caller: &User,
        spec: &Value,
    ) -> Result<Value> {
        let status = match self {
            Self::Token => match authenticator.by_token(text(&spec["token"])) {
                Some(credential) => json!({"authenticated": true, "user": credential.user()}),
                None => json!({}),
            },
            Self::SelfSubject => json!({"userInfo": caller}),
            Self::SelfSubjectAccess => verdict(caller, spec)?,
            Self::SubjectAccess => verdict_on_another(authenticator, spec)?,
        };
        Ok(json!({
            "apiVersion": self.api_version(),
            "kind": self.kind(),
            "metadata": {},
            "spec": {},
            "status": status,
        }))
    }
}

fn malformed(error: serde_json::Error) -> Status {
    Status::bad_request(format!("the review is malformed: {error}"))
}

fn verdict(user: &User, spec: &Value) -> Result<Value> {
    let asked =
        Option::<Attributes>::deserialize(&spec["resourceAttributes"]).map_err(malformed)?;
    Ok(json!({"allowed": policy::allows(user, &asked.unwrap_or_default())}))
}

fn verdict_on_another(authenticator: &Authenticator, spec: &Value) -> Result<Value> {
    let username = text(&spec["user"]);
    let not_before = text(&spec["extra"][NOT_BEFORE][0]).parse().ok();
    if authenticator.is_revoked(username, not_before) {
        return Ok(json!({"allowed": false, "denied": true, "reason": "revoked"}));
    }
    let groups = Option::deserialize(&spec["groups"]).map_err(malformed)?.unwrap_or_default();
    verdict(&User { username: username.into(), groups, ..User::default() }, spec)
}
