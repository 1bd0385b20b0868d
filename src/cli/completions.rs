//! `hostlet completions`.

use clap::{Args, Command};
use clap_complete::Shell;

use super::command::{CommandResult, print};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The shell that will read them
    shell: Shell,
}

pub fn run(arguments: &Arguments, mut command: Command) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "hostlet", &mut script);
    print(script)
}
