use std::{sync::Arc, time::Instant};

use jiff::Timestamp;

use super::*;
use crate::{
    agent::{
        host::HostUpdate,
        serving::Served,
        sources::{Output, SourcesUpdate},
    },
    cluster::{Credential, Server, credential_watcher},
    config::{AgentConfig, Files},
    model::{
        check::Outcome,
        event::Event,
        facts::Facts,
        meta::Reference,
        problem::{Problem, Reason},
    },
    node::{Goal, NodeEvent, Registration},
    plan::{
        conditions,
        entry::Entry,
        record::SourceId,
        report::{Report, Reports},
    },
    runtime::config_watcher::{ConfigUpdate, Trigger},
};

/// The agent's state, and what its tasks would answer.
struct Agent {
    state: AgentState,
    host_name: &'static str,
    credential: Option<Arc<Credential>>,
    reports: Reports,
    sources_hang: bool,
}

fn config(text: &str) -> Arc<AgentConfig> {
    Arc::new(Files::of(&[text]).parse().unwrap())
}

fn credential_for(server: &str) -> Option<Arc<Credential>> {
    Some(Arc::new(Credential::trusting_anyone(Server::parse(server, None).unwrap()).unwrap()))
}

fn reload(text: &str, problem: Option<Problem>) -> AgentEvent {
    AgentEvent::Config(ConfigUpdate { config: config(text), problem, trigger: Trigger::Operator })
}

fn registered() -> AgentEvent {
    AgentEvent::Node(NodeEvent::Registered(Reference::default(), Registration::Created))
}

fn goals(actions: &[Action]) -> Vec<&Goal> {
    actions
        .iter()
        .filter_map(|action| match action {
            Action::SetGoal(goal) => Some(goal),
            _ => None,
        })
        .collect()
}

fn log(actions: &[Action]) -> Vec<&str> {
    actions
        .iter()
        .filter_map(|action| match action {
            Action::Log(line) => Some(line.text.as_str()),
            _ => None,
        })
        .collect()
}

impl Agent {
    fn new() -> Self {
        Self {
            state: AgentState::new(config(""), None, None, Default::default()),
            host_name: "db-01",
            credential: credential_for("https://one.example"),
            reports: Reports::new(),
            sources_hang: false,
        }
    }

    /// Registered, and with its first goal on the Node.
    fn synced() -> Self {
        let mut agent = Self::new();
        agent.run([]);
        agent.run([registered(), AgentEvent::Node(NodeEvent::Synced { revision: 0 })]);
        agent
    }

    /// Steps until every request has its answer, and returns all the actions.
    fn run(&mut self, events: impl Into<Vec<AgentEvent>>) -> Vec<Action> {
        let now = Now { instant: Instant::now(), wall_clock: Timestamp::UNIX_EPOCH };
        let mut events = events.into();
        let mut all = Vec::new();
        loop {
            let actions = self.state.step(events, now);
            events = actions.iter().filter_map(|action| self.answer(action)).collect();
            all.extend(actions);
            if events.is_empty() {
                return all;
            }
        }
    }

    fn answer(&self, action: &Action) -> Option<AgentEvent> {
        match action {
            Action::ReadCredential(request) => Some(self.credential_update(request.id)),
            Action::ReadHost(request) => Some(self.host_update(request.id)),
            Action::RefreshSources(..) if self.sources_hang => None,
            Action::RefreshSources(request, _) => Some(self.sources_update(request.id)),
            Action::Serve(request) => {
                Some(AgentEvent::Served(Served { id: request.id, ..Served::default() }))
            }
            Action::StopSession => Some(AgentEvent::SessionStopped),
            _ => None,
        }
    }

    fn credential_update(&self, id: u64) -> AgentEvent {
        let credential = self.credential.clone();
        AgentEvent::Credential(credential_watcher::Update { id, credential, ..Default::default() })
    }

    fn host_update(&self, id: u64) -> AgentEvent {
        let mut facts = Facts::default();
        facts.system.host_name = self.host_name.into();
        AgentEvent::Host(Box::new(HostUpdate { id, facts: Some(facts), problem: None }))
    }

    fn sources_update(&self, id: u64) -> AgentEvent {
        AgentEvent::Sources(SourcesUpdate { id, outputs: vec![Output::from(self.reports.clone())] })
    }

    fn report_check(&mut self, outcome: &Outcome) -> Vec<Action> {
        let condition = Entry::Condition(conditions::of_check("Down", outcome));
        self.reports.insert(SourceId::Check("Down".into()), Report::of([condition]));
        self.run([self.sources_update(1)])
    }
}

