//! `hostlet run`.

use super::{Options, Outcome, block_on, options::Setup};
use crate::{agent, service::logging};

pub fn run(options: &Options) -> Outcome {
    let Setup { name, configuration, state } = options.setup()?;
    logging::start(&[("NODE", name.as_str())]);
    block_on(agent::run(name, configuration, state))
}
