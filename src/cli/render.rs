//! `hostlet render`.

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{CommandResult, Options, options::Setup, print};
use crate::{
    agent::{credential, insight::discover_once, survey::Survey},
    cluster::CredentialFiles,
    model::{
        declared::Mode,
        facts::Facts,
        node::Node,
        problem::{Problem, Reason},
    },
    plan::{conditions, desired::Advertised, entry::Entry, record::Source, write},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The form to print
    #[arg(long, short = 'o', value_enum, default_value = "json")]
    format: Format,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    /// The v1 Node
    Json,
    /// The v1 Node
    Yaml,
    /// The Node's original shape, in JSON. No current API server accepts it
    Minion,
}

pub fn run(options: &Options, arguments: &Arguments) -> CommandResult {
    let Setup { name, configuration, state } = options.setup()?;
    let settings = &configuration.settings;
    // The server matters only for the route to it, which picks the address.
    let credential = credential::load(settings, &state, &mut CredentialFiles::default()).ok();
    let survey = Survey::once(credential.as_ref().map(|credential| &credential.server), settings);
    let port = settings.endpoint.as_ref().map_or(0, |endpoint| endpoint.listen.port);
    let mut desired = survey.desired(&name, settings, Advertised { port, key: None });
    discover_once(settings).0.add_to(&mut desired);
    desired.add(
        &Source::Hostlet,
        [conditions::running(), conditions::synced(&[])].map(Entry::Condition),
    );
    if settings.node.mode == Mode::Owner {
        desired.add_info(&survey.facts.system, None);
    }
    let node = write::creation(&desired, |_| true, Timestamp::now());
    print(match arguments.format {
        Format::Json => format!("{:#}\n", node.manifest()),
        Format::Minion => format!("{:#}\n", minion(&node, &survey.facts)),
        Format::Yaml => serde_saphyr::to_string(&node.manifest()).map_err(|error| {
            Problem::new(Reason::Output, error.to_string(), "Use --format json.")
        })?,
    })
}

fn minion(node: &Node, facts: &Facts) -> Value {
    let name = &node.metadata.name;
    let memory = facts.memory.map(|memory| format!("{} K", memory.total / 1024));
    json!({
        "kind": "Minion",
        "name": name,
        "metadata": {"name": name, "labels": node.metadata.labels},
        "spec": {
            "externalID": name,
            "capacity": {"mem": memory, "cpu": facts.cpu_thousandths.map(|n| n.div_ceil(1000))},
        },
        "status": {"hostIP": node.ips().next(), "conditions": node.status.conditions},
    })
}
