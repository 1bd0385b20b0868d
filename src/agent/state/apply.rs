//! The first half of a step: records what an event says.

use std::collections::BTreeMap;

use super::{
    checks,
    data::{AgentState, Session, Subject},
    messages::{Action, AgentEvent, Now},
    requests::{TaskKind, Urgency},
};
use crate::{
    agent::{
        host::HostUpdate,
        registration::{self, StoredRegistration},
        sources::SourcesUpdate,
    },
    cluster::credential_watcher,
    config::AgentConfig,
    model::{
        VERSION,
        declared::Mode,
        facts::Facts,
        problem::{Problem, Reason},
        text::abbreviate_list,
    },
    node::NodeEvent,
    runtime::{
        config_watcher::{ConfigUpdate, Trigger},
        logging::LogLine,
        problems::ProblemChange,
        systemd::Phase,
    },
};

impl AgentState {
    pub(super) fn apply(&mut self, event: AgentEvent, now: Now, actions: &mut Vec<Action>) {
        match event {
            AgentEvent::Config(update) => self.on_config(update, now, actions),
            AgentEvent::Credential(update) => self.on_credential(update, now, actions),
            AgentEvent::CredentialStored => self.credential_request = None,
            AgentEvent::Host(update) => self.on_host(*update, now, actions),
            AgentEvent::Sources(update) => self.on_sources(update, now, actions),
            AgentEvent::KernelEvent(event, count) => {
                let earlier = self.unsent_events.get(&event.reason).map_or(0, |(_, count)| *count);
                self.unsent_events
                    .insert(event.reason.clone(), (event, count.saturating_add(earlier)));
            }
            AgentEvent::Served(served) => {
                self.requests.answered(TaskKind::Endpoint, served.id);
                if let Session::Running(session) = &mut self.session {
                    session.served = served;
                }
            }
            AgentEvent::Node(event) => self.on_node(event, actions),
            AgentEvent::Problem(slot, change) => {
                self.record(Subject::Task(slot), change, now, actions)
            }
            AgentEvent::SessionStopped => self.session = Session::None,
            AgentEvent::Stop => self.phase = Phase::Stopping,
        }
    }

    fn record(
        &mut self,
        subject: Subject,
        change: impl Into<ProblemChange>,
        now: Now,
        actions: &mut Vec<Action>,
    ) {
        actions.extend(self.problems.record(subject, change.into(), now.instant).map(Action::Log));
    }

    fn on_config(
        &mut self,
        update: ConfigUpdate<AgentConfig>,
        now: Now,
        actions: &mut Vec<Action>,
    ) {
        let ConfigUpdate { config, problem, trigger } = update;
        self.config = config;
        self.resyncs += 1;
        if trigger == Trigger::Resync {
            self.refresh.get_or_insert(Urgency::Routine);
        } else {
            self.reloads.count(problem.is_none());
            self.credential_request = None;
            self.refresh = Some(Urgency::Awaited);
            self.unanswered_reload = Some(problem.clone().map_or(Ok(()), Err));
        }
        self.record(Subject::Configuration, problem, now, actions);
    }

    fn on_credential(
        &mut self,
        update: credential_watcher::Update,
        now: Now,
        actions: &mut Vec<Action>,
    ) {
        self.requests.answered(TaskKind::Credential, update.id);
        self.record(Subject::Credential, update.problem.clone(), now, actions);
        if update.credential != self.credential.credential
            || update.secrets != self.credential.secrets
        {
            self.refresh = Some(Urgency::Awaited);
        }
        let has_failed_to_store =
            self.problems.iter().any(|(_, problem)| problem.reason == Reason::StateFolder);
        if update.files_changed || has_failed_to_store {
            actions.push(Action::StoreRegistration(self.registration()));
        }
        self.credential = update;
    }

