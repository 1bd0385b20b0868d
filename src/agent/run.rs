//! The agent's one loop. It feeds events to the step function and carries out its actions, and it
//! waits for nothing else.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};

use super::{
    control::{self, ControlHandler, ControlSocket},
    credential,
    host::{HostReader, HostRequest},
    registration::StoredRegistration,
    renewal::Renewal,
    session::Session,
    sources::{self, Purpose, SourcesRequest},
    state::{Action, AgentEvent, AgentState, CredentialRequest, Now},
    successes::{self, Successes},
};
use crate::{
    checks::command::Sandbox,
    cluster::credential_watcher::{self, CredentialWatcher},
    config::AgentConfig,
    host,
    model::{problem::Problem, status::AgentStatus},
    runtime::{
        config_watcher::{ConfigWatcher, ReloadReply},
        logging,
        retry_task::RetryTask,
        signals,
        sink::Sink,
        state::StateDir,
        supervisor::Health,
        systemd::Notifier,
        task::{Task, Worker},
        watchdog::Watchdog,
    },
};

/// The credential watcher sends an update more often than this.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// What the agent takes from its state folder before it starts.
pub struct Startup {
    state: StateDir,
    socket: ControlSocket,
    boot_id: String,
    registration: Option<StoredRegistration>,
    successes: Successes,
}

impl Startup {
    /// Locks the folder.
    #[expect(clippy::disallowed_methods, reason = "it is banned outside commands itself")]
    pub fn read(state: StateDir) -> Result<Self, Problem> {
        let socket = ControlSocket::open(&state)?;
        let boot_id = host::facts::boot_id().unwrap_or_default();
        let registration = StoredRegistration::load(&state)?;
        let successes = successes::load(&state, &boot_id)?;
        Ok(Self { state, socket, boot_id, registration, successes })
    }
}

/// Runs the agent until SIGTERM or SIGINT.
pub async fn run(config: ConfigWatcher<AgentConfig>, startup: Startup) -> Result<(), Problem> {
    let Startup { state: folder, socket, boot_id, registration, successes } = startup;
    let mut stop = std::pin::pin!(signals::stop_requested()?);
    let mut state =
        AgentState::new(config.config.clone(), config.file(), registration, successes.clone());
    let (sink, mut events) = Sink::channel();
    let mut tasks = Tasks::new(folder, boot_id, successes, sink, state.status());

    let (reloads, reload_requests) = mpsc::channel(8);
    let (config_sink, mut config_updates) = Sink::channel();
    let _config = Task::spawn(config.run(signals::hangups()?, reload_requests, config_sink));
    let handler = ControlHandler { status: tasks.status.subscribe(), reloads };
    let control = socket.serve(
        tasks.folder.clone(),
        handler,
        tasks.registration.subscribe(),
        tasks.health.problem_slot(),
    );
    let _control = Task::spawn(control);
    let systemd = Notifier::start(tasks.health.watchdog.clone());
    let watchdog = tasks.health.watchdog.register();

    let mut batch = Vec::new();
    let mut is_stopping = false;
    loop {
        watchdog.feed(LONGEST_SILENCE);
        let now = Now { instant: Instant::now(), wall_clock: Timestamp::now() };
        let actions = state.step(batch.drain(..), now);
        let status = state.status();
        systemd.set(state.phase, status.report.one_line());
        tasks.status.send_replace(status);
        for action in actions {
            if let Action::Exit(result) = action {
                return result;
            }
            tasks.carry_out(action);
        }

        tokio::select! {
            _ = events.recv_many(&mut batch, usize::MAX) => {}
            Some((update, reply)) = config_updates.recv() => {
                tasks.reload_replies.extend(reply);
                batch.push(AgentEvent::Config(update));
            }
            () = &mut stop, if !is_stopping => {
                is_stopping = true;
                batch.push(AgentEvent::Stop);
            }
        }
    }
}

/// Owns the tasks that actions are addressed to.
struct Tasks {
    folder: StateDir,
    boot_id: String,
    events: Sink<AgentEvent>,
    health: Health,
    status: watch::Sender<AgentStatus>,
    registration: watch::Sender<Option<StoredRegistration>>,
    sandbox: watch::Sender<Sandbox>,
    /// Until the sources have started with them.
    stored_successes: Successes,
    reload_replies: Vec<ReloadReply>,

    credential: Worker<credential_watcher::Request>,
    renewal: RetryTask<Renewal>,
    host: Worker<HostRequest>,
    sources: Worker<SourcesRequest>,
    successes: Worker<Successes>,
    session: Option<Session>,
    stopping_session: Option<Task>,
}

