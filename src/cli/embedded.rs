//! `hostlet run --embedded`: the agent and a private registry in one process, on loopback.

use std::{net::Ipv4Addr, path::Path};

use super::{CommandResult, Options, block_on, options::Setup, registry::listen_on, say};
use crate::{
    agent,
    cluster::{
        Client, CredentialFiles, kubeconfig, paths,
        watch::{WatchEvent, Watcher},
    },
    config::{KUBELET_PORT, Listen, Location, Settings},
    identity::store,
    model::{
        declared::Mode,
        names::NodeName,
        node::Node,
        problem::{Problem, Reason},
        text::{abbreviate_list, shell_word},
        user::NODES_GROUP,
    },
    pki::issue::YEAR,
    plan::conditions::RUNNING,
    registry::{self, Running, certificates::ADMIN_KUBECONFIG},
    runtime::{logging, state::StateDir, task::Task, vitals::Monitor},
};

const CONFIGURATION: &str = "embedded.toml";
const AGENT_KUBECONFIG: &str = "agent.kubeconfig";
const STARTER: &str = r#"# Read by `hostlet run --embedded`. Save a change, and the Node follows.
[cluster]
kubeconfig = "registry/agent.kubeconfig"

[node]
resync = "2s"

[labels]
# "example.com/rack" = "r12"
"#;

pub fn run(options: &Options) -> CommandResult {
    let options = &own_places(options)?;
    let Setup { name, configuration, state } = options.setup()?;
    logging::start();
    logging::set_node(&name);
    let folder = registry::folder(&state);
    let for_controller = options.configuration()?;
    let admin = folder.file(ADMIN_KUBECONFIG);
    let credential = folder.file(AGENT_KUBECONFIG);
    // There is no cluster here to have left.
    store::set_left(&state, false)?;
    let last_port = kubeconfig::load(&admin, &mut CredentialFiles::default())
        .map_or(0, |admin| admin.server.host_and_port().1);

    block_on(async {
        let listen = || listen_on(loopback(last_port)).or_else(|_| listen_on(loopback(0)));
        let registry = Running::start(&folder, listen, Vec::new(), &Monitor::default())?;
        folder.write(
            AGENT_KUBECONFIG,
            registry.certificates().kubeconfig(&name.user(), NODES_GROUP, YEAR * 10)?.as_bytes(),
        )?;
        let client = Client::new(kubeconfig::load(&admin, &mut CredentialFiles::default())?);
        let _controller =
            Task::spawn(super::registry::control(&registry, for_controller, &Monitor::default())?);
        let file = options.config.clone().unwrap_or_default();
        let _shown =
            Task::spawn(show(client, name.clone(), move |node| describe(node, &admin, &file)));
        let configuration = configuration.adjusted(move |settings| confine(settings, &credential));
        agent::run(name, configuration, state).await
    })
}

/// The packaged service's folder and file are never used unless they are named.
fn own_places(options: &Options) -> CommandResult<Options> {
    let named = || Location::new(Some(options.config.clone()?)).read().ok()?.state_dir();
    let state =
        options.state_dir.clone().or_else(named).map(StateDir::at).or_else(StateDir::personal);
    let state = state.ok_or_else(|| {
        Problem::new(Reason::StateFolder, "This user has no home", "Give --state-dir.")
    })?;
    if options.config.is_none() && !state.file(CONFIGURATION).exists() {
        state.write(CONFIGURATION, STARTER.as_bytes())?;
    }
    let config = options.config.clone().unwrap_or_else(|| state.file(CONFIGURATION));
    Ok(Options { config: Some(config), state_dir: Some(state.path().to_owned()) })
}

fn loopback(port: u16) -> Listen {
    Listen { ip: Some(Ipv4Addr::LOCALHOST.into()), port }
}

fn confine(settings: &mut Settings, credential: &Path) {
    settings.kubeconfig = Some(credential.to_owned());
    settings.join = None;
    settings.node.mode = Mode::Owner;
    if let Some(endpoint) = &mut settings.endpoint {
        // The usual port is left for a kubelet or the packaged agent.
        endpoint.listen =
            loopback(if endpoint.listen.port == KUBELET_PORT { 0 } else { endpoint.listen.port });
    }
}

/// Prints the Node once this run has registered it, as the registry has it.
async fn show(client: Client, name: NodeName, describe: impl Fn(&Node) -> String) {
    let mut watcher = Watcher::<Node>::new(client, paths::NODES, format!("metadata.name={name}"));
    loop {
        let node = match watcher.next().await {
            Ok(WatchEvent::Changed(node)) => Some(node),
            Ok(WatchEvent::Listed(mut nodes)) => nodes.pop(),
            _ => None,
        };
        if let Some(node) = node.filter(|node| node.is_true(RUNNING) == Some(true)) {
            return say(&describe(&node));
        }
    }
}

fn describe(node: &Node, admin: &Path, file: &Path) -> String {
    let amount = |name: &str| {
        node.status.capacity.get(name).and_then(|amount| amount.in_thousandths()).unwrap_or(0)
            as f64
            / 1000.0
    };
    let (plain, hardware): (Vec<_>, Vec<_>) =
        node.metadata.labels.iter().partition(|(key, _)| !key.starts_with("feature."));
    let labels: String =
        plain.iter().map(|(key, value)| format!("{key}={value}\n           ")).collect();
    format!(
        "
Node {} is Ready
  Address  {}
  CPU      {}
  Memory   {:.1} GiB
  Labels   {labels}and {} for its hardware

See it:       kubectl --kubeconfig {} get nodes --show-labels
Add a label:  edit {}
Stop:         Ctrl-C
",
        node.metadata.name,
        abbreviate_list(node.ips()),
        amount("cpu"),
        amount("memory") / f64::from(1 << 30),
        hardware.len(),
        shell_word(&admin.to_string_lossy()),
        file.display(),
    )
}
