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
        let issued = certificate.not_before.as_second() + BACKDATE.as_secs();
        certificate.is_valid_at(Timestamp::now())
            && lock(&self.revoked).get(&certificate.common_name).is_none_or(|&until| issued > until)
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
