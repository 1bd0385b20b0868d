//! `hostlet join`.

use std::{cell::RefCell, path::PathBuf, time::Duration};

use clap::{Args, ValueHint};

use super::{
    command::{CommandResult, Failed, block_on, duration, say},
    kubeadm_flags::{self, KubeadmFlags},
    options::{Options, Setup},
    status,
};
use crate::{
    agent::{control, credential},
    cluster::{Client, Credential, CredentialFiles, Server, kubeconfig, paths},
    config::{AgentConfig, JoinConfig, TokenSource, Trust},
    identity::{self, Joiner, store},
    model::{
        meta::Partial,
        names::NodeName,
        problem::{Problem, Reason},
        token::{JoinToken, KeyHash},
    },
    pki::Roots,
    runtime::state::StateDir,
};

const REGISTRATION_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
#[command(args = kubeadm_flags::ignored())]
pub struct Arguments {
    /// The API server or registry, as HOST:PORT. Without it, the configuration's [join] is used
    server: Option<String>,
    /// A bootstrap or k3s token, or with --ca-file any bearer token. Other users can see an argument, so prefer the variable or a file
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
    /// A bootstrap kubeconfig, instead of the server, the token and the CA
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "server")]
    kubeconfig: Option<PathBuf>,
    /// How long to wait for the certificate
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "5m")]
    timeout: Duration,
    #[command(flatten)]
    kubeadm: KubeadmFlags,
}

/// What the host has been given to join with.
enum Invitation {
    Token(JoinConfig),
    Kubeconfig(Box<Credential>),
}

fn usage(cause: &str, remedy: &str) -> Failed {
    Failed::Usage(Problem::new(Reason::Usage, cause, remedy))
}

impl Arguments {
    fn invitation(
        &self,
        config: &AgentConfig,
        name: &NodeName,
    ) -> CommandResult<Option<Invitation>> {
        let token = self.kubeadm.token(name).map_err(Failed::Usage)?.or(self.token.as_deref());
        if config.kubeconfig.is_some() && (self.server.is_some() || self.kubeconfig.is_some()) {
            let cause = "cluster.kubeconfig is set, so the agent would not use the new credential";
            return Err(Failed::Configuration(Problem::new(
                Reason::BadConfiguration,
                cause,
                "Remove it, and join again.",
            )));
        }
        if let Some(file) = &self.kubeconfig {
            let bootstrap = kubeconfig::load(file, &mut CredentialFiles::default())?;
            return Ok(Some(Invitation::Kubeconfig(Box::new(bootstrap))));
        }
        let Some(server) = self.server.clone() else {
            return Ok(config.join.clone().map(Invitation::Token));
        };
        let token = match (&self.token_file, token) {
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
            (_, []) => Trust::InToken,
            (_, hashes) => Trust::Hashes(hashes.to_vec()),
        };
        Ok(Some(Invitation::Token(JoinConfig { server, token, trust })))
    }

    fn explain(&self, mut problem: Problem) -> Failed {
        let has_no_port = self.server.as_ref().is_some_and(|server| {
            server.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_err())
        });
        if problem.reason == Reason::ApiUnavailable && has_no_port {
            problem.remedy =
                "No port was given, so it is 443. For kubeadm and the registry, add :6443.".into();
        }
        if problem.reason == Reason::Usage { Failed::Usage(problem) } else { problem.into() }
    }
}

async fn join(
    invitation: Invitation,
    joiner: &Joiner,
    state: &StateDir,
    limit: Duration,
) -> Result<(), Problem> {
    let obstacle =
        RefCell::new(Problem::new(Reason::Timeout, "Joining took too long", "Try again."));
    let waiting = |problem: Problem| {
        say(&format!("Waiting. {problem}"));
        obstacle.replace(problem);
    };
    let joining = async {
        let bootstrap = match invitation {
            Invitation::Token(config) => identity::bootstrap_credential(&config, state).await?,
            Invitation::Kubeconfig(bootstrap) => *bootstrap,
        };
        identity::join(bootstrap, joiner, state, say, waiting).await
    };
    tokio::time::timeout(limit, joining).await.map_err(|_| obstacle.borrow().clone())??;
    say(&format!(
        "Joined as {}. It is stored in {}.",
        store::load(state)?,
        store::path(state).display()
    ));
    Ok(())
}

pub fn run(options: &Options, arguments: &Arguments) -> CommandResult {
    let Setup { name, config, state, system } = options.setup()?;
    let invitation = arguments.invitation(&config, &name)?;
    state
        .create()
        .and_then(|()| std::fs::read_dir(state.path()))
        .map_err(|error| state.problem(&error))?;
    let held = credential::load(&config, &state, &mut CredentialFiles::default()).ok();
    if held.is_none() && invitation.is_none() {
        return Err(usage(
            "There is no cluster to join",
            "Give the arguments that `kubeadm token create --print-join-command` prints.",
        ));
    }
    let joiner = Joiner { name, mode: config.node.mode, system };
    block_on(async {
        match (invitation, held) {
            (Some(invitation), Some(held)) if is_joined(&invitation, &held, &joiner.name).await => {
                say(&format!("Already joined {} as {held}.", held.server));
            }
            (Some(invitation), _) => join(invitation, &joiner, &state, arguments.timeout).await?,
            (None, _) => {}
        }
        store::set_left(&state, false)
    })
    .map_err(|failed| match failed {
        Failed::Otherwise(problem) => arguments.explain(problem),
        other => other,
    })?;
    if control::reload(&state).is_err() {
        say("No agent is running. Start it with `systemctl start hostlet`, or `hostlet run`.");
        return Ok(());
    }
    // The old credential's refusal stays on the list until a request with the new one succeeds.
    let is_about_the_old_credential = |problem: &Problem| {
        matches!(problem.reason, Reason::Unauthorized | Reason::CertificateExpired)
    };
    let report = status::wait_until(options, REGISTRATION_WAIT, |report| {
        report.registered && !report.problems.iter().any(is_about_the_old_credential)
    })?;
    say(&format!("{}.", report.headline()));
    report.problems.iter().for_each(|problem| say(&problem.to_string()));
    Ok(())
}

/// Whether `held` is for this cluster and this Node, and works.
async fn is_joined(invitation: &Invitation, held: &Credential, name: &NodeName) -> bool {
    let (server, same_authority) = match invitation {
        Invitation::Kubeconfig(bootstrap) => {
            (Some(bootstrap.server.clone()), bootstrap.roots == held.roots)
        }
        Invitation::Token(config) => {
            (Server::parse(&config.server, None), names_authority(config, &held.roots))
        }
    };
    same_authority
        && server.is_some_and(|server| server.to_string() == held.server.to_string())
        && held.node_name() == Some(name.as_str())
        && Client::new(held.clone()).find::<Partial>(&paths::node(name)).await.is_ok()
}

fn names_authority(config: &JoinConfig, roots: &Roots) -> bool {
    match &config.trust {
        Trust::Hashes(pins) => roots.pinned(pins).is_some(),
        Trust::File(file) => {
            CredentialFiles::default().roots(file).is_ok_and(|named| named == *roots)
        }
        Trust::InToken => {
            matches!(identity::read_token(config.token.clone()), Ok(JoinToken::K3s { ca_hash, .. }) if roots.vouched_for_by_k3s(&ca_hash).is_some())
        }
    }
}
