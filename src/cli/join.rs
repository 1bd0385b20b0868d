//! `hostlet join`.

use std::{cell::RefCell, path::PathBuf, time::Duration};

use clap::{Args, ValueHint};

use super::{
    command::{CommandResult, Failed, block_on, duration, say},
    options::{Options, Setup},
    status,
};
use crate::{
    agent::{control, credential},
    cluster::{Client, Credential, CredentialFiles, Server, paths},
    config::{AgentConfig, JoinConfig, TokenSource, Trust},
    identity::{self, Joiner, store},
    model::{
        meta::Partial,
        names::NodeName,
        problem::{Problem, Reason},
        token::KeyHash,
    },
};

const REGISTRATION_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub struct Arguments {
    /// The API server or registry, as HOST:PORT. Without it, the configuration's [join] is used
    server: Option<String>,
    /// The bootstrap token. Other users can see an argument, so prefer the variable or a file
    #[arg(long, env = "HOSTLET_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "server")]
    token_file: Option<PathBuf>,
    /// The hash of the cluster's CA, as sha256:HEX. May be repeated
    #[arg(long, value_name = "HASH", value_delimiter = ',', requires = "server")]
    discovery_token_ca_cert_hash: Vec<KeyHash>,
    /// The cluster's CA itself, in PEM, instead of its hash
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "server")]
    #[arg(conflicts_with = "discovery_token_ca_cert_hash")]
    ca_file: Option<PathBuf>,
    /// How long to wait for the certificate
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "5m")]
    timeout: Duration,
}

fn usage(cause: &str, remedy: &str) -> Failed {
    Failed::Usage(Problem::new(Reason::Usage, cause, remedy))
}

impl Arguments {
    fn join_config(&self, config: &AgentConfig) -> CommandResult<Option<JoinConfig>> {
        let Some(server) = self.server.clone() else { return Ok(config.join.clone()) };
        if config.kubeconfig.is_some() {
            let cause = "cluster.kubeconfig is set, so the agent would not use the new credential";
            return Err(Failed::Configuration(Problem::new(
                Reason::BadConfiguration,
                cause,
                "Remove it, and join again.",
            )));
        }
        let token = match (&self.token_file, &self.token) {
            (Some(file), _) => TokenSource::File(file.clone()),
            // Not left to clap, which would quote it.
            (_, Some(text)) => {
                TokenSource::Given(text.parse().map_err(|rule| usage(rule, "Copy it again."))?)
            }
            _ => {
                return Err(usage(
                    "There is no token",
                    "Give --token, --token-file or HOSTLET_TOKEN.",
                ));
            }
        };
        let trust = match (&self.ca_file, &self.discovery_token_ca_cert_hash[..]) {
            (Some(file), _) => Trust::File(file.clone()),
            (_, []) => {
                return Err(usage(
                    "Nothing identifies the cluster",
                    "Give --discovery-token-ca-cert-hash or --ca-file.",
                ));
            }
            (_, hashes) => Trust::Hashes(hashes.to_vec()),
        };
        Ok(Some(JoinConfig { server, token, trust }))
    }
}

pub fn run(options: &Options, arguments: &Arguments) -> CommandResult {
    let Setup { name, config, state, system } = options.setup()?;
    let config = &*config;
    let join_config = arguments.join_config(config)?;
    state
        .create()
        .and_then(|()| std::fs::read_dir(state.path()))
        .map_err(|error| state.problem(&error))?;
    let held = credential::load(config, &state, &mut CredentialFiles::default()).ok();
    if held.is_none() && join_config.is_none() {
        return Err(usage(
            "There is no cluster to join",
            "Give the arguments that `kubeadm token create --print-join-command` prints.",
        ));
    }
    block_on(async {
        match (join_config, held) {
            (Some(join_config), Some(held)) if is_joined(&join_config, &held, &name).await => {
                say(&format!("Already joined {} as {held}.", held.server));
            }
            (Some(join_config), _) => {
                let obstacle = RefCell::new(Problem::new(
                    Reason::Timeout,
                    "Joining took too long",
                    "Try again.",
                ));
                let waiting = |problem: Problem| {
                    say(&format!("Waiting. {problem}"));
                    obstacle.replace(problem);
                };
                let joiner = Joiner { name: name.clone(), mode: config.node.mode, system };
                let joining = identity::join(&join_config, &joiner, &state, say, waiting);
                tokio::time::timeout(arguments.timeout, joining)
                    .await
                    .map_err(|_| obstacle.borrow().clone())??;
                say(&format!(
                    "Joined as {}. It is stored in {}.",
                    store::load(&state)?,
                    store::path(&state).display()
                ));
            }
            (None, _) => {}
        }
        store::set_left(&state, false)
    })?;
    if control::reload(&state).is_err() {
        say("No agent is running. Start it with `systemctl start hostlet`, or `hostlet run`.");
        return Ok(());
    }
    let report = status::wait_until(options, REGISTRATION_WAIT, |report| report.registered)?;
    say(&format!("{}.", report.headline()));
    report.problems.iter().for_each(|problem| say(&problem.to_string()));
    Ok(())
}

/// Whether `held` is for this cluster and this Node, and works.
async fn is_joined(join_config: &JoinConfig, held: &Credential, name: &NodeName) -> bool {
    let same_authority = match &join_config.trust {
        Trust::Hashes(pins) => held.roots.pinned(pins).is_some(),
        Trust::File(file) => {
            CredentialFiles::default().roots(file).is_ok_and(|roots| roots == held.roots)
        }
    };
    same_authority
        && Server::parse(&join_config.server, None).as_ref() == Some(&held.server)
        && held.node_name() == Some(name.as_str())
        && Client::new(held.clone()).find::<Partial>(&paths::node(name)).await.is_ok()
}