#[test]
fn the_first_goal_waits_for_every_task_so_that_the_node_is_created_whole() {
    let mut agent = Agent { sources_hang: true, ..Agent::new() };
    assert!(goals(&agent.run([])).is_empty());
    let actions = agent.run([agent.sources_update(u64::MAX)]);
    let [goal] = goals(&actions)[..] else { panic!("{actions:?}") };
    assert_eq!(goal.inputs.name.as_str(), "db-01");
}

#[test]
fn a_placeholder_host_name_starts_no_session() {
    let mut agent = Agent { host_name: "localhost", ..Agent::new() };
    let is_start = |action: &Action| matches!(action, Action::StartSession { .. });
    assert!(!agent.run([]).iter().any(is_start));
    assert_eq!(agent.state.status().report.problems[0].reason, Reason::NoHostName);

    agent.host_name = "db-01";
    assert!(agent.run([agent.host_update(0)]).iter().any(is_start));
    assert_eq!(agent.state.status().report.problems, []);
}

#[test]
fn the_agent_is_current_only_while_the_node_has_its_newest_goal() {
    let mut agent = Agent::synced();
    assert!(agent.state.status().synced);
    let revision = goals(&agent.run([reload("labels.a = 1", None)]))[0].revision;
    assert!(!agent.state.status().synced);
    agent.run([AgentEvent::Node(NodeEvent::Synced { revision })]);
    assert!(agent.state.status().synced);
    agent.run([AgentEvent::Node(NodeEvent::SyncFailed)]);
    assert!(!agent.state.status().synced);
}

#[test]
fn a_source_that_hangs_at_a_resync_holds_up_no_goal() {
    let mut agent = Agent { sources_hang: true, ..Agent::synced() };
    let resync = ConfigUpdate { config: config(""), problem: None, trigger: Trigger::Resync };
    assert_eq!(goals(&agent.run([AgentEvent::Config(resync)]))[0].resyncs, 1);
}

#[test]
fn a_slow_reload_holds_back_no_result() {
    let mut agent = Agent { sources_hang: true, ..Agent::synced() };
    assert!(goals(&agent.run([reload("", None)])).is_empty());
    assert_eq!(goals(&agent.report_check(&Outcome::Fail("down".into()))).len(), 1);
}

#[test]
fn a_bad_reload_is_answered_with_its_problem_and_shown_on_the_node() {
    let problem = Problem::new(Reason::BadConfiguration, "a mistake", "Mend it.");
    let actions = Agent::synced().run([reload("", Some(problem.clone()))]);
    assert_eq!(goals(&actions)[0].inputs.unapplied, std::slice::from_ref(&problem));
    assert!(
        matches!(actions.last(), Some(Action::AnswerReloads(Err(answer))) if *answer == problem)
    );
}

#[test]
fn a_check_is_logged_when_it_starts_and_stops_failing() {
    let mut agent = Agent::synced();
    let failure = Outcome::Fail("no response".into());
    assert!(log(&agent.report_check(&Outcome::Pass)).is_empty());
    assert_eq!(log(&agent.report_check(&failure)), ["The check Down is failing: no response"]);
    let repeated = agent.report_check(&failure);
    assert!(log(&repeated).is_empty() && goals(&repeated).is_empty());
    assert_eq!(log(&agent.report_check(&Outcome::Pass)), ["The check Down passes again."]);
}

#[test]
fn kernel_events_wait_for_a_node_and_are_counted_together() {
    let mut agent = Agent::new();
    agent.run([]);
    let kills = |count| AgentEvent::KernelEvent(Event::warning("OOMKilling", "db"), count);
    assert!(agent.run([kills(2), kills(3)]).is_empty());
    let is_all_five = |action: &Action| matches!(action, Action::RecordEvent(_, _, 5));
    assert!(agent.run([registered()]).iter().any(is_all_five));
}

#[test]
fn a_credential_for_another_server_ends_the_session_and_one_for_the_same_does_not() {
    let mut agent = Agent::synced();
    let mut sessions_stopped_by = |server| {
        agent.credential = credential_for(server);
        let actions = agent.run([agent.credential_update(0)]);
        actions.iter().filter(|action| matches!(action, Action::StopSession)).count()
    };
    assert_eq!(sessions_stopped_by("https://one.example"), 0);
    assert_eq!(sessions_stopped_by("https://two.example"), 1);
    let report = agent.state.status().report;
    assert!(report.server.unwrap().contains("two.example") && !report.registered);
}

#[test]
fn the_agent_exits_only_after_its_session_has_stopped() {
    let actions = Agent::synced().run([AgentEvent::Stop]);
    assert!(matches!(actions[..], [Action::StopSession, Action::Log(_), Action::Exit(Ok(()))]));
}
