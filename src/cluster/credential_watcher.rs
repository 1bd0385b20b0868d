//! Follows the files that a credential is read from, for the agent and the controller alike.

use std::{path::PathBuf, sync::Arc, time::Duration};

use serde::de::IgnoredAny;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    client::Client, credential::Credential, credential_files::CredentialFiles, error::ApiError,
    paths,
};
use crate::{
    model::{
        names::NodeName,
        problem::{Problem, Reason},
    },
    runtime::{
        pool::{Pool, READ_DEADLINE},
        sink::Sink,
        timing::{Backoff, jittered},
    },
};

const TRIAL_DEADLINE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Reads a credential, and notes each file that it looks at. It runs in the watcher's pool.
pub type Loader = Arc<dyn Fn(&mut CredentialFiles) -> Result<Credential, Problem> + Send + Sync>;

#[derive(Clone)]
pub struct Request {
    /// A new id has the files read even if they have not changed. Updates repeat it.
    pub id: u64,
    pub load: Loader,
    /// The Node that the credential must be able to read. With none, it must be able to list Nodes.
    pub node: Option<NodeName>,
    /// How often the files are looked at.
    pub interval: Duration,
}

/// The result of one look at the files.
#[derive(Debug, Clone, Default)]
pub struct Update {
    pub id: u64,
    /// The last good credential. It outlasts any problem but [`Reason::Left`].
    pub credential: Option<Arc<Credential>>,
    /// Why that is not what the files hold now.
    pub problem: Option<Problem>,
    /// The files that the kubeconfig names for a key or a token.
    pub secrets: Vec<PathBuf>,
    /// Whether any file that the loader notes has changed since the last update.
    pub files_changed: bool,
}

pub struct CredentialWatcher {
    pool: Pool,
    files: CredentialFiles,
    latest: Update,
    candidate: Option<Candidate>,
}

/// A credential that has been read, and that the server has not accepted yet.
struct Candidate {
    credential: Arc<Credential>,
    backoff: Backoff,
    next_trial: Instant,
}

impl CredentialWatcher {
    pub fn new(in_use: Option<Arc<Credential>>) -> Self {
        let latest = Update { credential: in_use, ..Update::default() };

        Self { pool: Pool::new(2), files: CredentialFiles::default(), latest, candidate: None }
    }

    /// Sends an update after each look. It ends when `requests` is closed.
    pub async fn run(mut self, mut requests: watch::Receiver<Request>, updates: Sink<Update>) {
        loop {
            let request = requests.borrow_and_update().clone();
            let is_new = request.id != self.latest.id;
            if is_new {
                self.latest.id = request.id;
                self.files = CredentialFiles::default();
            }
            // While a read hangs, the spare thread is kept for a reload, which may name other files.
            if is_new || !self.pool.is_in_use() {
                self.read(request.load).await;
            }
            Box::pin(self.try_candidate(request.node.as_ref())).await;
            updates.send(self.latest.clone());
            self.latest.files_changed = false;
            if let Ok(Err(_closed)) =
                timeout(jittered(request.interval, 0.9..1.1), requests.changed()).await
            {
                return;
            }
        }
    }

    async fn read(&mut self, load: Loader) {
        let known = self.files.clone();
        let read = self.pool.run(READ_DEADLINE, move || read_if_changed(&known, &load)).await;
        let (files, loaded) = match read {
            Ok(None) => return,
            Ok(Some(changed)) => changed,
            Err(_) => {
                let cause = "Reading the credential's files hangs";
                let problem =
                    Problem::new(Reason::BadKubeconfig, cause, "Check their file system.");
                (CredentialFiles::default(), Err(problem))
            }
        };
        if loaded.is_ok() {
            self.latest.secrets.clone_from(&files.secrets);
        }
        self.files = files;
        self.latest.files_changed = true;
        self.candidate = None;
        self.latest.problem = loaded.as_ref().err().cloned();
        match loaded {
            Ok(new) if self.latest.credential.as_deref() != Some(&new) => {
                let backoff = Backoff::starting_at(FIRST_RETRY);
                self.candidate = Some(Candidate {
                    credential: Arc::new(new),
                    backoff,
                    next_trial: Instant::now(),
                });
            }
            Err(Problem { reason: Reason::Left, .. }) => self.latest.credential = None,
            _ => {}
        }
    }

    async fn try_candidate(&mut self, node: Option<&NodeName>) {
        let Some(mut candidate) = self.candidate.take_if(|next| next.next_trial <= Instant::now())
        else {
            return;
        };
        self.latest.problem = match &self.latest.credential {
            Some(current) => trial(&candidate.credential, current, node).await.err(),
            None => None,
        };
        if self.latest.problem.is_none() {
            self.latest.credential = Some(candidate.credential);
        } else {
            candidate.next_trial = Instant::now() + candidate.backoff.next(LONGEST_RETRY);
            self.candidate = Some(candidate);
        }
    }
}

#[expect(clippy::disallowed_methods, reason = "runs in the watcher's pool")]
fn read_if_changed(
    known: &CredentialFiles,
    load: &Loader,
) -> Option<(CredentialFiles, Result<Credential, Problem>)> {
    if known.are_unchanged() {
        return None;
    }
    let mut files = CredentialFiles::default();
    let loaded = load(&mut files);
    Some((files, loaded))
}

/// Whether `candidate` may displace `current`. Half a token or half a CA bundle reads as a whole
/// one, so only the server can tell.
async fn trial(
    candidate: &Arc<Credential>,
    current: &Arc<Credential>,
    node: Option<&NodeName>,
) -> Result<(), Problem> {
    let path = node.map_or_else(|| paths::with_query(paths::NODES, &[("limit", "1")]), paths::node);
    let client = |credential: &Arc<Credential>| {
        Client::new(credential.clone()).with_deadline(TRIAL_DEADLINE)
    };
    let Err(error) = client(candidate).find::<IgnoredAny>(&path).await else { return Ok(()) };
    // If the server refuses both, there is nothing to lose, and the newer one's error matters more.
    let with_current = client(current).find::<IgnoredAny>(&path).await;
    if with_current.is_err_and(|error| !matches!(error, ApiError::Unavailable { .. })) {
        return Ok(());
    }
    let problem = client(candidate).explain(
        node.map_or("", NodeName::as_str),
        &format!("read {path}"),
        &error,
    );
    Err(Problem {
        cause: format!("The new credential is not in use yet. {}", problem.cause),
        ..problem
    })
}
