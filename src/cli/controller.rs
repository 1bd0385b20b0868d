//! `hostlet controller`.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tracing::info;

use super::{
    command::{CommandResult, Failed, block_on, raise_descriptor_limit},
    options::Options,
};
use crate::{
    cluster::{Client, CredentialFiles},
    config::{ControllerConfig, ServiceConfig},
    controller::{self, Controller, credential},
    host,
    model::{VERSION, facts::System, problem::Problem},
    node,
    runtime::{
        config_watcher::{ConfigUpdate, ConfigWatcher, Trigger},
        logging, signals,
        sink::Sink,
        supervisor::{Health, Supervisor},
        task::Task,
    },
};

pub fn run(options: &Options) -> CommandResult {
    let watcher = options.watch_config::<ControllerConfig>()?;
    let credential = credential::load(&watcher.config, &mut CredentialFiles::default())
        .map_err(Failed::Configuration)?;
    let holder = node::new_holder(&host::facts::system(&System::default()).host_name);
    logging::start();
    raise_descriptor_limit();
    let headline = format!("Controller for {}", credential.server);
    info!("hostlet {VERSION}. {headline}, as {credential}.");
    block_on(async {
        let (supervisor, health) = Supervisor::new();
        let (config, _reloading) = follow_config(watcher, &health, Clone::clone)?;
        let controller = Controller::new(Client::new(credential), &health, holder);
        let work = async {
            tokio::join!(
                controller::run(&controller, config.clone()),
                credential::follow(&controller, config.clone())
            );
        };
        supervisor.run(&headline, work).await?;
        controller::resign(&controller).await;
        Ok(())
    })
}

/// Reloads until the task is dropped. `part` picks the controller's settings from the service's.
pub fn follow_config<C: ServiceConfig>(
    watcher: ConfigWatcher<C>,
    health: &Health,
    part: fn(&C) -> ControllerConfig,
) -> Result<(watch::Receiver<Arc<ControllerConfig>>, Task), Problem> {
    let (sender, config) = watch::channel(Arc::new(part(&watcher.config)));
    let problem = health.problem_slot();
    let updates = Sink::new(move |(update, _): (ConfigUpdate<C>, _)| {
        problem.set(update.problem);
        if update.trigger != Trigger::Resync {
            sender.send_replace(Arc::new(part(&update.config)));
        }
    });
    // Only the agent has a control socket to ask through.
    let (_, requests) = mpsc::channel(1);
    Ok((config, Task::spawn(watcher.run(signals::hangups()?, requests, updates))))
}
