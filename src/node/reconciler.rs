//! The one writer of a Node: read it, decide whose it is, write the difference, wait.

use std::{sync::Arc, time::Duration};

use hyper::Method;
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{
    context::{Context, Goal, NodeEvent, Registration},
    lease::LeaseLoop,
    writer::Writer,
};
use crate::{
    cluster::{ApiError, Client, Credential, paths, retry::Retry},
    model::{
        lease::{self, Lease},
        meta::Reference,
        node::Node,
        problem::Problem,
        uptime::Uptime,
    },
    plan::{
        adoption, conditions,
        desired_node::desired_node,
        inputs::{Inputs, Observed},
        keys::AGENTLESS_LABEL,
        ownership::{Decision, Ownership},
        record::SourceId,
        report, write,
    },
    runtime::{
        problems::ProblemSlot,
        task::closed,
        timing::{jittered, uptime},
    },
};

const STATUS_HEARTBEAT: Duration = Duration::from_secs(300);
/// How often a host that waits for a name looks at the holder's Lease.
const RIVAL_POLL: Duration = Duration::from_secs(4);
const PASS_DEADLINE: Duration = Duration::from_secs(60);
const STOP_DEADLINE: Duration = Duration::from_secs(2);
const CONFLICT_RETRIES: usize = 4;

pub struct Reconciler {
    context: Context,
    goals: watch::Receiver<Goal>,
    /// The Node's resourceVersion as a watch last saw it. `None` if it saw no Node.
    watched: watch::Receiver<Option<String>>,
    cached: Cached,
    ownership: Ownership,
    writer: Writer,
    /// The Node object, while it is ours to write.
    registered: Option<Reference>,
    lease: Option<LeaseLoop>,
    /// From the first Node that was read, before any write of ours.
    last_alive: Option<Uptime>,
    heartbeat_at: Instant,
    last_pass: Option<LastPass>,
    request_problem: ProblemSlot,
    ownership_problem: ProblemSlot,
    refusal_problem: ProblemSlot,
}

/// The server's last answer. The watch only says when it is out of date, so that a pass never
/// plans from an event that is older than our own last write.
enum Cached {
    Stale,
    Absent,
    Node(Box<Node>),
}

/// What the last pass worked with.
struct LastPass {
    revision: u64,
    resyncs: u64,
    reloads: u64,
    expired: Vec<SourceId>,
    credential: Arc<Credential>,
}

impl Cached {
    fn of(node: Option<Node>) -> Self {
        node.map_or(Self::Absent, |node| Self::Node(Box::new(node)))
    }

    fn version(&self) -> Option<&String> {
        match self {
            Self::Node(node) => Some(&node.metadata.resource_version),
            Self::Stale | Self::Absent => None,
        }
    }
}

impl Reconciler {
    pub fn new(
        context: Context,
        goals: watch::Receiver<Goal>,
        watched: watch::Receiver<Option<String>>,
    ) -> Self {
        Self {
            goals,
            watched,
            cached: Cached::Stale,
            ownership: Ownership::default(),
            writer: Writer::new(context.name.clone()),
            registered: None,
            lease: None,
            last_alive: None,
            // Hosts that start together are spread over the interval by their first wait.
            heartbeat_at: Instant::now() + jittered(STATUS_HEARTBEAT, 0.5..1.5),
            last_pass: None,
            request_problem: context.health.problem_slot(),
            ownership_problem: context.health.problem_slot(),
            refusal_problem: context.health.problem_slot(),
            context,
        }
    }

    /// Saves the first read, where a list has shown the Node or its absence already.
    pub fn starting_from(self, listed: Option<Node>) -> Self {
        Self { cached: Cached::of(listed), ..self }
    }

    /// Keeps the Node up to date until the channel of goals is closed. It then says on the Node
    /// that it has stopped.
    pub async fn run(mut self) {
        let goals = self.goals.clone();
        tokio::select! {
            () = self.reconcile_for_ever() => {}
            () = closed(goals) => {}
        }
        if self.registered.is_some() {
            let client = self.context.client.urgent();
            let _ = timeout(STOP_DEADLINE, Box::pin(self.sync(&client, true))).await;
        }
    }

    async fn reconcile_for_ever(&mut self) {
        let watchdog = self.context.health.watchdog.register();
        let client = self.context.client.clone();
        let mut retry = Retry::default();
        loop {
            watchdog.feed(STATUS_HEARTBEAT * 2);
            let turn = self.context.passes.clone().acquire_owned().await;
            let result = timeout(PASS_DEADLINE, Box::pin(self.sync(&client, false))).await;
            drop(turn);
            match result.unwrap_or_else(|_| Err(ApiError::unavailable("it is too slow"))) {
                Ok(revision) => {
                    retry.reset();
                    self.request_problem.resolve();
                    self.context.events.send(NodeEvent::Synced { revision });
                    self.wait().await;
                }
                Err(error) => {
                    let action = format!("sync Node {}", self.context.name);
                    self.request_problem.raise(self.context.explain(&action, &error));
                    self.context.events.send(NodeEvent::SyncFailed);
                    self.ownership.claim.read_failed();
                    retry.wait(&client, &error).await;
                }
            }
        }
    }

