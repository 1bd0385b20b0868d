//! The little that the agent stores about its Node. Losing it loses no entry on the Node.

use serde::{Deserialize, Serialize};

use crate::{
    config::AgentConfig,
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

#[expect(clippy::disallowed_methods, reason = "its own methods are banned outside pools")]
impl StoredRegistration {
    pub fn of(name: &NodeName, config: &AgentConfig, system: &System) -> Self {
        Self {
            version: FORMAT_VERSION,
            name: if config.node.name.is_some() { None } else { Some(name.clone()) },
            machine_id: system.machine_id.clone(),
            boot_id: system.boot_id.clone(),
        }
    }

    pub fn load(state: &StateDir) -> Result<Option<Self>, Problem> {
        state.read(FILE, FORMAT_VERSION)
    }

    /// Writes nothing if the file holds this already.
    pub fn store(&self, state: &StateDir) -> Result<(), Problem> {
        if Self::load(state)?.as_ref() == Some(self) {
            return Ok(());
        }
        state.write(FILE, serde_json::json!(self).to_string().as_bytes())
    }
}

/// The configured name, else the one that this machine registered under, else its host name.
pub fn node_name(
    config: &AgentConfig,
    stored: Option<&StoredRegistration>,
    system: &System,
) -> Result<NodeName, Problem> {
    // A machine made from another's image has a new machine id, and must not inherit its name.
    let own = stored.filter(|stored| stored.machine_id == system.machine_id);
    if let Some(name) = config.node.name.as_ref().or(own.and_then(|own| own.name.as_ref())) {
        return Ok(name.clone());
    }
    let host_name = &system.host_name;
    if NodeName::is_placeholder(host_name) {
        let cause = format!("The host name is still {host_name:?}, which many hosts have");
        let remedy = "Give the host its name, or set node.name in the configuration. The agent waits for that.";
        return Err(Problem::new(Reason::NoHostName, cause, remedy));
    }
    NodeName::from_host_name(host_name).map_err(|why| {
        let cause = format!("The host name {host_name:?} cannot name a Node: it {why}");
        let remedy = format!("Set node.name in the configuration to {}.", NodeName::RULE);
        Problem::new(Reason::BadHostName, cause, remedy)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Files;

    #[test]
    fn a_placeholder_is_no_name_and_a_bad_name_has_its_cause() {
        let config = Files::of(&[]).parse().unwrap();
        let name = |host_name: &str| {
            let system = System { host_name: host_name.into(), ..System::default() };
            node_name(&config, None, &system)
                .map(|name| name.to_string())
                .map_err(|problem| problem.reason)
        };
        for placeholder in
            ["", "(none)", "localhost", "LocalHost.localdomain", "localhost6.localdomain6"]
        {
            assert_eq!(name(placeholder), Err(Reason::NoHostName), "{placeholder}");
        }
        assert_eq!(name("localhost-db"), Ok("localhost-db".into()));
        assert_eq!(name(&"A".repeat(64)), Ok("a".repeat(64)));
        assert_eq!(name("db_01"), Err(Reason::BadHostName));
    }
}
