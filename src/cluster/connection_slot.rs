//! A credential, and the connections that are opened with it as they are needed.

use std::sync::{Arc, Mutex};

use hyper::{
    Method, Request, Response,
    body::{Bytes, Incoming},
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT},
};
use tokio::time::Instant;

use super::{connection::Connection, credential::Credential, error::ApiError};
use crate::{model::VERSION, runtime::task::lock};

const JSON: &str = "application/json";
/// How often a request is sent again after meeting a connection that was closing.
const RESENDS: usize = 3;

/// Enough for the two watches, the Lease and one other request.
const MAX_KEPT: usize = 4;

pub struct ConnectionSlot {
    pub credential: Arc<Credential>,
    /// With when it was asked for. A new connection forgets it, since an upgrade may lie between.
    pub server_version: Mutex<Option<(Arc<str>, Instant)>>,
    /// One with HTTP/2. With HTTP/1.1, one for each request in flight and a few that are idle.
    connections: tokio::sync::Mutex<Vec<Arc<Connection>>>,
}

impl ConnectionSlot {
    pub fn new(credential: Arc<Credential>) -> Arc<Self> {
        Arc::new(Self {
            credential,
            server_version: Mutex::default(),
            connections: Default::default(),
        })
    }

    /// The caller must hold the connection for as long as it reads the body.
    pub async fn send(
        &self,
        method: &Method,
        path: &str,
        body: &Bytes,
    ) -> Result<(Response<Incoming>, Arc<Connection>), ApiError> {
        // An API server sends GOAWAY now and then, to spread its clients over its replicas.
        for _ in 0..=RESENDS {
            let connection = self.connect().await?;
            match connection.send(self.request(method, path, body)?).await {
                Err(ApiError::NotProcessed) => {
                    self.connections.lock().await.retain(|open| !Arc::ptr_eq(open, &connection));
                }
                response => return Ok((response?, connection)),
            }
        }
        Err(ApiError::unavailable(ApiError::NotProcessed))
    }

    fn request(
        &self,
        method: &Method,
        path: &str,
        body: &Bytes,
    ) -> Result<Request<Bytes>, ApiError> {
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
        request.body(body.clone()).map_err(ApiError::unavailable)
    }

    async fn connect(&self) -> Result<Arc<Connection>, ApiError> {
        let mut open = self.connections.lock().await;
        if open.extract_if(.., |connection| connection.is_closed()).count() > 0 {
            lock(&self.server_version).take();
        }
        let is_free = |connection: &&Arc<Connection>| {
            connection.is_multiplexed()
                || Arc::strong_count(connection) == 1 && connection.is_idle()
        };
        if let Some(free) = open.iter().find(is_free) {
            return Ok(free.clone());
        }
        let Credential { server, tls, .. } = &*self.credential;
        let connection = Arc::new(Connection::open(server, tls.clone()).await?);
        if open.len() < MAX_KEPT {
            open.push(connection.clone());
        }
        Ok(connection)
    }
}