    /// Returns when there may be something to write.
    async fn wait(&mut self) {
        if self.ownership.claim.is_waiting() {
            // It ignores the watch, which lets the holder act first on a deleted Node.
            tokio::time::sleep(jittered(RIVAL_POLL, 0.8..1.2)).await;
            self.cached = Cached::Stale;
            return;
        }
        let due = self.writer.retry_at().map_or(self.heartbeat_at, |at| at.min(self.heartbeat_at));
        while Instant::now() < due && !self.has_new_goal() {
            let next_expiry = self.next_expiry().map_or(due, |at| at.min(due));
            let lease_conflict = async {
                match &self.lease {
                    Some(lease) => lease.conflict().await,
                    None => std::future::pending().await,
                }
            };
            let is_stale = tokio::select! {
                () = sleep_until(next_expiry) => false,
                Ok(()) = self.goals.changed() => false,
                Ok(()) = self.watched.changed() => self.watched.borrow().as_ref() != self.cached.version(),
                () = lease_conflict => true,
            };
            if is_stale {
                self.cached = Cached::Stale;
                return;
            }
        }
    }

    fn has_new_goal(&self) -> bool {
        let goal = self.goals.borrow();
        self.last_pass.as_ref().is_none_or(|last| {
            (last.revision, last.resyncs, last.reloads)
                != (goal.revision, goal.resyncs, goal.reloads)
                || last.expired != self.expired(&goal.inputs, uptime())
        })
    }

    fn expired(&self, inputs: &Inputs, now: Uptime) -> Vec<SourceId> {
        let expired =
            inputs.reports().filter(|(_, report)| report.has_expired(self.last_alive, now));
        expired.map(|(source, _)| source.clone()).collect()
    }

    fn next_expiry(&self) -> Option<Instant> {
        let now = uptime();
        let goal = self.goals.borrow();
        let expiries =
            goal.inputs.reports().filter_map(|(_, report)| report.expires_at(self.last_alive));
        let next = expiries.filter(|expiry| *expiry > now).min()?;
        Instant::now().checked_add(next.duration_since(now))
    }

    /// Returns the revision of the goal that the Node now has.
    async fn sync(&mut self, client: &Client, stopping: bool) -> Result<u64, ApiError> {
        let mut conflicts = 0;
        loop {
            match self.pass(client, stopping).await {
                Err(ApiError::Conflict | ApiError::AlreadyExists | ApiError::NotFound)
                    if conflicts < CONFLICT_RETRIES =>
                {
                    conflicts += 1;
                }
                result => return result,
            }
        }
    }

    /// The cache is left stale unless the pass succeeds.
    async fn pass(&mut self, client: &Client, stopping: bool) -> Result<u64, ApiError> {
        let is_heartbeat = self.heartbeat_at <= Instant::now();
        let (mut node, server_version) = self.read(is_heartbeat).await?;
        let goal = self.take_goal(node.as_ref());
        let inputs = &goal.inputs;

        if let Some(node) = &node
            && self.ownership.claim.is_waiting()
            && adoption::is_hostlets(node)
        {
            let lease: Option<Lease> = client.find(&paths::node_lease(&node.metadata.name)).await?;
            self.ownership.claim.observed(node, lease.as_ref(), Instant::now().into_std());
        }
        let renewing = self.lease.as_ref().is_some_and(LeaseLoop::is_renewing);
        match self.ownership.decide(inputs, node.as_ref(), &self.context.holder, renewing) {
            Decision::Write => {
                let observed =
                    Observed { server_version: &server_version, stopping, ..Observed::default() };
                let restate = is_heartbeat && !inputs.role.is_agentless();
                node = Some(self.write(client, inputs, observed, node, restate).await?);
            }
            Decision::RemoveAgentlessLabel => {
                self.release(None);
                self.remove_agentless_label(node.unwrap_or_default()).await?;
                return Box::pin(self.pass(client, stopping)).await;
            }
            Decision::Skip => self.release(None),
            Decision::Blocked(problem) => self.release(Some(problem)),
        }
        if is_heartbeat {
            self.heartbeat_at = Instant::now() + jittered(STATUS_HEARTBEAT, 1.0..1.1);
        }
        self.cached = Cached::of(node);
        Ok(goal.revision)
    }

