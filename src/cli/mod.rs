//! The command line: one file a command.

#![expect(clippy::disallowed_methods, reason = "a command may block before it starts a service")]

mod check;
mod command;
mod completions;
mod controller;
mod doctor;
mod embedded;
mod join;
mod kubeadm_flags;
mod leave;
mod manifests;
mod options;
mod peephole;
mod registry;
mod reload;
mod render;
mod run;
mod status;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};

use self::{command::Failed, options::Options};
use crate::runtime::{
    allocator, logging,
    systemd::{self, Phase},
};

/// `EX_CONFIG` of sysexits.h. systemd does not restart on it.
const BAD_CONFIGURATION: u8 = 78;

/// Registers this Linux host as a Kubernetes Node, and keeps that Node up to date.
///
/// hostlet runs no pods. It reports the host's capacity, addresses and health, keeps labels,
/// annotations, taints and extended resources in step with a file, and serves the kubelet's
/// read-only API behind the cluster's RBAC.
#[derive(Debug, Parser)]
#[command(name = "hostlet", version, after_long_help = EXIT_STATUS, max_term_width = 100)]
pub struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUS: &str =
    "Exit status: 0 success, 78 bad configuration, 2 bad usage, 1 anything else.";

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the agent. SIGHUP reloads the configuration; SIGTERM stops it
    Run(run::Arguments),
    /// Validate the configuration, without the network
    Check,
    /// Print the Node that would be registered
    Render(render::Arguments),
    /// Ask the running agent how it is. Exits 0 only if it is registered and current
    Status(status::Arguments),
    /// Have the running agent apply its configuration, and fail if that is not valid
    Reload,
    /// Get this host a credential. The arguments of `kubeadm join` work as they are
    Join(Box<join::Arguments>),
    /// Stop registering until the next join, and remove what hostlet put in the cluster
    Leave,
    /// Find what stops or endangers registration, and print each fix
    Doctor(doctor::Arguments),
    /// Run the cluster-side half: NodeSets, and hosts that cannot run the agent
    Controller,
    /// Print the NodeSet CRD, and the RBAC for the user or service account hostlet-controller
    Manifests(manifests::Arguments),
    /// The built-in registry, for hosts that have no cluster
    #[command(subcommand)]
    Registry(registry::Command),
    /// Show the confined agent what its sandbox hides. Only systemd starts this
    #[command(hide = true)]
    Peephole,
    /// Print completions for a shell
    Completions(completions::Arguments),
}

pub fn main() -> ExitCode {
    allocator::share_one_arena();
    let Cli { options, command } = Cli::parse();
    let outcome = match command {
        Command::Run(arguments) => run::run(&options, &arguments),
        Command::Registry(command) => registry::run(&options, &command),
        Command::Controller => controller::run(&options),
        Command::Manifests(arguments) => manifests::run(&arguments),
        Command::Peephole => peephole::run(),
        Command::Check => check::run(&options.or_the_agents()),
        Command::Render(arguments) => render::run(&options.or_the_agents(), &arguments),
        Command::Status(arguments) => status::run(&options, &arguments),
        Command::Reload => reload::run(&options),
        Command::Join(arguments) => join::run(&options, &arguments),
        Command::Leave => leave::run(&options),
        Command::Doctor(arguments) => doctor::run(&options.or_the_agents(), &arguments),
        Command::Completions(arguments) => completions::run(&arguments, Cli::command()),
    };
    logging::flush();
    let (code, problem) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failed::Quietly) => return ExitCode::FAILURE,
        Err(Failed::Configuration(problem)) => (BAD_CONFIGURATION, problem),
        Err(Failed::Usage(problem)) => (2, problem),
        Err(Failed::Otherwise(problem)) => (1, problem),
    };
    if logging::stderr_is_journal() {
        logging::start();
        tracing::error!(reason = %problem.reason, "{problem}");
        logging::flush();
    } else {
        let _ = writeln!(io::stderr(), "error: {}.\n{}", problem.cause, problem.remedy);
    }
    systemd::notify(Phase::Starting, &problem.to_string(), false);
    ExitCode::from(code)
}
