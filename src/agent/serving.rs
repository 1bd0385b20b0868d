//! Keeps the endpoint open where the configuration says, with a certificate that fits the Node.

use std::{path::PathBuf, sync::Arc};

use rustls::ServerConfig;
use tokio::sync::watch;
use tracing::info;

use super::{READ_LIMIT, certificate::Certificates, survey::Survey};
use crate::{
    cluster::CredentialFiles,
    config::{EndpointSettings, Listen, Settings},
    endpoint::{self, Endpoint, View},
    https,
    model::problem::{Problem, Reason},
    node::Context,
    pki::{Roots, tls},
    plan::desired::Advertised,
    runtime::{blocking::Worker, task::Task},
};

const TOPIC: &str = "endpoint";

pub struct Serving {
    open: Option<Open>,
    certificates: Certificates,
    client_roots: Option<Roots>,
    reader: Worker<Result<Roots, Problem>>,
}

struct Open {
    listen: Listen,
    advertised: Advertised,
    tls: watch::Sender<Arc<ServerConfig>>,
    view: watch::Sender<Arc<View>>,
    task: Task,
}

impl Serving {
    pub fn new(certificates: Certificates) -> Self {
        Self { open: None, certificates, client_roots: None, reader: Worker::default() }
    }

    /// Returns what is really bound and served.
    pub async fn refresh(
        &mut self,
        context: &Context,
        settings: &Arc<Settings>,
        survey: &Survey,
        resync: bool,
    ) -> Advertised {
        let board = &context.monitor.board;
        // The kubelet of this host needs the port more, even if it happens to be down just now.
        let kubelet = board.problems().iter().any(|problem| problem.reason == Reason::KubeletNode);
        match settings.endpoint.as_ref().filter(|_| !kubelet) {
            Some(_) if self.open.is_some() && !resync => {}
            Some(endpoint) => {
                let problem = self.open(context, settings, endpoint, survey).await.err();
                board.set(
                    TOPIC,
                    problem.map(|p| Problem::new(Reason::NoEndpoint, p.cause, p.remedy)),
                );
            }
            None => {
                self.close().await;
                self.certificates.release(context);
                board.clear(TOPIC);
            }
        }
        self.open.as_ref().map(|open| open.advertised).unwrap_or_default()
    }

    /// Returns once the port is free.
    pub async fn close(&mut self) {
        if let Some(open) = self.open.take() {
            open.task.cancel().await;
        }
    }

    async fn open(
        &mut self,
        context: &Context,
        settings: &Arc<Settings>,
        endpoint: &EndpointSettings,
        survey: &Survey,
    ) -> Result<(), Problem> {
        let client_roots = self.client_roots(context, endpoint.client_ca.clone()).await?;
        let view = Arc::new(View { client_roots, settings: settings.clone() });
        let addresses = survey.addresses().iter().map(ToString::to_string);
        let names: Vec<String> = [context.name.to_string()].into_iter().chain(addresses).collect();
        let identity = self.certificates.best(context, &endpoint.certificate, &names).await?;
        let tls = tls::server(&identity, &[tls::HTTP1])?;
        let key = Some(identity.certificate.key_hash());
        context
            .monitor
            .vitals
            .send_modify(|vitals| vitals.serving_expiry = Some(identity.certificate.not_after));

        if let Some(open) = self.open.as_mut().filter(|open| open.listen == endpoint.listen) {
            open.tls.send_replace(tls);
            open.view.send_replace(view);
            open.advertised.key = key;
            return Ok(());
        }
        self.close().await;
        let listen = endpoint.listen;
        let bound =
            https::bind(listen).and_then(|listener| Ok((listener.local_addr()?.port(), listener)));
        let (port, listener) = bound.map_err(|error| {
            let remedy = "Set endpoint.listen to a free port, or endpoint.enabled to false.";
            Problem::new(Reason::NoEndpoint, format!("Cannot listen on {listen}: {error}"), remedy)
        })?;
        let tls = watch::Sender::new(tls);
        let view = watch::Sender::new(view);
        let Context { name, client, monitor, .. } = context.clone();
        let endpoint = Arc::new(Endpoint::new(name, client, port, view.subscribe(), monitor));
        let task = Task::spawn(https::serve(listener, tls.subscribe(), endpoint::LIMITS, endpoint));
        info!("Serving HTTPS on {}.", Listen { port, ..listen });
        self.open = Some(Open { listen, advertised: Advertised { port, key }, tls, view, task });
        Ok(())
    }

    /// A node may not read the cluster's client CA, so the default is the one that signs the
    /// server.
    async fn client_roots(
        &mut self,
        context: &Context,
        file: Option<PathBuf>,
    ) -> Result<Roots, Problem> {
        let Some(file) = file else { return Ok(context.client.credential().roots.clone()) };
        if let Some(read) =
            self.reader.run(READ_LIMIT, move || CredentialFiles::default().roots(&file)).await
        {
            self.client_roots = Some(read?);
        }
        let hangs = || {
            Problem::new(
                Reason::NoEndpoint,
                "Reading endpoint.client_ca hangs",
                "Check its file system.",
            )
        };
        self.client_roots.clone().ok_or_else(hangs)
    }
}
