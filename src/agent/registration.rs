//! The little that the agent stores about its Node. Losing it loses no entry on the Node.

use serde::{Deserialize, Serialize};

use crate::{
    config::Settings,
    model::{
        facts::System,
        names::NodeName,
        problem::{Problem, Reason},
    },
    runtime::state::StateDir,
};

const FILE: &str = "node.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredRegistration {
    version: u32,
    /// The name, if it came from the host name. It outlasts a change of that.
    name: Option<NodeName>,
    machine_id: String,
    pub boot_id: String,
}

impl StoredRegistration {
    pub fn of(name: &NodeName, settings: &Settings, system: &System) -> Self {
        Self {
            version: FORMAT_VERSION,
            name: settings.node.name.is_none().then(|| name.clone()),
            machine_id: system.machine_id.clone(),
            boot_id: system.boot_id.clone(),
        }
    }

    pub fn load(state: &StateDir) -> Option<Self> {
        state.read(FILE)
    }

    pub fn is_stored(state: &StateDir) -> bool {
        state.file(FILE).exists()
    }

    pub fn store(&self, state: &StateDir) -> Result<(), Problem> {
        state.write(FILE, serde_json::json!(self).to_string().as_bytes())
    }
}

/// The configured name, else the one that this machine registered under, else its host name.
pub fn node_name(
    settings: &Settings,
    memory: Option<StoredRegistration>,
    system: &System,
) -> Result<NodeName, Problem> {
    // A machine made from another's image has a new machine id, and must not inherit its name.
    let remembered =
        memory.filter(|memory| memory.machine_id == system.machine_id).and_then(|m| m.name);
    settings.node.name.clone().or(remembered).map(Ok).unwrap_or_else(|| {
        NodeName::from_host_name(&system.host_name).map_err(|why| {
            let cause =
                format!("The host name {:?} cannot name a Node: it {why}", system.host_name);
            let remedy = format!("Set node.name in the configuration to {}.", NodeName::RULE);
            Problem::new(Reason::BadHostName, cause, remedy)
        })
    })
}
