//! Keeps the endpoint open where the configuration says, with a certificate that fits the Node.

use std::{path::PathBuf, sync::Arc};

use jiff::Timestamp;
use rustls::ServerConfig;
use tokio::sync::watch;
use tracing::info;

use super::{READ_LIMIT, survey::Survey};
use crate::{
    cluster::kubeconfig::Sources,
    config::{EndpointSettings, Listen, Settings},
    endpoint::{self, Endpoint, View},
    https,
    model::problem::Problem,
    pki::{Identity, PkiError, Roots, issue, tls},
    plan::adoption::KUBELET_NODE,
    service::{blocking::Worker, task::Task},
    sync::Context,
};

#[derive(Default)]
pub struct Serving {
    open: Option<Open>,
    identity: Option<Identity>,
    client_roots: Option<Roots>,
    reader: Worker<Result<Roots, Problem>>,
}

struct Open {
    listen: Listen,
    port: u16,
    tls: watch::Sender<Arc<ServerConfig>>,
    view: watch::Sender<Arc<View>>,
    task: Task,
}

impl Serving {
    /// Returns the port that is really bound, or 0.
    pub async fn refresh(
        &mut self,
        context: &Context,
        settings: &Settings,
        survey: &Survey,
        resync: bool,
    ) -> u16 {
        let board = &context.monitor.board;
        // The kubelet of this host needs the port more, even if it happens to be down just now.
        let kubelet = board.problems().iter().any(|problem| problem.reason == KUBELET_NODE);
        match settings.endpoint.as_ref().filter(|_| !kubelet) {
            Some(_) if self.open.is_some() && !resync => {}
            Some(settings) => {
                board.set("endpoint", self.open(context, settings, survey).await.err())
            }
            None => {
                self.open = None;
                board.clear("endpoint");
            }
        }
        self.open.as_ref().map_or(0, |open| open.port)
    }

    async fn open(
        &mut self,
        context: &Context,
        settings: &EndpointSettings,
        survey: &Survey,
    ) -> Result<(), Problem> {
        let client_roots = self.client_roots(context, settings.client_ca.clone()).await?;
        let view = Arc::new(View { client_roots });
        let addresses = survey.addresses().iter().map(ToString::to_string);
        let names: Vec<String> = [context.name.to_string()].into_iter().chain(addresses).collect();
        let tls =
            self.certificate(&names).and_then(|identity| tls::server(identity, &[tls::HTTP1]));
        let tls = tls.map_err(|error| {
            Problem::unapplied("NoEndpoint", error.to_string(), "Check node.name.")
        })?;

        if let Some(open) = self.open.as_ref().filter(|open| open.listen == settings.listen) {
            open.tls.send_replace(tls);
            open.view.send_replace(view);
            return Ok(());
        }
        if let Some(old) = self.open.take() {
            old.task.cancel().await;
        }
        let listen = settings.listen;
        let bound =
            https::bind(listen).and_then(|listener| Ok((listener.local_addr()?.port(), listener)));
        let (port, listener) = bound.map_err(|error| {
            let remedy = "Set endpoint.listen to a free port, or endpoint.enabled to false.";
            Problem::unapplied("NoEndpoint", format!("Cannot listen on {listen}: {error}"), remedy)
        })?;
        let (tls, view) = (watch::Sender::new(tls), watch::Sender::new(view));
        let Context { name, client, monitor, .. } = context.clone();
        let endpoint = Arc::new(Endpoint::new(name, client, view.subscribe(), monitor));
        let task = Task::spawn(https::serve(listener, tls.subscribe(), endpoint::LIMITS, endpoint));
        info!("Serving HTTPS on {}.", Listen { port, ..listen });
        self.open = Some(Open { listen, port, tls, view, task });
        Ok(())
    }

    /// A node may not read the cluster's client CA, so the default is the one that signs the server.
    async fn client_roots(
        &mut self,
        context: &Context,
        file: Option<PathBuf>,
    ) -> Result<Roots, Problem> {
        let Some(file) = file else { return Ok(context.client.credential().roots.clone()) };
        let read = move || {
            let pem = Sources::default().read(&file)?;
            Roots::from_pem(&pem).map_err(|error| {
                Problem::blocking(
                    "",
                    format!("{}: {error}", file.display()),
                    "Correct endpoint.client_ca.",
                )
            })
        };
        if let Some(read) = self.reader.run(READ_LIMIT, read).await {
            let read = read
                .map_err(|problem| Problem::unapplied("NoEndpoint", problem.cause, problem.remedy));
            self.client_roots = Some(read?);
        }
        let hangs = || {
            Problem::unapplied(
                "NoEndpoint",
                "Reading endpoint.client_ca hangs",
                "Check its file system.",
            )
        };
        self.client_roots.clone().ok_or_else(hangs)
    }

    /// The self-signed certificate lives only in memory, and is made again whenever it does not fit.
    fn certificate(&mut self, names: &[String]) -> Result<&Identity, PkiError> {
        let now = Timestamp::now();
        let lasts = |identity: &Identity| {
            let next_month = now.checked_add(issue::YEAR / 12).unwrap_or(now);
            let certificate = &identity.certificate;
            certificate.covers(names)
                && certificate.is_valid_at(now)
                && certificate.is_valid_at(next_month)
        };
        let identity = match self.identity.take().filter(lasts) {
            Some(identity) => identity,
            None => {
                let pem = issue::self_signed(names, now)?;
                Identity::from_pem(pem.as_bytes(), pem.as_bytes())?
            }
        };
        Ok(self.identity.insert(identity))
    }
}
