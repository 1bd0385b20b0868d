//! `hostlet run --embedded`: the agent and a private registry in one process, on loopback.

use std::{net::Ipv4Addr, path::Path, sync::Arc};

use tokio::sync::watch;

use super::{
    command::{AGENT_DESCRIPTORS, CommandResult, block_on, raise_descriptor_limit_to, say},
    options::{Options, Service, Setup},
    registry::{listen_on, own_controller},
};
use crate::{
    agent::{self, Startup},
    cluster::{
        Client, CredentialFiles, kubeconfig, paths,
        watch::{WatchEvent, Watcher},
    },
    config::{AgentConfig, ControllerConfig, KUBELET_PORT, Listen, Location},
    controller,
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
    runtime::{
        config_watcher::ConfigWatcher,
        logging,
        pool::{Pool, READ_DEADLINE},
        supervisor::Supervisor,
        task::Task,
    },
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
    let state = options.state(Service::Embedded)?;
    if options.config.is_none() && !state.file(CONFIGURATION).exists() {
        state.write(CONFIGURATION, STARTER.as_bytes())?;
    }
    let file = options.config.clone().unwrap_or_else(|| state.file(CONFIGURATION));
    let location = Location::new(Some(file.clone()));
    let files = location.read()?;
    let name = match Setup::of(files.parse()?, state.clone()) {
        // This registry has one host, so any name tells it apart.
        Err(Problem { reason: Reason::NoHostName, .. }) => None,
        setup => Some(setup?.name),
    };
    let placeholder = NodeName::localhost();
    let fallback_name = if name.is_none() { Some(placeholder.clone()) } else { None };
    let name = name.unwrap_or(placeholder);

    let folder = registry::folder(&state);
    let admin = folder.file(ADMIN_KUBECONFIG);
    let credential = folder.file(AGENT_KUBECONFIG);
    let (controller_config, config) = watch::channel(Arc::new(files.parse::<ControllerConfig>()?));
    // One reading of the files serves the agent and the registry's controller.
    let watcher = ConfigWatcher::new(location, files, move |files| {
        let mut agent_config = files.parse()?;
        controller_config.send_replace(Arc::new(files.parse()?));
        confine(&mut agent_config, &credential, fallback_name.as_ref());
        Ok(agent_config)
    })?;
    // There is no cluster here to have left.
    store::set_left(&state, false)?;
    let startup = Startup::read(state)?;
    let last_port = kubeconfig::load(&admin, &mut CredentialFiles::default())
        .map_or(0, |admin| admin.server.host_and_port().1);
    logging::start();
    raise_descriptor_limit_to(AGENT_DESCRIPTORS);

    block_on(async {
        let (supervisor, health) = Supervisor::new();
        let _problems = Task::spawn(supervisor.log_problems());
        let listen = || listen_on(loopback(last_port)).or_else(|_| listen_on(loopback(0)));
        let registry = Running::start(&folder, listen, Vec::new(), &health)?;
        let agent_kubeconfig =
            registry.certificates().kubeconfig(&name.user(), NODES_GROUP, YEAR * 10)?;
        folder.write(AGENT_KUBECONFIG, agent_kubeconfig.as_bytes())?;
        let controller = own_controller(&registry, &health)?;
        let _controller = Task::spawn(async move { controller::run(&controller, config).await });
        let client = Client::new(kubeconfig::load(&admin, &mut CredentialFiles::default())?);
        let _shown = Task::spawn(show(client, name, move |node| describe(node, &admin, &file)));
        agent::run(watcher, startup).await
    })
}

fn loopback(port: u16) -> Listen {
    Listen { ip: Some(Ipv4Addr::LOCALHOST.into()), port }
}

fn confine(config: &mut AgentConfig, credential: &Path, fallback_name: Option<&NodeName>) {
    config.kubeconfig = Some(credential.to_owned());
    config.join = None;
    config.node.mode = Mode::Owner;
    config.node.name = config.node.name.take().or(fallback_name.cloned());
    if let Some(endpoint) = &mut config.endpoint {
        // The usual port is left for a kubelet or the packaged agent.
        endpoint.listen =
            loopback(if endpoint.listen.port == KUBELET_PORT { 0 } else { endpoint.listen.port });
    }
}

/// Prints the Node once this run has registered it, as the registry has it.
async fn show(client: Client, name: NodeName, describe: impl Fn(&Node) -> String) {
    let mut watcher = Watcher::<Node>::new(client, paths::NODES, format!("metadata.name={name}"));
    loop {
        let node = watcher.next().await.ok().and_then(WatchEvent::into_object);
        if let Some(node) = node.filter(|node| node.is_true(RUNNING) == Some(true)) {
            let text = describe(&node);
            // A terminal can be paused, and a pipe can be full.
            let _ = Pool::new(1).run(READ_DEADLINE, move || say(&text)).await;
            return;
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
