//! Keeps the endpoint open where the configuration says, with a certificate that fits the Node.

use std::{net::IpAddr, path::PathBuf, sync::Arc};

use jiff::Timestamp;
use rustls::ServerConfig;
use tokio::sync::watch;
use tracing::info;

use super::certificate::ServingCertificates;
use crate::{
    cluster::CredentialFiles,
    config::{AgentConfig, EndpointConfig, Listen},
    endpoint::{self, Endpoint, View},
    https,
    model::{
        problem::{Problem, Reason},
        status::AgentStatus,
    },
    node::Context,
    pki::{Certificate, Roots, tls},
    plan::inputs::Advertised,
    runtime::{
        pool::{Pool, READ_DEADLINE},
        sink::Sink,
        state::StateDir,
        task::{Task, closed},
    },
};

#[derive(Debug, Clone, PartialEq)]
pub struct ServeRequest {
    pub id: u64,
    /// `None` closes the endpoint.
    pub config: Option<Arc<AgentConfig>>,
    pub addresses: Vec<IpAddr>,
}

/// What is really bound and served.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Served {
    pub id: u64,
    pub advertised: Advertised,
    pub certificate_expiry: Option<Timestamp>,
}

pub struct Serving {
    context: Context,
    status: watch::Receiver<AgentStatus>,
    certificates: ServingCertificates,
    pool: Pool,
    listening: Option<Listening>,
}

struct Listening {
    listen: Listen,
    port: u16,
    certificate: Certificate,
    tls: watch::Sender<Arc<ServerConfig>>,
    view: watch::Sender<Arc<View>>,
    task: Task,
}

impl Serving {
    pub fn new(context: Context, state: StateDir, status: watch::Receiver<AgentStatus>) -> Self {
        let certificates = ServingCertificates::new(&context, state);
        Self { context, status, certificates, pool: Pool::new(2), listening: None }
    }

    /// Sends an update after each request. It frees the port and ends when `requests` is closed.
    pub async fn run(mut self, requests: watch::Receiver<ServeRequest>, updates: Sink<Served>) {
        tokio::select! {
            () = self.follow_requests(requests.clone(), updates) => {}
            () = closed(requests) => {}
        }
        self.close().await;
    }

    async fn follow_requests(
        &mut self,
        mut requests: watch::Receiver<ServeRequest>,
        updates: Sink<Served>,
    ) {
        let problem = self.context.health.problem_slot();
        loop {
            let request = requests.borrow_and_update().clone();
            let result = Box::pin(self.follow(&request)).await;
            problem.set(result.err().map(|problem| problem.with_reason(Reason::NoEndpoint)));
            updates.send(self.served(request.id));
            tokio::select! {
                changed = requests.changed() => if changed.is_err() { break },
                () = self.certificates.signed() => {}
            }
        }
    }

    fn served(&self, id: u64) -> Served {
        let Some(Listening { port, certificate, .. }) = &self.listening else {
            return Served { id, ..Served::default() };
        };
        let advertised = Advertised { port: *port, key: Some(certificate.key_hash()) };
        Served { id, advertised, certificate_expiry: Some(certificate.not_after) }
    }

    async fn follow(&mut self, request: &ServeRequest) -> Result<(), Problem> {
        if let Some(config) = &request.config
            && let Some(endpoint) = &config.endpoint
        {
            return self.open(config, endpoint, &request.addresses).await;
        }
        self.certificates.release();
        self.close().await;
        Ok(())
    }

    /// Returns once the port is free.
    async fn close(&mut self) {
        if let Some(listening) = self.listening.take() {
            listening.task.cancel().await;
        }
    }

    async fn open(
        &mut self,
        config: &Arc<AgentConfig>,
        endpoint: &EndpointConfig,
        addresses: &[IpAddr],
    ) -> Result<(), Problem> {
        let client_roots = self.client_roots(endpoint.client_ca.clone()).await?;
        let view = Arc::new(View { client_roots, config: config.clone() });
        let addresses = addresses.iter().map(ToString::to_string);
        let names: Vec<String> =
            [self.context.name.to_string()].into_iter().chain(addresses).collect();
        let identity = self.certificates.best(&endpoint.certificate, &names).await?;
        let tls = tls::server(&identity, &[tls::HTTP1])?;
        let certificate = identity.certificate;
        let listen = endpoint.listen;

        if let Some(listening) =
            self.listening.as_mut().filter(|listening| listening.listen == listen)
        {
            listening.tls.send_replace(tls);
            listening.view.send_replace(view);
            listening.certificate = certificate;
            return Ok(());
        }
        self.close().await;
        let bound =
            https::bind(listen).and_then(|listener| Ok((listener.local_addr()?.port(), listener)));
        let (port, listener) = bound.map_err(|error| {
            let remedy = "Set endpoint.listen to a free port, or endpoint.enabled to false.";
            Problem::new(Reason::NoEndpoint, format!("Cannot listen on {listen}: {error}"), remedy)
        })?;
        let tls = watch::Sender::new(tls);
        let view = watch::Sender::new(view);
        let Context { name, client, health, .. } = self.context.clone();
        // Reviews change nothing in the cluster, and the endpoint limits them itself.
        let client = client.without_write_limit();
        let handler = Endpoint::new(
            name,
            client,
            port,
            view.subscribe(),
            self.status.clone(),
            health.watchdog,
        );
        let task = Task::spawn(https::serve(
            listener,
            tls.subscribe(),
            endpoint::LIMITS,
            Arc::new(handler),
        ));
        info!("Serving HTTPS on {}.", Listen { port, ..listen });
        self.listening = Some(Listening { listen, port, certificate, tls, view, task });
        Ok(())
    }

    /// A node may not read the cluster's client CA, so the default is the CA of the API server.
    async fn client_roots(&self, file: Option<PathBuf>) -> Result<Roots, Problem> {
        let Some(file) = file else { return Ok(self.context.client.credential().roots.clone()) };
        #[expect(clippy::disallowed_methods, reason = "runs in the endpoint's pool")]
        let read =
            self.pool.run(READ_DEADLINE, move || CredentialFiles::default().roots(&file)).await;
        read.map_err(|_| {
            Problem::new(
                Reason::NoEndpoint,
                "Reading endpoint.client_ca hangs",
                "Check its file system.",
            )
        })?
    }
}