    /// The Node, and the server's version.
    async fn read(&mut self, is_heartbeat: bool) -> Result<(Option<Node>, Arc<str>), ApiError> {
        let is_resync =
            self.last_pass.as_ref().is_some_and(|last| last.resyncs != self.goals.borrow().resyncs);
        // No watch covers a Node that is another's, so only a read can show that it has gone.
        let must_read = is_resync || is_heartbeat && self.registered.is_none();
        let cached = std::mem::replace(&mut self.cached, Cached::Stale);
        let client = &self.context.client;
        let node = async {
            match cached {
                Cached::Node(node) if !must_read => Ok(Some(*node)),
                Cached::Absent if !must_read => Ok(None),
                _ => client.find(&paths::node(&self.context.name)).await,
            }
        };
        tokio::try_join!(node, client.version())
    }

    fn take_goal(&mut self, node: Option<&Node>) -> Goal {
        let goal = self.goals.borrow_and_update().clone();
        let now = uptime();
        let system = goal.inputs.role.host().map(|host| &host.system);
        self.last_alive.get_or_insert_with(|| {
            node.map_or(now, |node| report::last_alive(node, system, now, Timestamp::now()))
        });

        let credential = self.context.client.credential();
        let may_succeed_now = |last: &LastPass| {
            last.reloads != goal.reloads || !Arc::ptr_eq(&last.credential, &credential)
        };
        if self.last_pass.as_ref().is_some_and(may_succeed_now) {
            self.writer.retry_now();
        }
        let Goal { revision, resyncs, reloads, .. } = goal;
        let expired = self.expired(&goal.inputs, now);
        self.last_pass = Some(LastPass { revision, resyncs, reloads, expired, credential });
        goal
    }

    /// Returns the server's last answer. With `restate`, unchanged conditions are written too.
    async fn write(
        &mut self,
        client: &Client,
        inputs: &Inputs,
        observed: Observed<'_>,
        node: Option<Node>,
        restate: bool,
    ) -> Result<Node, ApiError> {
        let holder = self.context.holder.clone();
        let observed = Observed { holder: Some(&holder), last_alive: self.last_alive, ..observed };
        let plan = |node: Option<&Node>, refusal| {
            desired_node(inputs, &Observed { node, refusal, ..observed.clone() }, uptime())
        };

        let mut node = match node {
            Some(node) => node,
            None => {
                let created = self.writer.create(client, &plan).await?;
                self.register(inputs, &created, Registration::Created);
                self.report_writes(&Node::default(), &created);
                created
            }
        };
        // Our own Node's heartbeat resumes even if every write to the Node itself fails.
        if !self.ownership.claim.is_waiting() {
            self.register(inputs, &node, Registration::Resumed);
        }
        let before = node.clone();
        let result = self.writer.update(client, &plan, &mut node, restate).await;
        if adoption::holder(&node) == Some(&holder) {
            self.ownership.claim.confirmed(&node);
            self.register(inputs, &node, Registration::Adopted);
        }
        self.report_writes(&before, &node);
        self.refusal_problem.set(self.writer.problem());
        result.map(|()| node)
    }

    async fn remove_agentless_label(&self, node: Node) -> Result<Node, ApiError> {
        let mut wanted = node.clone();
        wanted.metadata.labels.remove(AGENTLESS_LABEL);
        let path = paths::node(&self.context.name);
        let written: Node =
            self.context.client.write(Method::PATCH, &path, &write::patch(&node, &wanted)).await?;
        if written.metadata.labels.contains_key(AGENTLESS_LABEL) {
            Err(ApiError::Mutated)
        } else {
            Ok(written)
        }
    }

    /// Takes `node` as ours, if it is not yet, and has its Lease renewed as the role requires.
    fn register(&mut self, inputs: &Inputs, node: &Node, how: Registration) {
        let reference = node.metadata.reference("Node");
        let is_new = self.registered.as_ref() != Some(&reference);
        if is_new {
            self.ownership.registered();
            self.ownership_problem.resolve();
            self.context.events.send(NodeEvent::Registered(reference.clone(), how));
            self.registered = Some(reference.clone());
        }
        if !inputs.role.renews_lease() {
            self.lease = None;
        } else if is_new || self.lease.is_none() {
            // A controller's thousands of new Leases must not hold up its creates.
            let is_one_of_many = inputs.role.is_agentless() && is_new;
            let delay = if is_one_of_many {
                jittered(lease::RENEW_INTERVAL, 0.3..1.3)
            } else {
                Duration::ZERO
            };
            self.lease = Some(LeaseLoop::start(&self.context, reference, delay));
        }
    }

    fn release(&mut self, obstacle: Option<Problem>) {
        self.registered = None;
        self.lease = None;
        self.writer = Writer::new(self.context.name.clone());
        self.refusal_problem.resolve();
        if let Some(problem) = &obstacle {
            self.context.events.send(NodeEvent::Blocked(problem.reason));
        }
        self.ownership_problem.set(obstacle);
    }

    fn report_writes(&mut self, before: &Node, after: &Node) {
        let changes = std::mem::take(&mut self.writer.done);
        let events = conditions::events(before, after);
        if !changes.is_empty() || !events.is_empty() {
            self.context.events.send(NodeEvent::Wrote(changes, events));
        }
    }
}
