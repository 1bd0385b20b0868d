//! The tasks that run only while the agent has a name and a credential for one API server.

use std::sync::Arc;

use tokio::sync::{Semaphore, watch};

use super::{
    serving::{ServeRequest, Serving},
    state::AgentEvent,
};
use crate::{
    cluster::{Client, Credential, paths, watch::Watcher},
    model::{names::NodeName, status::AgentStatus},
    node::{self, Context, Goal, Reconciler, events::Recorder, pods},
    runtime::{
        sink::Sink,
        state::StateDir,
        supervisor::Health,
        task::{Task, Worker},
    },
};

pub struct Session {
    pub context: Context,
    pub recorder: Recorder,
    events: Sink<AgentEvent>,
    serving: Worker<ServeRequest>,
    reconciler: Worker<Goal>,
    /// The Node's resourceVersion, as the watch last saw it.
    watched: watch::Sender<Option<String>>,
    node_watch: Option<Task>,
    pod_watch: Option<Task>,
    _recording: Task,
}

impl Session {
    pub fn start(
        name: NodeName,
        host_name: &str,
        credential: Arc<Credential>,
        health: Health,
        events: Sink<AgentEvent>,
    ) -> Self {
        let client = Client::new(credential).with_write_limit();
        let recorder = Recorder::default();
        let _recording = Task::spawn(recorder.clone().send(client.clone(), name.to_string()));
        let context = Context {
            name,
            holder: node::new_holder(host_name),
            client,
            passes: Arc::new(Semaphore::new(1)),
            health,
            events: events.wrapping(AgentEvent::Node),
        };
        Self {
            context,
            recorder,
            events,
            serving: Worker::default(),
            reconciler: Worker::default(),
            watched: watch::Sender::new(None),
            node_watch: None,
            pod_watch: None,
            _recording,
        }
    }

    pub fn serve(
        &mut self,
        request: ServeRequest,
        state: &StateDir,
        status: &watch::Sender<AgentStatus>,
    ) {
        self.serving.send(request, |requests| {
            let serving = Serving::new(self.context.clone(), state.clone(), status.subscribe());
            serving.run(requests, self.events.wrapping(AgentEvent::Served))
        });
    }

    pub fn set_goal(&mut self, goal: Goal) {
        self.reconciler.send(goal, |goals| {
            Reconciler::new(self.context.clone(), goals, self.watched.subscribe()).run()
        });
    }

    pub fn watch_node(&mut self) {
        self.node_watch.get_or_insert_with(|| {
            Task::spawn(watch_node(self.context.clone(), self.watched.clone()))
        });
    }

    pub fn watch_pods(&mut self, wanted: bool) {
        if wanted {
            self.pod_watch.get_or_insert_with(|| {
                Task::spawn(pods::watch_pods(self.context.clone(), self.recorder.clone()))
            });
        } else {
            self.pod_watch = None;
        }
    }

    /// Returns once the Node says that the agent has stopped, or that has timed out.
    pub async fn stop(self) {
        tokio::join!(self.serving.finish(), self.reconciler.finish());
    }
}

async fn watch_node(context: Context, watched: watch::Sender<Option<String>>) {
    let problem = context.health.problem_slot();
    let selector = format!("metadata.name={}", context.name);
    let mut watcher = Watcher::new(context.client.clone(), paths::NODES, selector);
    loop {
        let node = context.next_event(&mut watcher, &problem, "watch the Node").await.into_object();
        watched.send_replace(node.map(|node| node.metadata.resource_version));
    }
}
