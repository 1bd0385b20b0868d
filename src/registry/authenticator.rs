//! Who a caller is: by a certificate of the registry's that has not been revoked, or by a token.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;

use super::{database::Database, policy};
use crate::{
    model::{token::Token, user::User},
    pki::{Certificate, discovery, issue::BACKDATE},
    runtime::{task::lock, timing::RateLimit},
};

pub struct Authenticator {
    /// For reading only, which in SQLite's WAL mode never waits for a writer.
    database: Mutex<Database>,
    revoked: Mutex<HashMap<String, i64>>,
    creations: Mutex<HashMap<String, RateLimit>>,
}

impl Authenticator {
    pub fn new(database: Database) -> Arc<Self> {
        let (revoked, creations) = Default::default();
        let authenticator = Self { database: Mutex::new(database), revoked, creations };
        authenticator.read_revocations();
        Arc::new(authenticator)
    }

    /// If they cannot be read, the last ones stand.
    pub fn read_revocations(&self) {
        if let Ok(revoked) = lock(&self.database).revocations() {
            *lock(&self.revoked) = revoked;
        }
    }

    pub fn accepts(&self, certificate: &Certificate) -> bool {
        certificate.is_valid_at(Timestamp::now())
            && !self.is_revoked(&certificate.common_name, Some(certificate.not_before))
    }

    /// Whether `user`'s certificate that starts at `not_before` is void. With no start to go by, it is
    /// void if the user has ever been revoked.
    pub fn is_revoked(&self, user: &str, not_before: Option<Timestamp>) -> bool {
        let issued = not_before.map(|start| start.as_second() + BACKDATE.as_secs());
        lock(&self.revoked)
            .get(user)
            .is_some_and(|&until| issued.is_none_or(|issued| issued <= until))
    }

    pub fn tokens(&self) -> Vec<Token> {
        lock(&self.database).tokens().unwrap_or_default()
    }

    pub fn by_token(&self, text: &str) -> Option<User> {
        let offered: Token = text.parse().ok()?;
        // Through their signatures, which are compared in constant time.
        let known = |token: &Token| {
            token.id() == offered.id()
                && discovery::is_signed(token, "", &discovery::sign(&offered, ""))
        };
        let user = || {
            User::authenticated(
                &format!("system:bootstrap:{}", offered.id()),
                &[policy::JOINERS.into()],
            )
        };
        self.tokens().iter().any(known).then(user)
    }

    /// Keeps one node from filling the registry with Events or certificate requests.
    pub fn may_create(&self, node: &str) -> bool {
        lock(&self.creations)
            .entry(node.into())
            .or_insert_with(|| RateLimit::new(100, Duration::from_secs(10)))
            .allow()
    }
}
