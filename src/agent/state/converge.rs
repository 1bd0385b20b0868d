//! The second half of a step: asks each task for what the state now calls for.
//!
//! The order is that of the dependencies. The credential names the server, the route to that picks
//! the addresses, those go in the endpoint's certificate, and its key and port go on the Node.

use std::time::Duration;

use super::{
    data::{AgentState, Session},
    messages::{Action, CredentialRequest, Now},
    requests::{TaskKind, Urgency},
    session::SessionState,
};
use crate::{
    agent::{host::HostRequest, renewal::Renewal, serving::ServeRequest, sources::SourcesRequest},
    identity::Joiner,
    model::problem::{Problem, Reason, Severity},
    node::Goal,
    plan::inputs::Inputs,
    runtime::{logging::LogLine, systemd::Phase},
};

/// How often the credential's files are looked at, while all is well and while it is not.
const CREDENTIAL_POLL: Duration = Duration::from_secs(20);
const EAGER_CREDENTIAL_POLL: Duration = Duration::from_secs(1);

impl AgentState {
    pub(super) fn converge(&mut self, now: Now, actions: &mut Vec<Action>) {
        if self.phase == Phase::Stopping {
            self.stop_session(actions);
            if matches!(self.session, Session::None) {
                actions.extend([Action::Log(LogLine::info("Stopped.")), Action::Exit(Ok(()))]);
            }
            return;
        }
        self.request_credential(actions);
        self.request_refresh(actions);
        self.follow_credential(actions);
        self.request_renewal(now, actions);
        self.request_endpoint(actions);
        self.send_kernel_events(actions);
        if self.is_settled() {
            self.phase = Phase::Ready;
            self.send_goal(actions);
            actions.extend(self.unanswered_reload.take().map(Action::AnswerReloads));
        } else if self.has_new_results
            && self.running_session().is_some_and(|session| session.goal.is_some())
        {
            // A slow reload must neither hide a failure nor let a healthy check's pass expire.
            self.send_goal(actions);
        }
    }

    fn request_credential(&mut self, actions: &mut Vec<Action>) {
        let is_well = self.is_registered() && self.problems.iter().next().is_none();
        let interval = if is_well { CREDENTIAL_POLL } else { EAGER_CREDENTIAL_POLL };
        let id = match &self.credential_request {
            Some(last) if last.interval == interval && last.name == self.name => return,
            Some(last) => last.id,
            None => self.requests.issue(TaskKind::Credential, Urgency::Awaited),
        };
        let request = CredentialRequest {
            id,
            config: self.config.clone(),
            name: self.name.clone(),
            interval,
        };
        self.credential_request = Some(request.clone());
        actions.push(Action::ReadCredential(request));
    }

    /// It waits for the credential, so that no command starts before its secrets are known.
    fn request_refresh(&mut self, actions: &mut Vec<Action>) {
        if self.requests.awaits(TaskKind::Credential) {
            return;
        }
        let Some(urgency) = self.refresh.take() else { return };
        let server =
            self.credential.credential.as_ref().map(|credential| credential.server.clone());
        let id = self.requests.issue(TaskKind::Host, urgency);

        let awaits_name = self.name.is_none() && self.config.node.name.is_none();
        actions.push(Action::ReadHost(HostRequest { id, server, awaits_name }));

        let id = self.requests.issue(TaskKind::Sources, urgency);
        let request = SourcesRequest { id, config: self.config.clone() };
        actions.push(Action::RefreshSources(request, self.credential.secrets.clone()));

        if let Session::Running(session) = &mut self.session {
            session.serve_again = session.serve_again.max(Some(urgency));
        }
    }

    /// A session lasts for as long as the credential is for one server.
    fn follow_credential(&mut self, actions: &mut Vec<Action>) {
        let Some(credential) = self.credential.credential.clone() else {
            return self.stop_session(actions);
        };
        let authenticating =
            || Action::Log(LogLine::info(format!("Authenticating as {credential}.")));
        match &mut self.session {
            Session::Running(session) if session.credential.server != credential.server => {
                self.stop_session(actions)
            }
            Session::Running(session) if session.credential != credential => {
                session.credential = credential.clone();
                actions.extend([authenticating(), Action::ReplaceCredential(credential.clone())]);
            }
            Session::None => {
                let (Some(name), Some(host)) = (&self.name, &self.host) else { return };
                actions.push(Action::Log(LogLine::info(format!(
                    "The API server is {}.",
                    credential.server.describe()
                ))));
                actions.push(authenticating());
                self.session =
                    Session::Running(SessionState::new(name.clone(), credential.clone()).into());
                let host_name = host.facts.system.host_name.clone();
                actions.push(Action::StartSession { name: name.clone(), host_name, credential });
            }
            Session::Running(_) | Session::Stopping => {}
        }
    }

