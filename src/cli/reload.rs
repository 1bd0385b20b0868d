//! `hostlet reload`. Unlike SIGHUP, it waits for the outcome, so `systemctl reload` can fail.

use super::{
    command::{CommandResult, Failed},
    options::Options,
};
use crate::agent::control;

pub fn run(options: &Options) -> CommandResult {
    options.ask_agent(control::reload)?.map_err(Failed::Configuration)
}
