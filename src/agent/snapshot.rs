//! The Node that the agent would register now, for `render` and `doctor`.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    host::{HostReader, HostSnapshot},
    sources::{self, Purpose},
};
use crate::{
    checks::command::Sandbox,
    cluster::Server,
    config::AgentConfig,
    model::{facts::Facts, names::NodeName, node::Node, problem::Problem},
    plan::{
        desired_node::desired_node,
        inputs::{Advertised, Inputs, Observed},
        write,
    },
    runtime::timing::uptime,
};

pub struct Snapshot {
    pub node: Node,
    pub facts: Facts,
}

/// Reads the host and every source of labels once. `server` matters only for the route to it.
pub async fn take(
    name: &NodeName,
    config: &Arc<AgentConfig>,
    server: Option<&Server>,
    sandbox: Sandbox,
) -> Result<Snapshot, Problem> {
    let facts = HostReader::default().read(server).await?;
    let host = HostSnapshot::default().next(facts, config);
    let outputs = sources::read_once(config, sandbox, Purpose::Render).await;
    let port = config.endpoint.as_ref().map_or(0, |endpoint| endpoint.listen.port);
    let problems = outputs.iter().flat_map(|output| output.problems.values());
    let inputs = Inputs {
        name: name.clone(),
        role: host.role(config, Advertised { port, key: None }, None),
        declared: config.declared.clone(),
        reports: outputs.iter().map(|output| output.reports.clone()).collect(),
        unapplied: problems.cloned().collect(),
    };
    let desired = desired_node(&inputs, &Observed::default(), uptime());
    Ok(Snapshot { node: write::creation(&desired, |_| true, Timestamp::now()), facts: host.facts })
}

/// What is wrong in the files that labels are read from. It runs no command.
pub async fn check_label_files(config: &Arc<AgentConfig>) -> Option<Problem> {
    let outputs = sources::read_once(config, Sandbox::default(), Purpose::Validate).await;
    outputs.into_iter().flat_map(|output| output.problems.into_values()).next()
}
