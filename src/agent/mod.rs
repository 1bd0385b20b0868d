//! The agent: gathers configuration, credential and facts, and hands them to the loops that act.

mod certificate;
pub mod control;
pub mod credential;
mod enrolment;
mod errand;
pub mod insight;
pub mod registration;
pub mod report;
mod serving;
mod session;
pub mod survey;

use std::{sync::Arc, time::Duration};

use tokio::{
    signal::unix::Signal,
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep_until},
};
use tracing::info;

use self::{
    control::{Control, Reload},
    credential::{CredentialWatcher, Update},
    enrolment::Need,
    errand::Errand,
    insight::Insight,
    registration::StoredRegistration,
    report::About,
    session::Session,
    survey::Survey,
};
use crate::{
    cluster::Credential,
    config::Settings,
    model::{VERSION, names::NodeName, problem::Problem},
    node::events::Recorder,
    runtime::{
        blocking::{READ_LIMIT, Worker},
        configuration::{Configuration, TOPIC as CONFIGURATION},
        signals,
        state::StateDir,
        systemd,
        task::Task,
        timing::jittered,
        vitals::{Monitor, Vitals},
    },
};

/// How often the credential's files are looked at, while all is well and while it is not.
const CREDENTIAL_POLL: Duration = Duration::from_secs(20);
const EAGER_CREDENTIAL_POLL: Duration = Duration::from_secs(1);

struct Agent {
    name: NodeName,
    state: StateDir,
    configuration: Configuration,
    credential: CredentialWatcher,
    enrolment: Errand<Need>,
    /// Rung when an errand has stored a certificate.
    stored: Arc<Notify>,
    survey: Survey,
    insight: Insight,
    events: Recorder,
    memory: Option<StoredRegistration>,
    memory_worker: Worker<Result<(), Problem>>,
    /// `None` until there is a credential.
    session: Option<Session>,
    control: Control,
    monitor: Monitor,
    about: watch::Sender<About>,
    resync_at: Instant,
    reloads: u64,
}

/// What the main loop waits on.
struct Wakers {
    hangup: Signal,
    reloads: mpsc::Receiver<Reload>,
    vitals: watch::Receiver<Vitals>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Depth {
    /// Only the credential's files.
    Glance,
    /// The configuration and the host too.
    Resync,
    /// The same, because an operator asked.
    Reload,
}

/// Runs the agent until SIGTERM or SIGINT.
pub async fn run(
    name: NodeName,
    configuration: Configuration,
    state: StateDir,
) -> Result<(), Problem> {
    let stop = signals::stop_requested()?;
    let hangup = signals::hangups()?;
    let monitor = Monitor::default();
    let about = watch::Sender::new(About::new(&name, &configuration));
    let (reload_requests, reloads) = mpsc::channel(8);
    let control = Control::open(&state, &monitor, about.subscribe(), reload_requests)?;
    info!("hostlet {VERSION} is starting for Node {name}.");

    let _watchdog = Task::spawn(monitor.watchdog.clone().feed());
    let _status_line = Task::spawn(report::keep_status_line(monitor.clone(), about.subscribe()));
    let wakers = Wakers { hangup, reloads, vitals: monitor.vitals.subscribe() };
    let (stored, events) = Default::default();
    let mut agent = Agent {
        insight: Insight::new(&configuration.settings, &state, &monitor, &events),
        events,
        enrolment: Errand::new("enrolment", &monitor.board, &stored),
        stored,
        memory: StoredRegistration::load(&state),
        memory_worker: Worker::default(),
        credential: CredentialWatcher::default(),
        survey: Survey::default(),
        session: None,
        resync_at: Instant::now(),
        reloads: 0,
        name,
        state,
        configuration,
        control,
        monitor,
        about,
    };
    tokio::select! {
        () = agent.keep_current(wakers) => {}
        () = stop => {}
    }
    systemd::stopping();
    if let Some(session) = agent.session.take() {
        session.end().await;
    }
    info!("Stopped.");
    Ok(())
}

impl Agent {
    async fn keep_current(&mut self, mut wakers: Wakers) {
        let pulse = self.monitor.watchdog.pulse();
        self.refresh(Depth::Resync).await;
        systemd::ready();
        loop {
            pulse.beat(CREDENTIAL_POLL);
            let registered = wakers.vitals.borrow().node.is_some();
            if registered {
                self.remember().await;
            }
            let well = registered && self.monitor.board.problems().is_empty();
            let poll = if well { CREDENTIAL_POLL } else { EAGER_CREDENTIAL_POLL };
            let due = self.resync_at.min(Instant::now() + jittered(poll, 0.9..1.1));
            let registration_changed = async {
                let _ = wakers.vitals.wait_for(|vitals| vitals.node.is_some() != registered).await;
            };
            let (depth, asker) = tokio::select! {
                            () = sleep_until(due) => {
                                (if due == self.resync_at { Depth::Resync } else { Depth::Glance }, None)
                            }
                            () = registration_changed => (Depth::Glance, None),
                            () = self.insight.news() => (Depth::Glance, None),
            () = self.stored.notified() => (Depth::Resync, None),
                            _ = wakers.hangup.recv() => (Depth::Reload, None),
                            Some(asker) = wakers.reloads.recv() => (Depth::Reload, Some(asker)),
                        };
            let mut outcome = Ok(());
            if depth > Depth::Glance {
                outcome =
                    self.configuration.read_again(depth == Depth::Reload, &self.monitor).await;
            }
            self.refresh(depth).await;
            // Only now, so that HostletSynced cannot turn True ahead of what it speaks for.
            if depth > Depth::Glance {
                self.monitor.board.check(CONFIGURATION, outcome.clone());
            }
            if let Some(asker) = asker {
                let _ = asker.send(outcome);
            }
        }
    }

