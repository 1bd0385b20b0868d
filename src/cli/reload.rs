//! `hostlet reload`. Unlike SIGHUP, it waits for the outcome, so `systemctl reload` can fail.

use super::{Failed, Options, Outcome};
use crate::agent::control;

pub fn run(options: &Options) -> Outcome {
    options.ask_agent(control::reload)?.map_err(Failed::Configuration)
}
