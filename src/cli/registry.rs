//! `hostlet registry`.

use std::{path::PathBuf, time::Duration};

use clap::{ArgGroup, Subcommand, ValueEnum, ValueHint};
use jiff::{SignedDuration, Timestamp};
use tracing::info;

use super::{
    command::{CommandResult, block_on, duration, print, raise_descriptor_limit, say},
    controller::follow_config,
    options::{Options, Service},
};
use crate::{
    cluster::{Client, Credential, kubeconfig},
    config::{Listen, RegistryConfig},
    controller::{self, Controller},
    https,
    model::{
        VERSION,
        names::NodeName,
        problem::{Problem, Reason},
        text::abbreviate_list,
    },
    pki::{
        authority::Grant,
        discovery,
        issue::{BACKDATE, YEAR},
    },
    registry::{self, Running, certificates, database::Database, integrity, policy},
    runtime::{
        logging,
        state::StateDir,
        supervisor::{Health, Supervisor},
    },
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run the registry. Its state folder is /var/lib/hostlet-registry unless another is given
    Serve {
        /// A port, or an address and a port [default: port 6443 on every address]
        #[arg(long, value_name = "ADDR")]
        listen: Option<Listen>,
    },
    /// Print a `hostlet join` command with a new token
    Token {
        /// How long the token lasts
        #[arg(long, value_name = "TIME", value_parser = duration, default_value = "24h")]
        ttl: Duration,
    },
    /// Print a kubeconfig with a new credential
    Kubeconfig {
        /// What it may do
        #[arg(long, value_enum, default_value = "read-only")]
        role: Role,
        /// The name by which it can be revoked [default: the role's]
        #[arg(long, value_name = "NAME")]
        user: Option<NodeName>,
        /// How long it lasts
        #[arg(long, value_name = "TIME", value_parser = duration, default_value = "8760h")]
        ttl: Duration,
    },
    /// Void every certificate that a host or a user has now, or a token
    #[command(group(ArgGroup::new("what").required(true)))]
    Revoke {
        /// The Node of a lost host
        #[arg(group = "what")]
        node: Option<NodeName>,
        /// A user of `registry kubeconfig`, or hostlet:admin for the folder's admin.kubeconfig
        #[arg(long, group = "what", value_name = "NAME", value_parser = revocable_user)]
        user: Option<String>,
        /// A token's first six characters
        #[arg(long, group = "what", value_name = "ID")]
        token: Option<String>,
    },
    /// Copy the whole registry, its CA key too, to a new file. It may be running
    Backup {
        /// The file to make
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,
    },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Role {
    /// Everything
    Admin,
    /// Read every object, but no host's endpoint
    ReadOnly,
    /// List Nodes, and read their metrics, stats and health
    Scraper,
}

pub fn run(options: &Options, command: &Command) -> CommandResult {
    let folder = registry::folder(&options.state(Service::Registry)?);
    let open = || Database::open(&folder);
    match command {
        Command::Serve { listen } => serve(options, &folder, *listen),
        Command::Token { ttl } => token(open()?, *ttl),
        Command::Kubeconfig { role, user, ttl } => credential(open()?, *role, user.as_ref(), *ttl),
        Command::Revoke { token: Some(id), .. } => {
            if !open()?.remove_token(id.split('.').next().unwrap_or(id))? {
                return Err(Problem::new(
                    Reason::NoToken,
                    "There is no such token",
                    "Give its first six characters.",
                )
                .into());
            }
            wait_for_the_server();
            print("The token is void.\n")
        }
        Command::Revoke { node: Some(node), .. } => {
            let mut database = open()?;
            let is_known =
                database.has_node(node.as_str())? || database.has_issued_to(&node.user())?;
            revoke(database, &node.user(), is_known)
        }
        Command::Revoke { user, .. } => {
            let user = user.as_deref().unwrap_or_default();
            let mut database = open()?;
            let is_known = user == certificates::ADMIN_USER || database.has_issued_to(user)?;
            revoke(database, user, is_known)
        }
        Command::Backup { file } => {
            for damage in integrity::back_up(&mut open()?, file)? {
                say(&format!("Left out the damaged row {damage}."));
            }
            print(format!("Wrote {}. It holds the CA's key, so keep it private.\n", file.display()))
        }
    }
}

pub fn listen_on(listen: Listen) -> Result<tokio::net::TcpListener, Problem> {
    let remedy = "Choose another port with --listen, or registry.listen.";
    https::bind(listen).map_err(|error| {
        Problem::new(Reason::NoPort, format!("Cannot listen on {listen}: {error}"), remedy)
    })
}

fn serve(options: &Options, folder: &StateDir, listen: Option<Listen>) -> CommandResult {
    let watcher = options.watch_config::<RegistryConfig>()?;
    let listen = listen.unwrap_or(watcher.config.listen);
    let names = watcher.config.names.clone();
    logging::start();
    raise_descriptor_limit();
    block_on(async {
        let (supervisor, health) = Supervisor::new();
        // First, so that a SIGHUP which comes while the database opens does not end the process.
        let (config, _reloading) =
            follow_config(watcher, &health, |config| config.controller.clone())?;
        let registry = Running::start(folder, || listen_on(listen), names, &health)?;
        let serving = format!(
            "Serving on {}, as {}",
            Listen { port: registry.address().port(), ..listen },
            abbreviate_list(&registry.certificates().names)
        );
        info!("hostlet {VERSION} registry. {serving}.");
        info!(
            "The administrator's kubeconfig is {}.",
            folder.file(certificates::ADMIN_KUBECONFIG).display()
        );
        supervisor
            .run(&serving, controller::run(&own_controller(&registry, &health)?, config))
            .await
    })
}

/// The registry's own controller, which is a client like any other.
pub fn own_controller(registry: &Running, health: &Health) -> Result<Controller, Problem> {
    let certificates = registry.certificates();
    let authority = &certificates.authority;
    // Its key never leaves this process, so it may be valid whatever the clock is set to.
    let grant =
        Grant { user: "hostlet:controller", group: policy::ADMINS, names: &[], life: YEAR * 1000 };
    let identity = authority.issue(grant, Timestamp::UNIX_EPOCH + BACKDATE)?.identity()?;
    let credential =
        Credential::new(certificates.local.clone(), authority.roots.clone(), Some(identity), None)?;
    // The folder's lock keeps this name to one process, so a restart need not wait out a term.
    Ok(Controller::new(Client::new(credential), health, "the registry".into()))
}

fn revocable_user(text: &str) -> Result<String, String> {
    if text == certificates::ADMIN_USER {
        return Ok(text.into());
    }
    text.parse::<NodeName>().map(|name| name.to_string()).map_err(|why| why.to_string())
}

/// Waits until a running registry has read a revocation, and has closed its connections.
fn wait_for_the_server() {
    std::thread::sleep(registry::ROUND * 2);
}

/// An unknown name is revoked too, since its record may be older than a restored backup. But it
/// may be a slip.
fn revoke(mut database: Database, user: &str, is_known: bool) -> CommandResult {
    database.revoke(user)?;
    wait_for_the_server();
    if !is_known {
        let cause = format!(
            "The registry knows no {user}, though any certificate of that name is now void"
        );
        return Err(Problem::new(
            Reason::UnknownName,
            cause,
            "Check the spelling. A user needs --user.",
        )
        .into());
    }
    print(format!("Every certificate that {user} has been given is void.\n"))
}

fn life(ttl: Duration) -> SignedDuration {
    ttl.try_into().unwrap_or(SignedDuration::ZERO)
}

fn public_address(database: &mut Database) -> Result<String, Problem> {
    Ok(database.setting(certificates::PUBLIC_ADDRESS)?.unwrap_or_default())
}

fn token(mut database: Database, ttl: Duration) -> CommandResult {
    let token = discovery::new_token()
        .ok_or_else(|| Problem::new(Reason::NoToken, "The system gives no randomness", ""))?;
    database.add_token(&token, Timestamp::now() + life(ttl))?;
    let address = public_address(&mut database)?;
    let hash = abbreviate_list(database.authority()?.roots.key_hashes());
    say(&format!(
        "hostlet join {address} --token {} --discovery-token-ca-cert-hash {hash}",
        token.expose()
    ));
    Ok(())
}

fn credential(
    mut database: Database,
    role: Role,
    user: Option<&NodeName>,
    ttl: Duration,
) -> CommandResult {
    let (usual, group) = match role {
        Role::Admin => ("admin", policy::ADMINS),
        Role::ReadOnly => ("read-only", policy::READERS),
        Role::Scraper => ("scraper", policy::SCRAPERS),
    };
    let authority = database.authority()?;
    let server = certificates::server(&public_address(&mut database)?)?;
    let grant =
        Grant { user: user.map_or(usual, NodeName::as_str), group, names: &[], life: life(ttl) };
    let issued =
        authority.issue(grant, database.record_issue(grant.user)?).map_err(Problem::from)?;
    print(kubeconfig::write(&server, &authority.roots, Some(&issued)))
}