    async fn refresh(&mut self, depth: Depth) {
        self.control.restore();
        self.reloads += u64::from(depth == Depth::Reload);
        if depth == Depth::Reload {
            self.credential.forget();
        }
        let new_credential = self.follow_credential().await;
        let settings = self.configuration.settings.clone();
        if depth > Depth::Glance {
            self.resync_at = Instant::now() + jittered(settings.node.resync, 0.95..1.05);
        }
        let resync = depth > Depth::Glance || new_credential;
        if resync {
            let server =
                self.session.as_ref().map(|session| session.client.credential().server.clone());
            let survey = async {
                if let Some(server) = server {
                    self.survey.read_again(server, &settings, &self.monitor.board).await;
                }
            };
            tokio::join!(
                survey,
                self.insight.read_again(&settings, self.credential.secrets(&settings, &self.state))
            );
        }
        self.pursue(&settings, resync).await;
    }

    /// Serves and syncs what is known now.
    async fn pursue(&mut self, settings: &Arc<Settings>, resync: bool) {
        let is_news = self.insight.take_news();
        let Some(session) = &mut self.session else { return };
        let endpoint = session.serve(settings, &self.survey, resync).await;
        let about =
            self.about.borrow().updated(&session.client.credential(), &self.survey, endpoint.port);
        let moved =
            self.about.send_if_modified(|old| std::mem::replace(old, about.clone()) != about);
        if resync || is_news || moved {
            let last_boot_id = self.memory.as_ref().map(|memory| memory.boot_id.clone());
            let mut goal =
                self.survey.goal(&self.name, settings, endpoint, last_boot_id, self.reloads);
            self.insight.findings.add_to(&mut goal.desired);
            session.pursue(Arc::new(goal), resync);
        }
    }

    /// Returns whether there is a new credential.
    async fn follow_credential(&mut self) -> bool {
        let client = self.session.as_ref().map(|session| &session.client);
        let settings = &self.configuration.settings;
        let board = &self.monitor.board;
        let update = self.credential.poll(settings, &self.state, &self.name, client, board).await;
        let is_new = matches!(update, Update::Use(_));
        match update {
            Update::Leave => {
                self.enrolment.pursue(None, |_, _| async { Ok(()) });
                self.end_session().await;
                return false;
            }
            Update::Use(credential) => self.use_credential(*credential).await,
            Update::Keep => {}
        }
        let client = self.session.as_ref().map(|session| &session.client);
        enrolment::keep(
            &mut self.enrolment,
            &self.configuration.settings,
            &self.name,
            &self.state,
            client,
        );
        is_new
    }

    async fn use_credential(&mut self, credential: Credential) {
        let client = self.session.as_ref().map(|session| session.client.clone());
        let same_server = client.filter(|client| client.credential().server == credential.server);
        if same_server.is_none() {
            self.end_session().await;
            info!("The API server is {}.", credential.server);
        }
        info!("Authenticating as {credential}.");
        match same_server {
            Some(client) => client.replace_credential(credential.into()),
            None => {
                let name = self.name.clone();
                let monitor = self.monitor.clone();
                self.session = Some(Session::new(
                    name,
                    credential,
                    monitor,
                    &self.state,
                    &self.stored,
                    self.events.clone(),
                ));
            }
        }
    }

    async fn end_session(&mut self) {
        if let Some(session) = self.session.take() {
            session.end().await;
            self.monitor.board.retain(|topic| {
                [credential::TOPIC, CONFIGURATION].contains(&topic) || insight::is_topic(topic)
            });
            self.about.send_replace(About::new(&self.name, &self.configuration));
        }
    }

    /// Stores what the next start needs to recognise this Node as its own.
    async fn remember(&mut self) {
        let memory = StoredRegistration::of(
            &self.name,
            &self.configuration.settings,
            &self.survey.facts.system,
        );
        if self.memory.as_ref() == Some(&memory) && StoredRegistration::is_stored(&self.state) {
            return;
        }
        let state = self.state.clone();
        let stored = memory.clone();
        if let Some(result) = self.memory_worker.run(READ_LIMIT, move || stored.store(&state)).await
        {
            self.monitor.board.check("state", result);
        }
        self.memory = Some(memory);
    }
}
