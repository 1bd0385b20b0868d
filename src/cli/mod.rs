//! The command line: one file a command.

mod check;
mod completions;
mod controller;
mod doctor;
mod embedded;
mod join;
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
    time::Duration,
};

use clap::{Parser, Subcommand};

use self::options::Options;
use crate::{
    config::ConfigError,
    model::problem::{Problem, Reason},
    runtime::{logging, systemd},
};

/// `EX_CONFIG` of sysexits.h. systemd does not restart on it.
const BAD_CONFIGURATION: u8 = 78;

/// Makes this Linux host a live Kubernetes Node, and keeps that Node true.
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
    Join(join::Arguments),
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

#[derive(Debug)]
enum Failed {
    Configuration(Problem),
    Usage(Problem),
    Otherwise(Problem),
    /// The command has printed all there is to say.
    Quietly,
}

type CommandResult<T = ()> = Result<T, Failed>;

impl From<ConfigError> for Failed {
    fn from(error: ConfigError) -> Self {
        Self::Configuration(error.problem())
    }
}

impl From<Problem> for Failed {
    fn from(problem: Problem) -> Self {
        Self::Otherwise(problem)
    }
}

pub fn main() -> ExitCode {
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
        Command::Completions(arguments) => completions::run(&arguments),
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
    systemd::status(&problem.to_string());
    ExitCode::from(code)
}

/// Writes a command's result. A reader that has gone, as `head` does, is no error.
fn print(text: impl AsRef<[u8]>) -> CommandResult {
    match io::stdout().write_all(text.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Problem::new(Reason::Output, format!("Cannot write the output: {error}"), "")
                .into())
        }
        _ => Ok(()),
    }
}

/// Tells the operator how a command is getting on.
fn say(line: &str) {
    let _ = print(format!("{line}\n"));
}

/// Runs `work` on one thread, and does not wait for a blocked read when it is done.
fn block_on<T>(work: impl Future<Output = Result<T, Problem>>) -> CommandResult<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Past the resync timer, so that its workers are not started anew each time.
        .thread_keep_alive(Duration::from_secs(90))
        .build()
        .map_err(|error| Problem::new(Reason::Runtime, format!("Cannot start: {error}"), ""))?;
    let result = runtime.block_on(Box::pin(work));
    runtime.shutdown_background();
    Ok(result?)
}

/// Reads an argument such as `30s`. A bare number is seconds.
fn duration(text: &str) -> Result<Duration, &'static str> {
    let with_unit = || text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    let duration = text.parse().ok().map(Duration::from_secs).or_else(with_unit);
    let century = Duration::from_secs(100 * 365 * 24 * 3600);
    duration.filter(|&duration| duration <= century).ok_or("expected a time such as 30s, 5m or 24h")
}
