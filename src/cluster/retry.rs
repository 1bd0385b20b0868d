//! How long to wait after a failed request.

use std::time::Duration;

use super::{ApiError, Client};
use crate::runtime::timing::{Backoff, jittered};

/// Short enough that a Node is Ready again within seconds of its API server.
const LONGEST_WHILE_AWAY: Duration = Duration::from_secs(4);
const LONGEST_FOR_AN_OPERATOR: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub struct Retry(Backoff);

impl Default for Retry {
    fn default() -> Self {
        Self(Backoff::starting_at(Duration::from_millis(250)))
    }
}

impl Retry {
    /// A starting API server also answers 401 and 403 for a moment, so those begin as quickly as
    /// the rest and only end more slowly.
    pub fn delay(&mut self, failure: &ApiError) -> Duration {
        match failure {
            ApiError::Unavailable { after, .. } => {
                self.0.next(LONGEST_WHILE_AWAY).max(jittered(*after, 1.0..1.5))
            }
            ApiError::AlreadyExists
            | ApiError::Conflict
            | ApiError::NotFound
            | ApiError::Expired
            | ApiError::NotProcessed => self.0.next(LONGEST_WHILE_AWAY),
            _ => self.0.next(LONGEST_FOR_AN_OPERATOR),
        }
    }

    /// Waits out the delay, unless a new credential makes it pointless.
    pub async fn wait(&mut self, client: &Client, failure: &ApiError) {
        let delay = self.delay(failure);
        let used = client.credential();
        let _ = tokio::time::timeout(delay, client.credential_replaced(&used)).await;
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}
