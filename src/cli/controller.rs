//! `hostlet controller`.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::watch;
use tracing::info;

use super::{CommandResult, Failed, block_on, options::Options};
use crate::{
    cluster::Client,
    controller::{Controller, credential},
    model::VERSION,
    node,
    runtime::{logging, signals, systemd, vitals::Monitor},
};

pub fn run(options: &Options) -> CommandResult {
    let configuration = options.configuration()?;
    let credential = credential::load(&configuration.settings).map_err(Failed::Configuration)?;
    logging::start();
    allow_many_connections();
    let headline = format!("Controller for {}", credential.server);
    info!("hostlet {VERSION}. {headline}, as {credential}.");
    block_on(async {
        let controller = Controller {
            client: Client::new(credential),
            monitor: Monitor::default(),
            holder: node::new_holder(),
        };
        let settings = watch::Sender::new(configuration.settings.clone());
        let hangups = signals::hangups()?;
        let work = async {
            tokio::join!(
                controller.run(settings.subscribe()),
                credential::follow(&controller, settings.subscribe()),
                configuration.publish(&settings, hangups, &controller.monitor),
            );
        };
        systemd::serve_until_stopped(&headline, &controller.monitor, work).await?;
        controller.resign().await;
        Ok(())
    })
}

/// Each host takes a connection. If the limit cannot be raised, a small fleet still fits.
pub fn allow_many_connections() {
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, most)| {
        if soft < most { setrlimit(Resource::RLIMIT_NOFILE, most, most) } else { Ok(()) }
    });
}