    fn on_host(&mut self, update: HostUpdate, now: Now, actions: &mut Vec<Action>) {
        self.requests.answered(TaskKind::Host, update.id);
        self.record(Subject::Host, update.problem, now, actions);
        let Some(facts) = update.facts else { return };
        if self.name.is_none() {
            self.resolve_name(&facts, now, actions);
        }

        let before = self.host.take().unwrap_or_default();
        let host = before.next(facts, &self.config);
        let advertises =
            self.config.node.mode == Mode::Owner && self.credential.credential.is_some();
        let mut problem = None;
        match &host.choice {
            Some(Ok(choice)) if advertises && self.advertised != choice.addresses => {
                self.advertised.clone_from(&choice.addresses);
                let text = format!(
                    "Advertising {}, because {}.",
                    abbreviate_list(&choice.addresses),
                    choice.why
                );
                actions.push(Action::Log(LogLine::info(text)));
            }
            Some(Err(no_address)) if advertises => {
                self.advertised.clear();
                problem = Some(no_address.clone());
            }
            _ => {}
        }
        self.record(Subject::Address, problem, now, actions);
        self.host = Some(host);
    }

    fn resolve_name(&mut self, facts: &Facts, now: Now, actions: &mut Vec<Action>) {
        let name = registration::node_name(&self.config, self.stored.as_ref(), &facts.system);
        if let Err(problem @ Problem { reason: Reason::BadHostName, .. }) = name {
            return actions.push(Action::Exit(Err(problem)));
        }
        self.record(Subject::HostName, name.as_ref().err().cloned(), now, actions);
        if let Ok(name) = name {
            actions.push(Action::SetName(name.clone()));
            actions.push(Action::Log(LogLine::info(format!(
                "hostlet {VERSION} is starting for Node {name}."
            ))));
            self.name = Some(name);
        }
    }

    fn on_sources(&mut self, update: SourcesUpdate, now: Now, actions: &mut Vec<Action>) {
        self.requests.answered(TaskKind::Sources, update.id);
        let mut problems = BTreeMap::new();
        for (subject, _) in
            self.problems.iter().filter(|(subject, _)| matches!(subject, Subject::Source(_)))
        {
            problems.insert(subject.clone(), None);
        }
        let mut reports = Vec::new();
        for output in update.outputs {
            problems.extend(
                output
                    .problems
                    .into_iter()
                    .map(|(id, problem)| (Subject::Source(id), Some(problem))),
            );
            reports.push(output.reports);
        }
        for (subject, problem) in problems {
            self.record(subject, problem, now, actions);
        }

        let mut pairs = self.reports.iter().zip(&reports);
        if self.reports.is_empty() || pairs.any(|(old, new)| checks::entries_differ(old, new)) {
            let conditions = checks::conditions(&reports);
            actions.extend(
                checks::log_changes(&self.checks, &conditions).into_iter().map(Action::Log),
            );
            self.has_new_results |= conditions != self.checks;
            self.checks = conditions;
            self.entries_changed = true;
        }
        self.reports = reports;

        // Before every source has reported once, storing would drop the slower sources' times.
        let successes = checks::successes(&self.reports);
        if update.id > 0 && successes != self.successes {
            self.has_new_results = true;
            self.successes = successes.clone();
            actions.push(Action::StoreSuccesses(successes));
        }
    }

    fn on_node(&mut self, event: NodeEvent, actions: &mut Vec<Action>) {
        let is_registration = matches!(event, NodeEvent::Registered(..));
        match event {
            NodeEvent::Synced { .. } => self.syncs.count(true),
            NodeEvent::SyncFailed => self.syncs.count(false),
            _ => {}
        }
        if let Session::Running(session) = &mut self.session {
            session.on_node_event(event, self.config.node.mode, actions);
        }
        if is_registration {
            actions.push(Action::StoreRegistration(self.registration()));
        }
    }

    /// What the next start needs in order to recognise its Node. `None` until that is registered.
    fn registration(&self) -> Option<StoredRegistration> {
        let session = self.running_session().filter(|session| session.node.is_some())?;
        Some(StoredRegistration::of(&session.name, &self.config, &self.host.as_ref()?.facts.system))
    }
}
