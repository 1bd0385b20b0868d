//! Requests to the API server.

use std::{sync::Arc, time::Duration};

use http_body_util::{BodyExt, Limited};
use hyper::{
    Method, Request, Response,
    body::{Bytes, Incoming},
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::{Mutex, watch};

use super::{ApiError, Connection, Credential, classify};
use crate::model::{VERSION, problem::Problem};

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 32 << 20;
const JSON: &str = "application/json";

/// Clones share one connection and one credential.
#[derive(Clone)]
pub struct Client {
    slot: watch::Sender<Arc<ConnectionSlot>>,
    deadline: Duration,
}

/// A credential and the connection made with it. To drop the connection, the link is replaced.
struct ConnectionSlot {
    credential: Arc<Credential>,
    connection: Mutex<Option<Arc<Connection>>>,
}

/// The body of a response that is still arriving.
pub struct Stream {
    body: Incoming,
    slot: watch::Receiver<Arc<ConnectionSlot>>,
    _connection: Arc<Connection>,
}

impl ConnectionSlot {
    fn new(credential: Arc<Credential>) -> Arc<Self> {
        Arc::new(Self { credential, connection: Mutex::default() })
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<(Response<Incoming>, Arc<Connection>), ApiError> {
        let content = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(ACCEPT, JSON)
            .header(CONTENT_TYPE, content)
            .header(USER_AGENT, format!("hostlet/{VERSION}"));
        if let Some(token) = &self.credential.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        let request = request.body(Bytes::from(body)).map_err(ApiError::unavailable)?;
        let connection = self.connect().await?;
        Ok((connection.send(request).await?, connection))
    }

    async fn connect(&self) -> Result<Arc<Connection>, ApiError> {
        let mut guard = self.connection.lock().await;
        if let Some(open) = guard.as_ref().filter(|connection| connection.is_shareable()) {
            return Ok(open.clone());
        }
        let Credential { server, tls, .. } = &*self.credential;
        let connection = Arc::new(Connection::open(server, tls.clone()).await?);
        *guard = connection.is_shareable().then(|| connection.clone());
        Ok(connection)
    }
}

/// Reads a whole response, and sorts it.
async fn finish(response: Response<Incoming>) -> Result<Response<Bytes>, ApiError> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES)
        .collect()
        .await
        .map_err(ApiError::unavailable)?
        .to_bytes();
    classify(head.status, &head.headers, &body).map(|()| Response::from_parts(head, body))
}

pub(super) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|error| {
        ApiError::unavailable(format!("its answer is not what was asked for ({error})"))
    })
}

impl Client {
    pub fn new(credential: Credential) -> Self {
        Self {
            slot: watch::Sender::new(ConnectionSlot::new(Arc::new(credential))),
            deadline: DEADLINE,
        }
    }

    /// A clone whose requests have another deadline.
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    pub fn credential(&self) -> Arc<Credential> {
        self.slot.borrow().credential.clone()
    }

    /// Requests in flight finish as they are; watches start again.
    pub fn replace_credential(&self, credential: Credential) {
        self.slot.send_replace(ConnectionSlot::new(Arc::new(credential)));
    }

    /// Whether `candidate` may displace the credential in use. Half a token or half a CA bundle
    /// reads as a whole one, so only the server can tell, by a read of `path`.
    pub async fn trial(
        &self,
        candidate: &Credential,
        node: &str,
        path: &str,
    ) -> Result<(), Problem> {
        let try_out = async |client: &Self| {
            client.with_deadline(DEADLINE / 2).find::<serde::de::IgnoredAny>(path).await
        };
        let client = Self::new(candidate.clone());
        let Err(failure) = try_out(&client).await else { return Ok(()) };
        if try_out(self)
            .await
            .is_err_and(|failure| !matches!(failure, ApiError::Unavailable { .. }))
        {
            return Ok(());
        }
        let problem = client.explain(node, &format!("read {path}"), &failure);
        Err(Problem {
            cause: format!("The new credential is not in use yet. {}", problem.cause),
            ..problem
        })
    }

    /// Ends when the credential in use is no longer `used`.
    pub async fn credential_replaced(&self, used: &Arc<Credential>) {
        let mut slot = self.slot.subscribe();
        let _ = slot.wait_for(|slot| !Arc::ptr_eq(&slot.credential, used)).await;
    }

    pub fn explain(&self, node: &str, action: &str, failure: &ApiError) -> Problem {
        self.credential().explain(node, action, failure, Timestamp::now())
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        decode(self.request(Method::GET, path, Vec::new()).await?.body())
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
        decode(self.request(method, path, body).await?.body())
    }

    /// The server's `gitVersion`.
    pub async fn version(&self) -> Result<String, ApiError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            git_version: String,
        }
        self.get::<Version>("/version").await.map(|version| version.git_version)
    }

    pub async fn request(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<Response<Bytes>, ApiError> {
        tracing::debug!("{method} {path}");
        let slot = self.slot.borrow().clone();
        let exchange = async {
            let (response, _connection) = slot.send(method, path, body).await?;
            finish(response).await
        };
        self.within_deadline(&slot, exchange).await
    }

    /// Starts a watch. The deadline covers only the head of the response.
    pub(super) async fn stream(&self, path: &str) -> Result<Stream, ApiError> {
        tracing::debug!("GET {path}");
        let mut changes = self.slot.subscribe();
        let slot = changes.borrow_and_update().clone();
        let exchange = async {
            let (response, connection) = slot.send(Method::GET, path, Vec::new()).await?;
            if !response.status().is_success() {
                return Err(finish(response).await.err().unwrap_or(ApiError::NotFound));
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
        tokio::time::timeout(self.deadline, Box::pin(exchange)).await.unwrap_or_else(|_| {
            self.slot.send_if_modified(|slot| {
                let current = Arc::ptr_eq(slot, used);
                if current {
                    *slot = ConnectionSlot::new(slot.credential.clone());
                }
                current
            });
            Err(ApiError::unavailable(format!("no answer in {} s", self.deadline.as_secs())))
        })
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
