//! Requests to the API server.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    Method, Response,
    body::{Bytes, Incoming},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    connection::Connection,
    connection_slot::ConnectionSlot,
    credential::Credential,
    error::{ApiError, classify},
};
use crate::{
    model::problem::Problem,
    runtime::{task::lock, timing::RateLimit},
};

const DEADLINE: Duration = Duration::from_secs(10);
pub(super) const MAX_BODY_BYTES: usize = 32 << 20;
/// A load balancer can keep our connection open across an upgrade of the servers behind it.
const VERSION_LASTS: Duration = Duration::from_secs(240);

/// Slows a fight with another writer to a pace that does the server no harm.
pub fn write_limit() -> RateLimit {
    RateLimit::new(200, Duration::from_secs(1))
}

/// Clones share one connection, one credential and any limit on writes.
#[derive(Clone)]
pub struct Client {
    slot: watch::Sender<Arc<ConnectionSlot>>,
    deadline: Duration,
    write_limit: Option<Arc<Mutex<RateLimit>>>,
    /// Its writes count towards the limit, but never wait for it.
    urgent: bool,
}

/// The body of a response that is still arriving.
pub struct Stream {
    body: Incoming,
    slot: watch::Receiver<Arc<ConnectionSlot>>,
    _connection: Arc<Connection>,
}

async fn read_body(
    response: Response<Incoming>,
    limit: usize,
) -> Result<Response<Bytes>, ApiError> {
    let (head, body) = response.into_parts();
    let body = match Limited::new(body, limit).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(ApiError::TooLarge),
        Err(error) => return Err(ApiError::unavailable(error)),
    };
    classify(head.status, &head.headers, &body)?;
    Ok(Response::from_parts(head, body))
}

pub(super) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|error| {
        ApiError::unavailable(format!("its answer is not what was asked for ({error})"))
    })
}

impl Client {
    pub fn new(credential: impl Into<Arc<Credential>>) -> Self {
        let slot = watch::Sender::new(ConnectionSlot::new(credential.into()));
        Self { slot, deadline: DEADLINE, write_limit: None, urgent: false }
    }

    /// A clone whose requests have another deadline.
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// A clone that, with its own clones, is under a new [`write_limit`].
    pub fn with_write_limit(&self) -> Self {
        Self { write_limit: Some(Arc::new(Mutex::new(write_limit()))), ..self.clone() }
    }

    pub fn without_write_limit(&self) -> Self {
        Self { write_limit: None, ..self.clone() }
    }

    /// A clone for the heartbeat, which has a pace of its own and must not queue behind a fight.
    pub fn urgent(&self) -> Self {
        Self { urgent: true, ..self.clone() }
    }

    pub fn credential(&self) -> Arc<Credential> {
        self.slot.borrow().credential.clone()
    }

    /// Requests in flight finish as they are; watches start again.
    pub fn replace_credential(&self, credential: Arc<Credential>) {
        self.slot.send_replace(ConnectionSlot::new(credential));
    }

    /// Ends when the credential in use is no longer `used`.
    pub async fn credential_replaced(&self, used: &Arc<Credential>) {
        let mut slot = self.slot.subscribe();
        let _ = slot.wait_for(|slot| !Arc::ptr_eq(&slot.credential, used)).await;
    }

    pub fn explain(&self, node: &str, action: &str, error: &ApiError) -> Problem {
        self.credential().explain(node, action, error, Timestamp::now())
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.get_at_most(path, MAX_BODY_BYTES).await
    }

    pub(super) async fn get_at_most<T: DeserializeOwned>(
        &self,
        path: &str,
        bytes: usize,
    ) -> Result<T, ApiError> {
        decode(self.exchange(Method::GET, path, Bytes::new(), bytes).await?.body())
    }

    /// Like [`Self::get`], where it is no failure if the object does not exist.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        match self.get(path).await {
            Err(ApiError::NotFound) => Ok(None),
            other => other.map(Some),
        }
    }

    /// POST creates, PUT replaces, PATCH is a JSON merge patch, and DELETE takes DeleteOptions.
    pub async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        let body = serde_json::to_vec(body).map_err(ApiError::unavailable)?;
        self.wait_for_turn().await;
        decode(self.request(method, path, body).await?.body())
    }

    /// The server's `gitVersion`. It is asked for again on a new connection, and every few minutes.
    pub async fn version(&self) -> Result<Arc<str>, ApiError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            git_version: String,
        }

        let slot = self.slot.borrow().clone();
        let cached = lock(&slot.server_version).clone();
        if let Some((version, _)) = cached.filter(|(_, asked)| asked.elapsed() < VERSION_LASTS) {
            return Ok(version);
        }
        let version: Arc<str> = self.get::<Version>("/version").await?.git_version.into();
        *lock(&slot.server_version) = Some((version.clone(), Instant::now()));
        Ok(version)
    }

    /// One request as it is given, outside the limit on writes.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<Response<Bytes>, ApiError> {
        self.exchange(method, path, body.into(), MAX_BODY_BYTES).await
    }

    async fn wait_for_turn(&self) {
        let Some(limit) = &self.write_limit else { return };
        if self.urgent {
            return lock(limit).force();
        }
        while !lock(limit).allow() {
            let wait = lock(limit).wait();
            sleep(wait).await;
        }
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        limit: usize,
    ) -> Result<Response<Bytes>, ApiError> {
        tracing::debug!("{method} {path}");
        let slot = self.slot.borrow().clone();
        let exchange = async {
            let (response, _connection) = slot.send(&method, path, &body).await?;
            read_body(response, limit).await
        };
        self.within_deadline(&slot, exchange).await
    }

    /// Starts a watch. The deadline covers only the head of the response.
    pub(super) async fn stream(&self, path: &str) -> Result<Stream, ApiError> {
        tracing::debug!("GET {path}");
        let mut changes = self.slot.subscribe();
        let slot = changes.borrow_and_update().clone();
        let exchange = async {
            let (response, connection) = slot.send(&Method::GET, path, &Bytes::new()).await?;
            if !response.status().is_success() {
                let error = read_body(response, MAX_BODY_BYTES).await.err();
                return Err(error.unwrap_or(ApiError::NotFound));
            }
            Ok(Stream { body: response.into_body(), slot: changes, _connection: connection })
        };
        self.within_deadline(&slot, exchange).await
    }

    /// A connection that lets a deadline pass may be half open, so nobody uses it again.
    async fn within_deadline<T>(
        &self,
        used: &Arc<ConnectionSlot>,
        exchange: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        if let Ok(result) = tokio::time::timeout(self.deadline, Box::pin(exchange)).await {
            return result;
        }
        if Arc::ptr_eq(&self.slot.borrow(), used) {
            self.slot.send_replace(ConnectionSlot::new(used.credential.clone()));
        }
        Err(ApiError::unavailable(format!("no answer in {} s", self.deadline.as_secs())))
    }
}

impl Stream {
    /// `None` at the end of the body.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        tokio::select! {
            frame = self.body.frame() => {
                Ok(frame.transpose()?.map(|frame| frame.into_data().unwrap_or_default()))
            }
            _ = self.slot.changed() => Err(ApiError::unavailable("the connection was replaced")),
        }
    }
}