impl Tasks {
    fn new(
        folder: StateDir,
        boot_id: String,
        successes: Successes,
        events: Sink<AgentEvent>,
        status: AgentStatus,
    ) -> Self {
        let problems = events.wrapping(|(slot, change)| AgentEvent::Problem(slot, change));
        Self {
            folder,
            boot_id,
            events,
            status: watch::Sender::new(status),
            registration: watch::Sender::new(None),
            sandbox: watch::Sender::default(),
            stored_successes: successes,
            reload_replies: Vec::new(),
            credential: Worker::default(),
            renewal: RetryTask::new(&problems),
            host: Worker::default(),
            sources: Worker::default(),
            successes: Worker::default(),
            session: None,
            stopping_session: None,
            health: Health { problems, watchdog: Watchdog::default() },
        }
    }

    fn carry_out(&mut self, action: Action) {
        match (action, &mut self.session) {
            (Action::Log(line), _) => line.log(),
            (Action::SetName(name), _) => logging::set_node(&name),
            (Action::ReadCredential(request), _) => self.read_credential(request),
            (Action::Renew(Some(renewal)), _) => self.renew(renewal),
            (Action::Renew(None), _) => self.renewal.cancel(),
            (Action::ReadHost(request), _) => {
                let updates = self.events.wrapping(|update| AgentEvent::Host(Box::new(update)));
                self.host.send(request, |requests| HostReader::default().run(requests, updates));
            }
            (Action::RefreshSources(request, named), _) => {
                let secrets = credential::secrets(&request.config, &self.folder, &named);
                self.sandbox.send_replace(Sandbox { secrets, user: None });
                self.refresh_sources(request);
            }
            (Action::StoreRegistration(registration), _) => {
                drop(self.registration.send_replace(registration))
            }
            (Action::StoreSuccesses(successes), _) => self.successes.send(successes, |changes| {
                successes::store_changes(
                    self.folder.clone(),
                    self.boot_id.clone(),
                    changes,
                    self.health.problem_slot(),
                )
            }),
            (Action::AnswerReloads(result), _) => {
                for reply in self.reload_replies.drain(..) {
                    let _ = reply.send(result.clone());
                }
            }

            (Action::StartSession { name, host_name, credential }, _) => {
                self.session = Some(Session::start(
                    name,
                    &host_name,
                    credential,
                    self.health.clone(),
                    self.events.clone(),
                ));
            }
            (Action::StopSession, _) => self.stop_session(),
            (Action::ReplaceCredential(credential), Some(session)) => {
                session.context.client.replace_credential(credential)
            }
            (Action::Serve(request), Some(session)) => {
                session.serve(request, &self.folder, &self.status)
            }
            (Action::SetGoal(goal), Some(session)) => session.set_goal(goal),
            (Action::WatchNode, Some(session)) => session.watch_node(),
            (Action::WatchPods(wanted), Some(session)) => session.watch_pods(wanted),
            (Action::RecordEvent(subject, event, count), Some(session)) => {
                session.recorder.record_times(subject, event, count)
            }
            // The step function asks nothing of a session that is not running, and the loop exits.
            (Action::Exit(_), _) | (_, None) => {}
        }
    }

    fn read_credential(
        &mut self,
        CredentialRequest { id, config, name, interval }: CredentialRequest,
    ) {
        let folder = self.folder.clone();
        #[expect(clippy::disallowed_methods, reason = "runs in the credential watcher's pool")]
        let load: credential_watcher::Loader = Arc::new(move |files| {
            // Noted so that the same look also finds a state folder that has been wiped.
            files.exists(&folder.file(control::SOCKET));
            credential::load_unless_left(&config, &folder, files)
        });
        let request = credential_watcher::Request { id, load, node: name, interval };
        let updates = self.events.wrapping(AgentEvent::Credential);
        self.credential
            .send(request, |requests| CredentialWatcher::new(None).run(requests, updates));
    }

    fn renew(&mut self, renewal: Renewal) {
        let session = self.session.as_ref().map(|session| session.context.clone());
        let shared = Arc::new((session, self.folder.clone(), self.events.clone()));
        self.renewal.ensure_running(renewal, move |renewal, problem| {
            let shared = shared.clone();
            async move {
                let (session, folder, events) = &*shared;
                renewal.carry_out(session.as_ref(), folder, &problem).await?;
                events.send(AgentEvent::CredentialStored);
                Ok(())
            }
        });
    }

    fn refresh_sources(&mut self, request: SourcesRequest) {
        self.sources.send(request, |requests| {
            let purpose = Purpose::Run {
                state: self.folder.clone(),
                successes: std::mem::take(&mut self.stored_successes),
                events: self
                    .events
                    .wrapping(|(event, count)| AgentEvent::KernelEvent(event, count)),
            };
            sources::run(
                purpose,
                self.sandbox.subscribe(),
                requests,
                self.events.wrapping(AgentEvent::Sources),
            )
        });
    }

    fn stop_session(&mut self) {
        let Some(session) = self.session.take() else { return };
        let events = self.events.clone();
        self.stopping_session = Some(Task::spawn(async move {
            session.stop().await;
            events.send(AgentEvent::SessionStopped);
        }));
    }
}
