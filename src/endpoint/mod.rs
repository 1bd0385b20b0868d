//! The kubelet's HTTP API. Every request is authenticated and authorized before it is answered.

mod access;
mod cache;
mod health;
mod logs;
mod route;
mod sampler;
mod self_metrics;
mod stats;

use std::sync::Arc;

use hyper::{
    Method, Request, StatusCode,
    body::{Bytes, Incoming},
};
use tokio::sync::watch;

pub use self::route::Route;
use self::{access::Access, logs::Logs, sampler::Sampler, stats::Stats};
use crate::{
    cluster::Client,
    config::AgentConfig,
    host::{host_fs::HostFs, metrics::Collector},
    https::{
        Handler, Limits, Peer,
        reply::{self, JSON, Reply},
    },
    model::{names::NodeName, status::AgentStatus},
    pki::Roots,
    runtime::{exposition::CONTENT_TYPE as METRICS, watchdog::Watchdog},
};

/// The header in which the registry's proxy says which Node it means, since one Node can give
/// another's address and key as its own.
pub const INTENDED_NODE: &str = "hostlet-node";
pub const LIMITS: Limits = Limits { connections: 256, strangers: 128 };

const NO_PODS: &str = r#"{"kind":"PodList","apiVersion":"v1","metadata":{},"items":[]}"#;

/// What may change while the endpoint runs.
#[derive(Debug, Clone)]
pub struct View {
    /// Who vouches for client certificates.
    pub client_roots: Roots,
    pub config: Arc<AgentConfig>,
}

pub struct Endpoint {
    access: Arc<Access>,
    client: Client,
    port: u16,
    view: watch::Receiver<Arc<View>>,
    status: watch::Receiver<AgentStatus>,
    watchdog: Watchdog,
    stats: Sampler<Stats>,
    host_metrics: Sampler<Bytes>,
    logs: Logs,
}

impl Endpoint {
    pub fn new(
        node: NodeName,
        client: Client,
        port: u16,
        view: watch::Receiver<Arc<View>>,
        status: watch::Receiver<AgentStatus>,
        watchdog: Watchdog,
    ) -> Self {
        let mut stats = stats::StatsReader::new(node.clone());
        let mut collector = Collector::new(HostFs::host());
        Self {
            access: Access::new(node, client.clone()),
            #[expect(clippy::disallowed_methods, reason = "runs in the sampler's pool")]
            stats: Sampler::new(move || stats.read()),
            #[expect(clippy::disallowed_methods, reason = "runs in the sampler's pool")]
            host_metrics: Sampler::new(move || Some(collector.collect().into())),
            logs: Logs::new(),
            client,
            port,
            view,
            status,
            watchdog,
        }
    }

    /// `None` if the host cannot be read.
    async fn answer(&self, route: Route, query: &str, view: &View) -> Option<Reply> {
        let ok = |content_type, body: Bytes| reply::whole(StatusCode::OK, content_type, body);
        Some(match route {
            Route::Health => health::reply(&self.status.borrow(), &self.watchdog, query),
            Route::Pods => ok(JSON, NO_PODS.into()),
            Route::Config => {
                ok(JSON, self_metrics::configz(&view.config, self.port).to_string().into())
            }
            Route::Summary => {
                let mut parameters = form_urlencoded::parse(query.as_bytes());
                let brief = parameters.any(|(key, value)| {
                    key == "only_cpu_and_memory" && logs::flag(&value) == Some(true)
                });
                let stats = self.stats.get().await?;
                ok(JSON, if brief { stats.brief_summary } else { stats.summary })
            }
            Route::ResourceMetrics => ok(METRICS, self.stats.get().await?.resource),
            Route::CadvisorMetrics => ok(METRICS, self.stats.get().await?.cadvisor),
            Route::NoMetrics => ok(METRICS, Bytes::new()),
            Route::Metrics => {
                let host = self.host_metrics.get().await?;
                let own = self_metrics::metrics(&self.status.borrow(), &self.client.credential());
                reply::streaming(StatusCode::OK, METRICS, |out| async move {
                    out.send(own.into()).await?;
                    out.send(host).await
                })
            }
            Route::Logs => Box::pin(self.logs.reply(query, &view.config.log_units)).await,
            Route::LogFile => reply::text(
                StatusCode::NOT_FOUND,
                "hostlet serves no files: use /logs/?query=UNIT\n",
            ),
            Route::Container => {
                reply::text(StatusCode::NOT_FOUND, "this Node runs no pods: it is a hostlet\n")
            }
        })
    }
}

impl Handler for Endpoint {
    async fn handle(&self, request: Request<Incoming>, peer: &Peer) -> Reply {
        let (request, _) = request.into_parts();
        let view = self.view.borrow().clone();
        let caller =
            match self.access.authenticate(&request.headers, peer, &view.client_roots).await {
                Ok(caller) => caller,
                Err(denial) => return denial.reply(),
            };
        let Some(route) = Route::of(request.uri.path()) else {
            return reply::text(StatusCode::NOT_FOUND, "404 page not found\n");
        };
        if let Err(denial) = self.access.authorize(&caller, &request.method, route).await {
            return denial.reply();
        }
        peer.mark_authorized();
        if request.headers.get(INTENDED_NODE).is_some_and(|name| name != self.access.node.as_str())
        {
            return reply::text(
                StatusCode::MISDIRECTED_REQUEST,
                "another Node is at that address\n",
            );
        }
        if route != Route::Container && !matches!(request.method, Method::GET | Method::HEAD) {
            return reply::text(StatusCode::METHOD_NOT_ALLOWED, "only GET is allowed\n");
        }
        let answer = self.answer(route, request.uri.query().unwrap_or_default(), &view).await;
        match answer {
            Some(reply) if route == Route::Logs => self.access.guard(reply, caller, route),
            Some(reply) => reply,
            None => reply::text(StatusCode::SERVICE_UNAVAILABLE, "hostlet cannot read the host\n"),
        }
    }
}
