//! The endpoint's certificate: the operator's, the cluster's, or else a self-signed one.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::Notify;
use tracing::info;

use super::{READ_LIMIT, errand::Errand};
use crate::{
    cluster::CredentialFiles,
    config::ServingCertificate,
    identity::{
        signing::{self, Purpose},
        store,
    },
    model::problem::{Problem, Reason},
    node::Context,
    pki::{Identity, issue},
    runtime::{blocking::Worker, state::StateDir},
};

const TOPIC: &str = "serving certificate";

pub struct Certificates {
    state: StateDir,
    /// As last read from files. It outlasts a failed read.
    given: Option<Identity>,
    /// Lives only in memory.
    self_signed: Option<Identity>,
    reader: Worker<Result<Identity, Problem>>,
    /// Aims for these names, in place of this certificate.
    request: Errand<(Vec<String>, Option<Identity>)>,
}

impl Certificates {
    pub fn new(context: &Context, state: &StateDir, stored: &Arc<Notify>) -> Self {
        let (given, self_signed, reader) = Default::default();
        let request = Errand::new("serving request", &context.monitor.board, stored);
        Self { state: state.clone(), given, self_signed, reader, request }
    }

    /// The best certificate for `names` that there is now. Asks for a better one where it should.
    pub async fn best(
        &mut self,
        context: &Context,
        source: &ServingCertificate,
        names: &[String],
    ) -> Result<Identity, Problem> {
        let now = Timestamp::now();
        let board = &context.monitor.board;
        let problem =
            self.read(source).await.err().filter(|_| *source != ServingCertificate::Requested);
        let expiry = self
            .given
            .as_ref()
            .map(|given| given.certificate.not_after)
            .filter(|&expiry| expiry < now);
        let expired = expiry.filter(|_| *source != ServingCertificate::Requested).map(|expiry| {
            Problem::new(
                Reason::BadServingCertificate,
                format!("endpoint.certificate expired at {expiry}"),
                "Replace the file.",
            )
        });
        board.set(
            TOPIC,
            problem
                .or(expired)
                .map(|p| Problem::new(Reason::BadServingCertificate, p.cause, p.remedy)),
        );

        let given = self.given.clone().filter(|given| given.certificate.is_valid_at(now));
        let fits = given.as_ref().is_some_and(|given| {
            given.certificate.covers(names) && now < given.certificate.renewal_time()
        });
        let aim = (*source == ServingCertificate::Requested && !fits)
            .then(|| (names.to_vec(), given.clone()));
        self.ask(context, aim);
        given.map_or_else(|| self.self_signed(names, now), Ok)
    }

    /// Stops asking and complaining, since nothing is served.
    pub fn release(&mut self, context: &Context) {
        self.ask(context, None);
        context.monitor.board.clear(TOPIC);
    }

    async fn read(&mut self, source: &ServingCertificate) -> Result<(), Problem> {
        let (certificate, key) = match source.clone() {
            ServingCertificate::SelfSigned => {
                self.given = None;
                return Ok(());
            }
            ServingCertificate::Files { certificate, key } => (certificate, key),
            ServingCertificate::Requested => {
                self.given = None;
                (self.state.file(store::SERVING), self.state.file(store::SERVING))
            }
        };
        let read = move || {
            let mut files = CredentialFiles::default();
            Identity::from_pem(&files.read(&certificate)?, &files.read(&key)?).map_err(|error| {
                Problem::new(
                    Reason::BadServingCertificate,
                    format!("{}: {error}", certificate.display()),
                    "Write it and its key again, whole.",
                )
            })
        };
        if let Some(read) = self.reader.run(READ_LIMIT, read).await {
            self.given = Some(read?);
        }
        Ok(())
    }

    fn ask(&mut self, context: &Context, aim: Option<(Vec<String>, Option<Identity>)>) {
        let shared = (context.client.clone(), context.name.clone(), self.state.clone());
        self.request.pursue(aim, move |(names, _), waiting| {
            let (client, name, state) = shared.clone();
            async move {
                let purpose = Purpose::Serving(&names);
                let issued =
                    signing::obtain(&client, &state, &name, purpose, |problem| waiting.on(problem))
                        .await?;
                let pem = issued.certificate + &issued.key;
                let key_file = purpose.key_file();
                state
                    .off_thread(move |state| {
                        state
                            .write(store::SERVING, pem.as_bytes())
                            .and_then(|()| state.remove(key_file))
                    })
                    .await?;
                info!("The cluster signed a serving certificate for {}.", names.join(", "));
                Ok(())
            }
        });
    }

    fn self_signed(&mut self, names: &[String], now: Timestamp) -> Result<Identity, Problem> {
        let lasts = |Identity { certificate, .. }: &Identity| {
            certificate.covers(names)
                && certificate.is_valid_at(now)
                && now < certificate.renewal_time()
        };
        let identity = match self.self_signed.take().filter(lasts) {
            Some(identity) => identity,
            None => {
                let pem = issue::self_signed(names, now)?;
                Identity::from_pem(pem.as_bytes(), pem.as_bytes())?
            }
        };
        Ok(self.self_signed.insert(identity).clone())
    }
}
