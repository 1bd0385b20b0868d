//! `hostlet render`.

use clap::{Args, ValueEnum};

use serde_json::{Value, json};

use super::{
    command::{CommandResult, block_on, print},
    options::Options,
};
use crate::{
    agent::{
        credential,
        snapshot::{self, Snapshot},
    },
    cluster::CredentialFiles,
    model::{
        facts::Facts,
        node::Node,
        problem::{Problem, Reason},
    },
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
    let setup = options.setup()?;
    let credential =
        credential::load(&setup.config, &setup.state, &mut CredentialFiles::default()).ok();
    let server = credential.as_ref().map(|credential| &credential.server);
    let Snapshot { node, facts } =
        block_on(snapshot::take(&setup.name, &setup.config, server, setup.sandbox()))?;
    print(match arguments.format {
        Format::Json => format!("{:#}\n", node.manifest()),
        Format::Minion => format!("{:#}\n", minion(&node, &facts)),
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
