//! The endpoint's certificate: the operator's, the cluster's, or else a self-signed one.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;
use tokio::sync::Notify;
use tracing::info;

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
    runtime::{
        pool::{Pool, READ_DEADLINE},
        problems::ProblemSlot,
        retry_task::RetryTask,
        state::StateDir,
    },
};

pub struct ServingCertificates {
    context: Context,
    state: StateDir,
    pool: Pool,
    /// As last read from files. The operator's outlasts a failed read.
    from_files: Option<Identity>,
    self_signed: Option<Identity>,
    /// Its target is the names to be signed, and the certificate that the new one replaces.
    signing: RetryTask<(Vec<String>, Option<Identity>)>,
    signed: Arc<Notify>,
    problem: ProblemSlot,
}

impl ServingCertificates {
    pub fn new(context: &Context, state: StateDir) -> Self {
        Self {
            context: context.clone(),
            state,
            pool: Pool::new(2),
            from_files: None,
            self_signed: None,
            signing: RetryTask::new(&context.health.problems),
            signed: Arc::default(),
            problem: context.health.problem_slot(),
        }
    }

    /// The best certificate for `names` that there is now. Asks for a better one where it should.
    pub async fn best(
        &mut self,
        source: &ServingCertificate,
        names: &[String],
    ) -> Result<Identity, Problem> {
        let now = Timestamp::now();
        match source {
            ServingCertificate::SelfSigned => {
                self.release();
                self.from_files = None;
            }
            ServingCertificate::Files { certificate, key } => {
                self.signing.cancel();
                let problem = self.read_given(certificate, key, now).await.err();
                self.problem.set(problem);
            }
            ServingCertificate::Requested => {
                self.problem.resolve();
                self.read_or_request(names, now).await;
            }
        }
        match &self.from_files {
            Some(identity) if identity.certificate.is_valid_at(now) => Ok(identity.clone()),
            _ => self.self_signed(names, now),
        }
    }

    /// Ends when the cluster has signed a new certificate.
    pub async fn signed(&self) {
        self.signed.notified().await;
    }

    /// Stops asking for a certificate, and withdraws any problem with one.
    pub fn release(&mut self) {
        self.signing.cancel();
        self.problem.resolve();
    }

    async fn read_given(
        &mut self,
        certificate: &Path,
        key: &Path,
        now: Timestamp,
    ) -> Result<(), Problem> {
        let identity = self.read(certificate.into(), key.into()).await?;
        let expiry = self.from_files.insert(identity).certificate.not_after;
        if expiry < now {
            let cause = format!("endpoint.certificate expired at {expiry}");
            return Err(Problem::new(Reason::BadServingCertificate, cause, "Replace the file."));
        }
        Ok(())
    }

    async fn read_or_request(&mut self, names: &[String], now: Timestamp) {
        let file = self.state.file(store::SERVING);
        self.from_files = self.read(file.clone(), file).await.ok();
        if self.from_files.as_ref().is_some_and(|identity| is_good_for(identity, names, now)) {
            return self.signing.cancel();
        }
        let context = self.context.clone();
        let state = self.state.clone();
        let signed = self.signed.clone();
        let target = (names.to_vec(), self.from_files.clone());
        self.signing.ensure_running(target, move |(names, _), problem| {
            request(context.clone(), state.clone(), names, problem, signed.clone())
        });
    }

    async fn read(&self, certificate: PathBuf, key: PathBuf) -> Result<Identity, Problem> {
        let shown = certificate.display().to_string();
        let unusable = |why: String, remedy| {
            Problem::new(Reason::BadServingCertificate, format!("{shown}: {why}"), remedy)
        };
        #[expect(clippy::disallowed_methods, reason = "runs in the certificate's pool")]
        let read = move || {
            let mut files = CredentialFiles::default();
            Ok::<_, Problem>([files.read(&certificate)?, files.read(&key)?])
        };
        let read = self.pool.run(READ_DEADLINE, read).await;
        let read =
            read.map_err(|stalled| unusable(stalled.to_string(), "Check its file system."))?;
        let [chain, key] =
            read.map_err(|problem| problem.with_reason(Reason::BadServingCertificate))?;
        Identity::from_pem(&chain, &key)
            .map_err(|error| unusable(error.to_string(), "Write it and its key again, whole."))
    }

    fn self_signed(&mut self, names: &[String], now: Timestamp) -> Result<Identity, Problem> {
        if let Some(identity) =
            self.self_signed.as_ref().filter(|identity| is_good_for(identity, names, now))
        {
            return Ok(identity.clone());
        }
        let pem = issue::self_signed(names, now)?;
        Ok(self.self_signed.insert(Identity::from_pem(pem.as_bytes(), pem.as_bytes())?).clone())
    }
}

fn is_good_for(Identity { certificate, .. }: &Identity, names: &[String], now: Timestamp) -> bool {
    certificate.covers(names) && certificate.is_valid_at(now) && now < certificate.renewal_time()
}

async fn request(
    context: Context,
    state: StateDir,
    names: Vec<String>,
    problem: Arc<ProblemSlot>,
    signed: Arc<Notify>,
) -> Result<(), Problem> {
    let waiting = |pending| problem.raise(pending);
    let issued =
        signing::obtain(&context.client, &state, &context.name, Purpose::Serving(&names), waiting)
            .await?;
    #[expect(clippy::disallowed_methods, reason = "runs in the pool for keys")]
    store::in_pool(&state, move |state| store::save_serving(state, &issued)).await?;
    info!("The cluster signed a serving certificate for {}.", names.join(", "));
    signed.notify_one();
    Ok(())
}
