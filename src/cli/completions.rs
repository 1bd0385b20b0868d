//! `hostlet completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Cli, CommandResult, print};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The shell that will read them
    shell: Shell,
}

pub fn run(arguments: &Arguments) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Cli::command(), "hostlet", &mut script);
    print(script)
}
