//! Labels and conditions that come from the host, and not from the configuration itself.

mod checks;
mod commands;
mod files;
mod hardware;
mod kernel;
mod source;

use std::sync::Arc;

use tokio::{sync::watch, task::JoinSet};

pub use self::source::Output;
use self::{
    checks::Checks, commands::Commands, files::Files, hardware::HardwareLabels, kernel::Kernel,
    source::Source,
};
use super::successes::Successes;
use crate::{
    checks::{command::Sandbox, kernel_log::KernelLog},
    config::AgentConfig,
    model::event::Event,
    runtime::{sink::Sink, state::StateDir, task::Task},
};

pub enum Purpose {
    /// `hostlet check` reads, and runs nothing.
    Validate,
    /// `hostlet render` also runs each label command once.
    Render,
    Run {
        state: StateDir,
        successes: Successes,
        events: Sink<(Event, u32)>,
    },
}

#[derive(Debug, Clone)]
pub struct SourcesRequest {
    pub id: u64,
    pub config: Arc<AgentConfig>,
}

#[derive(Debug, Clone, Default)]
pub struct SourcesUpdate {
    /// The newest request that every source has followed.
    pub id: u64,
    pub outputs: Vec<Output>,
}

/// Sends an update whenever any source has one. Never returns.
pub async fn run(
    purpose: Purpose,
    sandbox: watch::Receiver<Sandbox>,
    requests: watch::Receiver<SourcesRequest>,
    updates: Sink<SourcesUpdate>,
) {
    let (outputs, mut received) = Sink::channel();
    let mut sources = Sources { tasks: JoinSet::new(), requests, outputs };
    sources.start(HardwareLabels::default());
    sources.start(Files::default());
    match purpose {
        Purpose::Validate => {}
        Purpose::Render => sources.start(Commands::run_once(sandbox)),
        Purpose::Run { state, successes, events } => {
            let kernel_log = KernelLog::default();
            sources.start(Commands::new(sandbox.clone(), &successes));
            // Before the kernel's log is followed, so that no check misses the first messages.
            sources.start(Checks::new(sandbox, kernel_log.clone(), successes));
            sources.start(Kernel::new(kernel_log, state, events));
        }
    }

    let mut ids = vec![0; sources.tasks.len()];
    let mut outputs = vec![Output::default(); sources.tasks.len()];
    while let Some((index, id, output)) = received.recv().await {
        ids[index] = id;
        outputs[index] = output;
        updates.send(SourcesUpdate {
            id: ids.iter().copied().min().unwrap_or(id),
            outputs: outputs.clone(),
        });
    }
}

pub async fn read_once(
    config: &Arc<AgentConfig>,
    sandbox: Sandbox,
    purpose: Purpose,
) -> Vec<Output> {
    let (_sandbox, sandbox) = watch::channel(sandbox);
    let (_requests, requests) = watch::channel(SourcesRequest { id: 1, config: config.clone() });
    let (updates, mut received) = Sink::channel();
    let _task = Task::spawn(run(purpose, sandbox, requests, updates));
    while let Some(update) = received.recv().await {
        if update.id == 1 {
            return update.outputs;
        }
    }
    Vec::new()
}

struct Sources {
    tasks: JoinSet<()>,
    requests: watch::Receiver<SourcesRequest>,
    /// Takes a source's index, the request that it has followed, and its output.
    outputs: Sink<(usize, u64, Output)>,
}

impl Sources {
    fn start(&mut self, mut source: impl Source) {
        let index = self.tasks.len();
        let mut requests = self.requests.clone();
        let outputs = self.outputs.clone();
        self.tasks.spawn(async move {
            loop {
                let request = requests.borrow_and_update().clone();
                source.refresh(&request.config).await;
                loop {
                    outputs.send((index, request.id, source.output()));
                    tokio::select! {
                        Ok(()) = requests.changed() => break,
                        () = source.changed() => {}
                    }
                }
            }
        });
    }
}
