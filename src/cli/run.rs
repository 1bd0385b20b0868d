//! `hostlet run`.

use clap::Args;

use super::{CommandResult, Options, block_on, embedded, options::Setup};
use crate::{agent, runtime::logging};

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
    let Setup { name, configuration, state } = options.setup()?;
    logging::start();
    logging::set_node(&name);

    block_on(agent::run(name, configuration, state))
}
