//! One agentless host: a probe, whose state is the goal of a Node reconciler.

use std::sync::{Arc, LazyLock};

use tokio::sync::{Semaphore, watch};
use tracing::info;

use crate::{
    checks::network,
    controller::context::Controller,
    model::{check::Outcome, declared::AgentlessHost, node::Node},
    node::{Context, Goal, NodeEvent, Reconciler, Registration},
    plan::{
        debounce::Debouncer,
        inputs::{Inputs, Role},
        keys::CONTROLLER_HOLDER,
    },
    runtime::{
        pool::Pool,
        sink::Sink,
        supervisor::Health,
        task::Task,
        timing::{Ticker, uptime},
        watchdog::Watchdog,
    },
};

/// Shared, since a thread for each of thousands of hosts would starve all other pools.
static LOOKUPS: LazyLock<Pool> = LazyLock::new(|| Pool::new(256));

/// Its tasks end when it is dropped, and leave its Node as it is.
pub struct HostHandle {
    host: watch::Sender<Arc<AgentlessHost>>,
    watched: watch::Sender<Option<String>>,
    _task: Task,
}

impl HostHandle {
    /// `node` is what the list of agentless Nodes has under the host's name.
    pub fn start(
        controller: &Controller,
        passes: &Arc<Semaphore>,
        host: Arc<AgentlessHost>,
        node: Option<Node>,
    ) -> Self {
        let name = host.name.clone();
        let context = Context {
            name: name.clone(),
            holder: CONTROLLER_HOLDER.into(),
            client: controller.client.with_write_limit(),
            passes: passes.clone(),
            // A host may wait long for its turn, and that is no reason for systemd to restart us.
            health: Health { watchdog: Watchdog::default(), ..controller.health.clone() },
            events: Sink::new(move |event| {
                if matches!(event, NodeEvent::Registered(_, Registration::Created)) {
                    info!("Registered {name} as a Node.");
                }
            }),
        };
        let (goal, goals) = watch::channel(Goal {
            inputs: inputs(&host, None),
            revision: 0,
            resyncs: 0,
            reloads: 0,
        });
        let (watched, versions) = watch::channel(None);
        let (host, changes) = watch::channel(host);
        let reconciler = Reconciler::new(context, goals, versions).starting_from(node);
        let _task = Task::spawn(async move {
            tokio::join!(probe_for_ever(changes, goal), reconciler.run());
        });
        Self { host, watched, _task }
    }

    pub fn configure(&self, host: &Arc<AgentlessHost>) {
        if *self.host.borrow() != *host {
            self.host.send_replace(host.clone());
        }
    }

    pub fn node_changed(&self, node: Option<&Node>) {
        self.watched.send_replace(node.map(|node| node.metadata.resource_version.clone()));
    }
}

fn inputs(host: &AgentlessHost, probe: Option<&Outcome>) -> Inputs {
    Inputs {
        name: host.name.clone(),
        role: Role::Agentless { address: host.address, probe: probe.cloned() },
        declared: host.declared.clone(),
        reports: Vec::new(),
        unapplied: Vec::new(),
    }
}

async fn probe_for_ever(
    mut changes: watch::Receiver<Arc<AgentlessHost>>,
    goal: watch::Sender<Goal>,
) {
    let mut ticker = Ticker::default();
    let mut debouncer = Debouncer::default();
    loop {
        let host = changes.borrow_and_update().clone();
        let inputs = inputs(&host, debouncer.state());
        if goal.borrow().inputs != inputs {
            goal.send_modify(|goal| *goal = Goal { inputs, revision: goal.revision + 1, ..*goal });
        }

        tokio::select! {
            () = ticker.tick(host.schedule.interval) => {}
            Ok(()) = changes.changed() => continue,
        }
        let was_failing = matches!(debouncer.state(), Some(Outcome::Fail(_)));
        let outcome = Box::pin(network::probe(&host.probe, host.schedule.timeout, &LOOKUPS)).await;
        debouncer.observe(outcome, &host.schedule, uptime());
        if let Some(Outcome::Fail(why)) = debouncer.state()
            && !was_failing
        {
            info!("Host {} does not answer: {why}.", host.name);
        }
    }
}