    fn stop_session(&mut self, actions: &mut Vec<Action>) {
        if matches!(self.session, Session::Running(_)) {
            self.session = Session::Stopping;
            self.requests.cancel(TaskKind::Endpoint);
            actions.push(Action::StopSession);
        }
    }

    fn request_renewal(&mut self, now: Now, actions: &mut Vec<Action>) {
        let (Some(name), Some(host)) = (&self.name, &self.host) else { return };
        if self.requests.awaits(TaskKind::Credential) {
            return;
        }
        let joiner = Joiner {
            name: name.clone(),
            mode: self.config.node.mode,
            system: host.facts.system.clone(),
        };
        let renewal = match self.session {
            // A rotation is asked for through the session, and must not outlive it.
            Session::Stopping => None,
            _ => Renewal::due(&self.config, joiner, &self.credential, now.wall_clock),
        };
        if renewal != self.renewal {
            self.renewal.clone_from(&renewal);
            actions.push(Action::Renew(renewal));
        }
    }

    fn request_endpoint(&mut self, actions: &mut Vec<Action>) {
        let (Session::Running(session), Some(host)) = (&mut self.session, &self.host) else {
            return;
        };
        if self.requests.awaits(TaskKind::Credential) || self.requests.awaits(TaskKind::Host) {
            return;
        }
        let wants_endpoint = !session.kubelet_has_node;
        let is_unchanged = session.serve_request.as_ref().is_some_and(|last| {
            last.addresses == host.addresses() && last.config.is_some() == wants_endpoint
        });
        let again = session.serve_again.take();
        let urgency = if is_unchanged { again } else { Some(Urgency::Awaited) };
        let Some(urgency) = urgency else { return };
        let request = ServeRequest {
            id: self.requests.issue(TaskKind::Endpoint, urgency),
            config: if wants_endpoint { Some(self.config.clone()) } else { None },
            addresses: host.addresses().to_vec(),
        };
        session.serve_request = Some(request.clone());
        actions.push(Action::Serve(request));
    }

    fn send_kernel_events(&mut self, actions: &mut Vec<Action>) {
        let Session::Running(session) = &self.session else { return };
        let Some(node) = &session.node else { return };
        let unsent = std::mem::take(&mut self.unsent_events).into_values();
        actions
            .extend(unsent.map(|(event, count)| Action::RecordEvent(node.clone(), event, count)));
    }

    fn send_goal(&mut self, actions: &mut Vec<Action>) {
        let (Session::Running(session), Some(host)) = (&mut self.session, &self.host) else {
            return;
        };
        // The reconciler adds what the server has refused itself, in the write that follows.
        let is_unapplied = |problem: &&Problem| {
            problem.severity == Severity::Unapplied && problem.reason != Reason::Refused
        };
        let last_boot_id = self.stored.as_ref().map(|stored| stored.boot_id.clone());
        let inputs = Inputs {
            name: session.name.clone(),
            role: host.role(&self.config, session.served.advertised, last_boot_id),
            declared: self.config.declared.clone(),
            reports: self.reports.clone(),
            unapplied: self
                .problems
                .iter()
                .map(|(_, problem)| problem)
                .filter(is_unapplied)
                .cloned()
                .collect(),
        };
        let revision = match &session.goal {
            Some(last) if self.entries_changed || inputs.differ_outside_reports(&last.inputs) => {
                last.revision + 1
            }
            Some(last) => last.revision,
            None => 0,
        };
        self.entries_changed = false;
        self.has_new_results = false;
        let goal = Goal {
            inputs,
            revision,
            resyncs: self.resyncs,
            reloads: self.reloads.succeeded + self.reloads.failed,
        };
        if session.goal.as_ref() != Some(&goal) {
            session.goal = Some(goal.clone());
            actions.push(Action::SetGoal(goal));
        }
    }
}
