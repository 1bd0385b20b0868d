//! The kubelet's HTTP API. Every request is authenticated and authorized before it is answered.

mod access;
mod cache;
mod health;
mod route;

use std::sync::Arc;

use hyper::{Method, Request, StatusCode, body::Incoming};
use tokio::sync::watch;

use self::{access::Access, route::Route};
use crate::{
    cluster::Client,
    https::{
        Handler, Limits, Peer,
        reply::{self, JSON, Reply},
    },
    model::names::NodeName,
    pki::Roots,
    service::vitals::Monitor,
};

pub const LIMITS: Limits = Limits { connections: 256, strangers: 128 };

const NO_PODS: &str = r#"{"kind":"PodList","apiVersion":"v1","metadata":{},"items":[]}"#;

/// What may change while the endpoint runs.
#[derive(Debug, Clone)]
pub struct View {
    /// Who vouches for client certificates.
    pub client_roots: Roots,
}

pub struct Endpoint {
    access: Access,
    view: watch::Receiver<Arc<View>>,
    monitor: Monitor,
}

impl Endpoint {
    pub fn new(
        node: NodeName,
        client: Client,
        view: watch::Receiver<Arc<View>>,
        monitor: Monitor,
    ) -> Self {
        Self { access: Access::new(node, client), view, monitor }
    }

    async fn answer(&self, route: Route, query: &str) -> Reply {
        match route {
            Route::Health => health::reply(&self.monitor, query),
            Route::Pods => reply::whole(StatusCode::OK, JSON, NO_PODS),
        }
    }
}

impl Handler for Endpoint {
    async fn handle(&self, request: Request<Incoming>, peer: &Peer) -> Reply {
        let (request, _) = request.into_parts();
        let view = self.view.borrow().clone();
        let user = match self.access.authenticate(&request.headers, peer, &view.client_roots).await
        {
            Ok(user) => user,
            Err(denial) => return denial.reply(),
        };
        let Some(route) = Route::of(request.uri.path()) else {
            return reply::text(StatusCode::NOT_FOUND, "404 page not found\n");
        };
        if let Err(denial) = self.access.authorize(user, &request.method, route, peer).await {
            return denial.reply();
        }
        peer.welcome();
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return reply::text(StatusCode::METHOD_NOT_ALLOWED, "only GET is allowed\n");
        }
        self.answer(route, request.uri.query().unwrap_or_default()).await
    }
}
