//! `hostlet run`.

use clap::Args;

use super::{
    command::{AGENT_DESCRIPTORS, CommandResult, block_on, raise_descriptor_limit_to},
    embedded,
    options::{Options, Service},
};
use crate::{
    agent::{self, Startup},
    runtime::logging,
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// Register with a private registry on loopback: no cluster, file or root is needed.
    /// State is kept under $XDG_STATE_HOME/hostlet
    #[arg(long)]
    embedded: bool,
}

pub fn run(options: &Options, arguments: &Arguments) -> CommandResult {
    if arguments.embedded {
        return embedded::run(options);
    }
    let config = options.watch_config()?;
    let startup = Startup::read(options.state(Service::Agent)?)?;
    logging::start();
    raise_descriptor_limit_to(AGENT_DESCRIPTORS);
    block_on(agent::run(config, startup))
}
