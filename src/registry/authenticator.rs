//! Who a caller is: by a certificate of the registry's that has not been revoked, or by a token.
//!
//! Commands change tokens and revocations in the database, and this keeps a copy in memory.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{database::Database, policy};
use crate::{
    model::{
        problem::{Problem, Reason},
        token::Token,
        user::User,
    },
    pki::{Certificate, discovery, issue::BACKDATE},
    runtime::{
        pool::{Pool, READ_DEADLINE},
        task::lock,
    },
};

/// How the user name of a token begins. The token's id follows.
pub const TOKEN_USER_PREFIX: &str = "system:bootstrap:";

/// What a caller has proved that it holds.
#[derive(Debug, Clone, PartialEq)]
pub enum Credential {
    Certificate(Arc<Certificate>),
    Token { id: String },
}

impl Credential {
    pub fn user(&self) -> User {
        match self {
            Self::Certificate(certificate) => {
                User::authenticated(&certificate.common_name, &certificate.organizations)
            }
            Self::Token { id } => {
                User::authenticated(&format!("{TOKEN_USER_PREFIX}{id}"), &[policy::JOINERS.into()])
            }
        }
    }
}

#[derive(Default)]
struct Known {
    /// For each user, the last second whose certificates are void.
    revoked: HashMap<String, i64>,
    /// By id, each with the second at which it expires.
    tokens: HashMap<String, (Token, i64)>,
}

/// A connection that only reads, which in SQLite's WAL mode never waits for a writer.
struct Reader {
    database: Database,
    data_version: Option<i64>,
}

pub struct Authenticator {
    known: Mutex<Known>,
    reader: Mutex<Reader>,
    writer: Mutex<Database>,
    /// When the last refresh began. Callers queue on this lock.
    refreshed: tokio::sync::Mutex<Instant>,
    pool: Pool,
}

impl Authenticator {
    /// Takes two connections to the same database. Blocks.
    pub fn new(reader: Database, writer: Database) -> Result<Arc<Self>, Problem> {
        let authenticator = Self {
            known: Mutex::default(),
            reader: Mutex::new(Reader { database: reader, data_version: None }),
            writer: Mutex::new(writer),
            refreshed: tokio::sync::Mutex::new(Instant::now()),
            pool: Pool::new(1),
        };
        authenticator.read()?;
        Ok(Arc::new(authenticator))
    }

    /// If the database cannot be read, the last copy stands. Blocks.
    fn read(&self) -> Result<(), Problem> {
        let mut reader = lock(&self.reader);
        let data_version = Some(reader.database.data_version()?);
        if data_version != reader.data_version {
            let revoked = reader.database.revocations()?;
            let tokens = reader.database.tokens()?.into_iter();
            let tokens = tokens.map(|entry| (entry.0.id().to_owned(), entry)).collect();
            *lock(&self.known) = Known { revoked, tokens };
            reader.data_version = data_version;
        }
        Ok(())
    }

    /// Takes in what commands have changed. Callers that wait together share one read.
    pub async fn refresh(self: &Arc<Self>) -> Result<(), Problem> {
        let asked = Instant::now();
        let mut refreshed = self.refreshed.lock().await;
        if *refreshed > asked {
            return Ok(());
        }
        *refreshed = Instant::now();
        let authenticator = self.clone();
        self.pool.run(READ_DEADLINE, move || authenticator.read()).await.unwrap_or_else(|stalled| {
            let cause = format!("Cannot read the revocations: {stalled}");
            Err(Problem::new(Reason::Database, cause, "Check the registry's disk."))
        })
    }

    /// A certificate counts before its start too. The registry is its issuer, so a start in the
    /// future only shows that the clock has been set back since.
    pub fn accepts(&self, credential: &Credential) -> bool {
        match credential {
            Credential::Certificate(certificate) => {
                Timestamp::now() <= certificate.not_after
                    && !self.is_revoked(&certificate.common_name, Some(certificate.not_before))
            }
            Credential::Token { id } => self.token(id).is_some(),
        }
    }

    /// Whether `user`'s certificate that starts at `not_before` is void. With no start to go by, it
    /// is void if the user has ever been revoked.
    pub fn is_revoked(&self, user: &str, not_before: Option<Timestamp>) -> bool {
        let issued = not_before.map(|start| start.as_second() + BACKDATE.as_secs());
        let known = lock(&self.known);
        known.revoked.get(user).is_some_and(|&until| issued.is_none_or(|issued| issued <= until))
    }

    /// Unless it has expired.
    pub fn token(&self, id: &str) -> Option<Token> {
        let (token, expires) = lock(&self.known).tokens.get(id)?.clone();
        if Timestamp::now().as_second() < expires { Some(token) } else { None }
    }

    /// Those that have not expired.
    pub fn tokens(&self) -> Vec<Token> {
        let ids: Vec<String> = lock(&self.known).tokens.keys().cloned().collect();
        ids.iter().filter_map(|id| self.token(id)).collect()
    }

    pub fn by_token(&self, text: &str) -> Option<Credential> {
        let offered: Token = text.parse().ok()?;
        let known = self.token(offered.id())?;
        // Signatures are compared in constant time, and the tokens themselves would not be.
        if discovery::is_signed(&known, "", &discovery::sign(&offered, "")) {
            Some(Credential::Token { id: offered.id().into() })
        } else {
            None
        }
    }

    /// The time at which to issue a certificate to `user`, or `None` if `caller` has just been
    /// revoked. Any later revocation of `user` covers that certificate. Blocks.
    pub fn issue_time(
        &self,
        user: &str,
        caller: &Credential,
    ) -> Result<Option<Timestamp>, Problem> {
        let time = lock(&self.writer).record_issue(user)?;
        self.read()?;
        Ok(if self.accepts(caller) { Some(time) } else { None })
    }
}
