//! The one writer of an agent's Node: read, judge whose it is, write the difference, wait.

use std::{collections::VecDeque, net::IpAddr, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tracing::info;

use super::{
    Context, lease as heartbeat, pods,
    wake::{self, Bell},
    writer::Writer,
};
use crate::{
    cluster::{ApiError, Credential, paths, retry::Retry},
    model::{
        declared::Mode,
        event::Event,
        facts::System,
        lease::{self, Lease},
        meta::Reference,
        node::{Condition, Node},
        problem::Problem,
        text::abbreviate_list,
    },
    plan::{
        adoption::{self, Claim, HOLDER_ANNOTATION, ProcessIdentity},
        conditions,
        desired::{Desired, ENDPOINT_KEY},
        entry::{Entry, Key},
        record::Source,
    },
    runtime::{
        task::Task,
        timing::{RateLimit, jittered},
    },
};

const STATUS_HEARTBEAT: Duration = Duration::from_secs(300);
/// How often a host that waits for a name looks at the holder's Lease.
const RIVAL_POLL: Duration = Duration::from_secs(4);
const PASS_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(2);
const CONFLICT_RETRIES: usize = 4;

const REQUESTS: &str = "node";
const STANDING: &str = "holder";
const REFUSALS: &str = "refusals";

/// What the agent wants. Sending it again, even unchanged, causes a sync.
#[derive(Debug, Clone, PartialEq)]
pub struct Goal {
    pub desired: Desired,
    pub mode: Mode,
    pub recreate: bool,
    pub system: System,
    /// Every address that the host has or advertises.
    pub addresses: Vec<IpAddr>,
    pub last_boot_id: Option<String>,
    /// Counts the reloads asked for. Each is a reason to try refused entries again.
    pub reloads: u64,
}

pub struct Reconciler {
    context: Context,
    goal: watch::Receiver<Arc<Goal>>,
    bell: Bell,
    writer: Writer,
    claim: Claim,
    tenure: Option<Tenure>,
    was_registered: bool,
    /// Whether the last pass found another holder's Node.
    saw_rival: bool,
    server_version: Option<String>,
    heartbeat_at: Instant,
    /// The last resourceVersions that we read or wrote. The watch need not wake us for these.
    versions: VecDeque<String>,
    /// What the last pass worked with.
    basis: Option<(u64, Arc<Credential>)>,
    unapplied: Vec<Problem>,
    /// Slows a fight with another writer to a pace that hurts neither the server nor the journal.
    write_limit: RateLimit,
    log_limit: RateLimit,
    unlogged: usize,
}

/// The time during which one Node object is ours, and the loops that run only then.
struct Tenure {
    node: Reference,
    since: Instant,
    _loops: Vec<Task>,
}

impl Reconciler {
    pub fn new(context: Context, goal: watch::Receiver<Arc<Goal>>) -> Self {
        Self {
            context,
            goal,
            bell: Bell::default(),
            writer: Writer::default(),
            claim: Claim::default(),
            tenure: None,
            was_registered: false,
            saw_rival: false,
            server_version: None,
            // Hosts that start together are spread over the interval by their first wait.
            heartbeat_at: Instant::now() + jittered(STATUS_HEARTBEAT, 0.5..1.5),
            versions: VecDeque::new(),
            basis: None,
            unapplied: Vec::new(),
            write_limit: RateLimit::new(200, Duration::from_secs(1)),
            log_limit: RateLimit::new(30, Duration::from_secs(60)),
            unlogged: 0,
        }
    }

    /// Keeps the Node true until `stop` ends, and then says so on the Node.
    pub async fn run(mut self, stop: impl Future) {
        tokio::select! {
            () = self.keep_true() => {}
            _ = stop => {}
        }
        if self.tenure.is_some() {
            let _ = timeout(STOP_LIMIT, self.sync(conditions::stopped())).await;
        }
        self.leave_off(None);
    }

    async fn keep_true(&mut self) {
        let pulse = self.context.monitor.watchdog.pulse();
        let mut rings = self.bell.listen();
        let mut retry = Retry::default();
        let mut node_watch = None;
        loop {
            pulse.beat(STATUS_HEARTBEAT * 2);
            rings.mark_unchanged();
            let result = timeout(PASS_LIMIT, self.sync(conditions::running())).await;
            let result = result.unwrap_or_else(|_| Err(ApiError::unavailable("it is too slow")));
            let caught_up = result.is_ok() && !self.goal.has_changed().unwrap_or(false);
            self.context.monitor.vitals.send_modify(|vitals| {
                vitals.syncs.count(result.is_ok());
                vitals.caught_up = caught_up;
            });
            if let Err(failure) = result {
                self.context.report(
                    REQUESTS,
                    &format!("sync Node {}", self.context.name),
                    &failure,
                );
                self.claim.read_failed();
                self.server_version = None;
                retry.wait(&self.context.client, &failure).await;
                continue;
            }
            retry.reset();
            self.context.monitor.board.clear(REQUESTS);
            node_watch.get_or_insert_with(|| {
                Task::spawn(wake::watch_node(self.context.clone(), self.bell.clone()))
            });
            if self.log_changes() {
                self.write_limit.acquire().await;
            }
            self.wait(&mut rings).await;
        }
    }

    async fn wait(&mut self, rings: &mut watch::Receiver<Option<String>>) {
        let due = match (&self.tenure, self.claim.is_waiting()) {
            (Some(_), _) => {
                self.writer.retry_at().map_or(self.heartbeat_at, |at| at.min(self.heartbeat_at))
            }
            (None, true) => Instant::now() + jittered(RIVAL_POLL, 0.8..1.2),
            (None, false) => Instant::now() + STATUS_HEARTBEAT,
        };
        let mut board = self.context.monitor.board.subscribe();
        while self.others_unapplied() == self.unapplied {
            tokio::select! {
                () = sleep_until(due) => return,
                Ok(()) = self.goal.changed() => return,
                // A waiting host looks only on its timer, which lets the holder act first.
                Ok(()) = rings.changed(), if !self.claim.is_waiting() => {
                    if rings.borrow().as_ref().is_none_or(|seen| !self.versions.contains(seen)) {
                        return;
                    }
                }
                _ = board.changed() => {}
            }
        }
    }

    /// The writer adds its own refusals to HostletSynced, fresher than the board has them.
    fn others_unapplied(&self) -> Vec<Problem> {
        self.context.monitor.board.unapplied_except(REFUSALS)
    }

    async fn sync(&mut self, running: Condition) -> Result<(), ApiError> {
        let goal = self.goal.borrow_and_update().clone();
        let credential = self.context.client.credential();
        let basis = self.basis.replace((goal.reloads, credential.clone()));
        if basis.is_some_and(|(reloads, used)| {
            reloads != goal.reloads || !Arc::ptr_eq(&used, &credential)
        }) {
            self.writer.retry_now();
        }
        self.unapplied = self.others_unapplied();
        for _ in 0..CONFLICT_RETRIES {
            match self.pass(&goal, &running).await {
                Err(ApiError::Conflict | ApiError::AlreadyExists | ApiError::NotFound) => {}
                result => return result,
            }
        }
        self.pass(&goal, &running).await
    }

    async fn pass(&mut self, goal: &Goal, running: &Condition) -> Result<(), ApiError> {
        let client = self.context.client.clone();
        let heartbeat = self.heartbeat_at <= Instant::now();
        let path = paths::node(&self.context.name);
        let (found, ()) =
            tokio::try_join!(client.find::<Node>(&path), self.learn_version(heartbeat))?;
        let desired = self.complete(goal, running);
        let mut node = match found {
            Some(node) => node,
            None => match self.obstacle_to_creating(goal) {
                Some(problem) => {
                    self.leave_off(Some(problem));
                    return Ok(());
                }
                None => {
                    let created = self.writer.create(&client, &desired, &self.unapplied).await?;
                    self.begin_tenure(goal, &created, "Registered");
                    self.record_events(&Node::default(), &created);
                    created
                }
            },
        };
        self.note_version(&node);
        if let Some(problem) = self.obstacle_to_writing(goal, &node).await? {
            self.saw_rival = adoption::is_hostlets(&node);
            self.leave_off(Some(problem));
            return Ok(());
        }
        // Our own Node's heartbeat resumes even if every write to the Node itself fails.
        if !self.claim.is_waiting() {
            self.begin_tenure(goal, &node, "Resumed");
        }
        let before = node.clone();
        let result =
            self.writer.update(&client, &desired, &self.unapplied, &mut node, heartbeat).await;
        self.note_version(&node);
        if adoption::holder(&node) == Some(&self.context.holder) {
            self.claim.confirmed(&node);
            self.begin_tenure(goal, &node, "Adopted");
        }
        self.record_events(&before, &node);
        self.context.monitor.board.set(REFUSALS, self.writer.problem(&desired));
        if heartbeat && result.is_ok() {
            self.heartbeat_at = Instant::now() + jittered(STATUS_HEARTBEAT, 1.0..1.1);
        }
        result
    }

    /// Asks again with each status heartbeat, and after any failure, which may be an upgrade.
    async fn learn_version(&mut self, refresh: bool) -> Result<(), ApiError> {
        if refresh || self.server_version.is_none() {
            self.server_version = Some(self.context.client.version().await?.to_string());
        }
        Ok(())
    }

    fn complete(&self, goal: &Goal, running: &Condition) -> Desired {
        let mut desired = goal.desired.clone();
        desired.add(&Source::Hostlet, [Entry::Condition(running.clone())]);
        if goal.mode == Mode::Owner {
            desired.add_info(&goal.system, self.server_version.as_deref());
            desired.add(
                &Source::Hostlet,
                [Entry::annotation(HOLDER_ANNOTATION, &self.context.holder)],
            );
        }
        desired
    }

    fn obstacle_to_creating(&mut self, goal: &Goal) -> Option<Problem> {
        let held_by_rival = std::mem::take(&mut self.saw_rival);
        adoption::obstacle_to_creating(
            &self.context.name,
            goal.mode,
            self.was_registered && !goal.recreate,
            held_by_rival,
        )
    }

    async fn obstacle_to_writing(
        &mut self,
        goal: &Goal,
        node: &Node,
    ) -> Result<Option<Problem>, ApiError> {
        if goal.mode == Mode::Companion {
            return Ok(adoption::obstacle_to_companion(node));
        }
        if self.claim.is_waiting() && adoption::is_hostlets(node) {
            let path = paths::node_lease(self.context.name.as_str());
            let lease: Option<Lease> = self.context.client.find(&path).await?;
            self.claim.observed(node, lease.as_ref(), Instant::now().into_std());
        }
        let me = ProcessIdentity {
            holder: &self.context.holder,
            system: &goal.system,
            addresses: &goal.addresses,
            last_boot_id: goal.last_boot_id.as_deref(),
        };
        let renewed = self.context.monitor.vitals.borrow().last_heartbeat;
        let alive_at = renewed.max(self.tenure.as_ref().map(|tenure| tenure.since));
        let renewing = alive_at.is_some_and(|at| at.elapsed() < lease::DURATION);
        Ok(self.claim.judge(&me, node, renewing).err())
    }

    /// Does nothing if this Node object is ours already. `how` is the Event's reason.
    fn begin_tenure(&mut self, goal: &Goal, node: &Node, how: &str) {
        let subject = node.metadata.reference("Node");
        if self.tenure.as_ref().is_some_and(|tenure| tenure.node == subject) {
            return;
        }
        let context = &self.context;
        let mut loops = Vec::new();
        if goal.mode == Mode::Owner {
            let alive = heartbeat::keep_alive(context.clone(), subject.clone(), self.bell.clone());
            loops = vec![Task::spawn(alive), Task::spawn(pods::tend(context.clone()))];
        }
        context.monitor.board.clear(STANDING);
        let message = match (goal.mode, how) {
            (Mode::Companion, _) => format!("Registered with the kubelet's Node {}", context.name),
            (_, "Registered") => format!("Registered as Node {}", context.name),
            _ => format!("Registered as Node {}, which already existed", context.name),
        };
        info!(reason = how, "{message}.");
        context.events.record(subject.clone(), Event::normal(how, &message));
        context.monitor.vitals.send_modify(|vitals| vitals.node = Some(subject.clone()));
        self.tenure = Some(Tenure { node: subject, since: Instant::now(), _loops: loops });
        self.was_registered = true;
        self.saw_rival = false;
    }

    fn leave_off(&mut self, why: Option<Problem>) {
        self.tenure = None;
        let monitor = &self.context.monitor;
        monitor.vitals.send_modify(|v| (v.node, v.last_heartbeat) = (None, None));
        [heartbeat::TOPIC, pods::TOPIC, REFUSALS]
            .iter()
            .for_each(|topic| monitor.board.clear(topic));
        monitor.board.set(STANDING, why);
    }

    fn note_version(&mut self, node: &Node) {
        self.versions.truncate(3);
        self.versions.push_front(node.metadata.resource_version.clone());
    }

    fn record_events(&self, before: &Node, after: &Node) {
        for event in conditions::events(before, after) {
            self.context.events.record(after.metadata.reference("Node"), event);
        }
    }

    /// Logs what has been written, and returns whether there was anything.
    fn log_changes(&mut self) -> bool {
        let mut done = std::mem::take(&mut self.writer.done);
        let wrote = !done.is_empty();
        // Every start writes these, and has its own line.
        let routine = [
            Key::Annotation(HOLDER_ANNOTATION.into()),
            Key::Annotation(ENDPOINT_KEY.into()),
            Key::Condition(conditions::RUNNING.into()),
        ];
        done.retain(|change| !routine.contains(&change.key()));
        if !done.is_empty() && self.log_limit.allow() {
            let earlier = match std::mem::take(&mut self.unlogged) {
                0 => String::new(),
                count => format!(" {count} earlier changes were not logged."),
            };
            info!("Updated Node {}: {}.{earlier}", self.context.name, abbreviate_list(&done));
        } else {
            self.unlogged += done.len();
        }
        wrote
    }
}
