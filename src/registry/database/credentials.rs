//! Tokens, revocations, and the record of when each user was last given a certificate.
//!
//! A revocation voids a user's certificates up to a second of issue. The wall clock can step, so
//! the order is kept here: a revocation covers the user's latest certificate, and the next
//! certificate is dated after the revocation.

use std::collections::HashMap;

use jiff::Timestamp;
use rusqlite::{TransactionBehavior, params};

use super::Database;
use crate::model::{problem::Problem, token::Token};

/// The setting that holds the second of issue of `user`'s latest certificate.
fn latest_issue(user: &str) -> String {
    format!("user {user}")
}

impl Database {
    pub fn add_token(&mut self, token: &Token, expires: Timestamp) -> Result<(), Problem> {
        self.with(|connection| {
            connection.execute("DELETE FROM tokens WHERE expires <= unixepoch()", [])?;
            let values = params![token.expose(), expires.as_second()];
            connection.execute("INSERT INTO tokens VALUES (?, ?)", values).map(drop)
        })
    }

    /// Each token, with the second at which it expires.
    pub fn tokens(&mut self) -> Result<Vec<(Token, i64)>, Problem> {
        let rows: Vec<(Option<Token>, Option<i64>)> = self.with(|connection| {
            let mut query = connection.prepare_cached("SELECT token, expires FROM tokens")?;
            let rows = query.query_map([], |row| {
                let text = row.get::<_, String>(0).unwrap_or_default();
                Ok((text.parse().ok(), row.get(1).ok()))
            });
            rows?.collect()
        })?;
        let count = rows.len();
        let tokens: Vec<_> =
            rows.into_iter().filter_map(|(token, expires)| token.zip(expires)).collect();
        if tokens.len() < count {
            tracing::warn!("A token in {} is damaged, and counts as void.", self.path.display());
        }
        Ok(tokens)
    }

    /// Returns whether there was such a token.
    pub fn remove_token(&mut self, id: &str) -> Result<bool, Problem> {
        self.with_reserve(|connection| {
            let count =
                connection.execute("DELETE FROM tokens WHERE substr(token, 1, 6) = ?", [id]);
            Ok(count? > 0)
        })
    }

    /// Records that `user` gets a certificate, and returns the time to issue it at.
    pub fn record_issue(&mut self, user: &str) -> Result<Timestamp, Problem> {
        let second: i64 = self.with(|connection| {
            let issue = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let second = issue.query_row(
                "SELECT max(?2, coalesce((SELECT until + 1 FROM revocations WHERE user = ?1), 0))",
                params![user, Timestamp::now().as_second()],
                |row| row.get(0),
            )?;
            issue.execute(
                "INSERT INTO settings VALUES (?1, ?2) \
                 ON CONFLICT DO UPDATE SET value = max(value, ?2)",
                params![latest_issue(user), second],
            )?;
            issue.commit().map(|()| second)
        })?;
        Timestamp::from_second(second).map_err(|error| super::damaged(&self.path, error))
    }

    pub fn has_issued_to(&mut self, user: &str) -> Result<bool, Problem> {
        Ok(self.setting::<i64>(&latest_issue(user))?.is_some())
    }

    /// Voids every certificate issued to `user` so far.
    pub fn revoke(&mut self, user: &str) -> Result<(), Problem> {
        self.with_reserve(|connection| {
            let statement = "
                REPLACE INTO revocations VALUES (?1, max(
                    ?3,
                    coalesce((SELECT value FROM settings WHERE name = ?2), 0),
                    coalesce((SELECT until FROM revocations WHERE user = ?1), 0)))";
            let values = params![user, latest_issue(user), Timestamp::now().as_second() + 1];
            connection.execute(statement, values).map(drop)
        })
    }

    /// For each user, the last second whose certificates are void.
    pub fn revocations(&mut self) -> Result<HashMap<String, i64>, Problem> {
        self.with(|connection| {
            let mut query = connection.prepare_cached("SELECT user, until FROM revocations")?;
            query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
    }
}
