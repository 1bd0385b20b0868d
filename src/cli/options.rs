//! The options that every command shares, and what follows from them.

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::{Args, ValueHint};
use nix::unistd::geteuid;

use super::command::CommandResult;
use crate::{
    agent::{
        control, credential,
        registration::{self, StoredRegistration},
    },
    checks::command::Sandbox,
    cluster::CredentialFiles,
    config::{AgentConfig, Files, Location, ServiceConfig},
    host,
    model::{
        facts::System,
        names::NodeName,
        problem::{Problem, Reason},
    },
    runtime::{config_watcher::ConfigWatcher, state::StateDir},
};

const PACKAGED_REGISTRY_STATE: &str = "/var/lib/hostlet-registry";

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

/// Whose state folder is wanted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Service {
    Agent,
    Registry,
    Embedded,
}

/// This host's configuration as an agent, and what that makes of the host.
pub struct Setup {
    pub name: NodeName,
    pub config: Arc<AgentConfig>,
    pub state: StateDir,
    pub system: System,
}

impl Options {
    /// With no --config, the file that the running agent has, such as an embedded one's.
    pub fn or_the_agents(&self) -> Self {
        let running = || control::status(&self.state(Service::Agent).ok()?).ok()?.config;
        Self { config: self.config.clone().or_else(running), ..self.clone() }
    }

    pub fn location(&self) -> Location {
        Location::new(self.config.clone())
    }

    pub fn files(&self) -> CommandResult<Files> {
        Ok(self.location().read()?)
    }

    pub fn watch_config<C: ServiceConfig>(&self) -> CommandResult<ConfigWatcher<C>> {
        Ok(ConfigWatcher::new(self.location(), self.files()?, Files::parse)?)
    }

    /// --state-dir, else the configuration's `state_dir`, else the service's default. It works
    /// with a file that has errors too, which is when `status` matters most.
    pub fn state(&self, service: Service) -> Result<StateDir, Problem> {
        // Without --config, the file is the packaged agent's, and so is the folder that it names.
        let file_applies = match service {
            _ if self.config.is_some() => true,
            Service::Agent => true,
            Service::Registry => !Path::new(PACKAGED_REGISTRY_STATE).exists(),
            Service::Embedded => false,
        };
        let configured =
            || if file_applies { self.location().read().ok()?.state_dir() } else { None };
        if let Some(chosen) = self.state_dir.clone().or_else(configured) {
            return Ok(StateDir::at(chosen));
        }
        match service {
            Service::Agent => Ok(StateDir::packaged_or_personal("/var/lib/hostlet")),
            Service::Registry => Ok(StateDir::packaged_or_personal(PACKAGED_REGISTRY_STATE)),
            Service::Embedded => StateDir::personal().ok_or_else(|| {
                Problem::new(Reason::StateFolder, "This user has no home", "Give --state-dir.")
            }),
        }
    }

    pub fn setup(&self) -> CommandResult<Setup> {
        Ok(Setup::of(self.files()?.parse()?, self.state(Service::Agent)?)?)
    }

    /// Puts a question to the running agent.
    pub fn ask_agent<T>(&self, ask: impl Fn(&StateDir) -> io::Result<T>) -> CommandResult<T> {
        let state = self.state(Service::Agent)?;
        let error = match ask(&state) {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let folder = state.path().display();
        let (cause, remedy) = match error.kind() {
            io::ErrorKind::PermissionDenied => {
                (format!("{folder} is not yours to read"), "Use sudo.")
            }
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                // A bad file is the likeliest reason for that, and the more useful error.
                self.files()?.parse::<AgentConfig>()?;
                let cause = format!("No agent is running with the state folder {folder}");
                (cause, "Start it, or give the --config or --state-dir that it runs with.")
            }
            _ => (format!("The agent does not answer: {error}"), "Read its log."),
        };
        Err(Problem::new(Reason::NoAgent, cause, remedy).into())
    }
}

impl Setup {
    pub fn of(config: AgentConfig, state: StateDir) -> Result<Self, Problem> {
        let system = host::facts::system(&System::default());
        let name =
            registration::node_name(&config, StoredRegistration::load(&state)?.as_ref(), &system)?;
        Ok(Self { name, config: Arc::new(config), state, system })
    }

    /// What label commands run under. For root it has the agent's user, who owns the state folder:
    /// the commands are written for that user, and the agent may have named the file.
    pub fn sandbox(&self) -> Sandbox {
        let mut files = CredentialFiles::default();
        let _ = credential::load(&self.config, &self.state, &mut files);
        let user = match std::fs::metadata(self.state.path()) {
            Ok(folder) if geteuid().is_root() && folder.uid() != 0 => {
                Some((folder.uid().into(), folder.gid().into()))
            }
            _ => None,
        };
        Sandbox { secrets: credential::secrets(&self.config, &self.state, &files.secrets), user }
    }
}
