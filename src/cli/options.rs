//! The options that every command shares, and what follows from them.

use std::{io, path::PathBuf};

use clap::{Args, ValueHint};

use super::{CommandResult, Failed};
use crate::{
    agent::{
        control,
        registration::{self, StoredRegistration},
    },
    config::{Location, Settings},
    host,
    model::{
        facts::System,
        names::NodeName,
        problem::{Problem, Reason},
    },
    runtime::{configuration::Configuration, state::StateDir},
};

#[derive(Debug, Clone, Args)]
pub struct Options {
    /// The configuration. Drop-ins are in the folder beside it, named like it with .d
    /// [default: /etc/hostlet/hostlet.toml]
    #[arg(long, short, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub config: Option<PathBuf>,

    /// Where state is kept, instead of the configuration's state_dir [default: /var/lib/hostlet]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub state_dir: Option<PathBuf>,
}

/// This host's configuration, and what it makes of the host.
pub struct Setup {
    pub name: NodeName,
    pub configuration: Configuration,
    pub state: StateDir,
}

impl Options {
    /// With no --config, the file that the running agent has, such as an embedded one's.
    pub fn or_the_agents(&self) -> Self {
        let running = || control::status(&self.state(None)).ok()?.about.config;
        Self { config: self.config.clone().or_else(running), ..self.clone() }
    }

    pub fn configuration(&self) -> CommandResult<Configuration> {
        Ok(Configuration::load(Location::new(self.config.clone()))?)
    }

    pub fn state(&self, settings: Option<&Settings>) -> StateDir {
        let chosen = self.state_dir.clone().or_else(|| settings?.state_dir.clone());
        chosen.map_or_else(StateDir::usual, StateDir::at)
    }

    pub fn setup(&self) -> CommandResult<Setup> {
        let configuration = self.configuration()?;
        let state = self.state(Some(&configuration.settings));
        let system = host::facts::system(&System::default());
        let name = registration::node_name(
            &configuration.settings,
            StoredRegistration::load(&state),
            &system,
        );
        Ok(Setup { name: name.map_err(Failed::Configuration)?, configuration, state })
    }

    /// Puts a question to the running agent. That works with a broken file too, which is when
    /// it matters most.
    pub fn ask_agent<T>(&self, ask: impl Fn(&StateDir) -> io::Result<T>) -> CommandResult<T> {
        let location = Location::new(self.config.clone());
        let named = || location.read().ok()?.state_dir();
        let state =
            self.state_dir.clone().or_else(named).map_or_else(StateDir::usual, StateDir::at);
        ask(&state).or_else(|error| {
            let folder = state.path().display();
            let (cause, remedy) = match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    (format!("{folder} is not yours to read"), "Use sudo.")
                }
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                    self.configuration()?;
                    let cause = format!("No agent is running with the state folder {folder}");
                    (cause, "Start it, or give the --config or --state-dir that it runs with.")
                }
                _ => (format!("The agent does not answer: {error}"), "Read its log."),
            };
            Err(Problem::new(Reason::NoAgent, cause, remedy).into())
        })
    }
}
