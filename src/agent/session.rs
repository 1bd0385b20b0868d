//! Everything that runs only while the agent has a credential.

use std::sync::Arc;

use tokio::{
    sync::{Notify, oneshot, watch},
    task::JoinHandle,
};

use super::{certificate::Certificates, serving::Serving, survey::Survey};
use crate::{
    cluster::{Client, Credential},
    config::Settings,
    model::names::NodeName,
    node::{Context, Goal, Reconciler, events::Recorder, new_holder},
    plan::desired::Advertised,
    runtime::{state::StateDir, task::Task, vitals::Monitor},
};

pub struct Session {
    pub client: Client,
    context: Context,
    serving: Serving,
    /// `None` until there is a first goal.
    syncing: Option<Syncing>,
    _events: Task,
}

struct Syncing {
    goal: watch::Sender<Arc<Goal>>,
    /// Dropping this asks the reconciler to stop.
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Session {
    pub fn new(
        name: NodeName,
        credential: Credential,
        monitor: Monitor,
        state: &StateDir,
        stored: &Arc<Notify>,
        events: Recorder,
    ) -> Self {
        let client = Client::new(credential);
        let holder = new_holder();
        let _events = Task::spawn(events.clone().send(client.clone(), name.to_string()));
        let context = Context { name, holder, client: client.clone(), monitor, events };
        let serving = Serving::new(Certificates::new(&context, state, stored));
        Self { client, context, serving, syncing: None, _events }
    }

    /// Opens, moves or closes the endpoint as needed.
    pub async fn serve(
        &mut self,
        settings: &Arc<Settings>,
        survey: &Survey,
        resync: bool,
    ) -> Advertised {
        self.serving.refresh(&self.context, settings, survey, resync).await
    }

    /// Wakes the reconciler if `goal` is new, or in any case with `resync`.
    pub fn pursue(&mut self, goal: Arc<Goal>, resync: bool) {
        let Some(syncing) = &self.syncing else {
            let (goal, goals) = watch::channel(goal);
            let (stop, stopped) = oneshot::channel();
            let task = tokio::spawn(Reconciler::new(self.context.clone(), goals).run(stopped));
            self.syncing = Some(Syncing { goal, stop, task });
            return;
        };
        let changed = *syncing.goal.borrow() != goal;
        if changed {
            self.context.monitor.vitals.send_modify(|vitals| vitals.caught_up = false);
        }
        if changed || resync {
            syncing.goal.send_replace(goal);
        }
    }

    /// Returns once the Node says that the agent has stopped, or that has timed out.
    pub async fn end(mut self) {
        self.serving.close().await;
        if let Some(Syncing { stop, task, goal: _goal }) = self.syncing {
            drop(stop);
            let _ = task.await;
        }
    }
}
