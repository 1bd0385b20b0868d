//! The controller's settings: `[controller]` and `[[hosts]]`.

use std::{collections::HashSet, net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use super::{
    checks, declared,
    item::{Item, Result, Section},
    service::{self, DEFAULT_RESYNC, ServiceConfig},
};
use crate::model::{
    declared::{AgentlessHost, Declared, ProviderId},
    names::NodeName,
};

const MAX_HOSTS: usize = 5000;

#[derive(Debug, Clone, PartialEq)]
pub struct ControllerConfig {
    /// With none, the credential is its pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// How many Nodes may be deleted at once because their hosts have left the file.
    pub prune: usize,
    pub hosts: Vec<Arc<AgentlessHost>>,
    pub resync: Duration,
}

impl ServiceConfig for ControllerConfig {
    const KEYS: &[&str] = &["controller", "hosts", "cluster", "node"];

    fn read(root: &mut Section) -> Result<Self> {
        let section = root.section("controller")?;
        let own_kubeconfig = section.optional("kubeconfig", Item::path)?;
        let mut names = HashSet::new();
        let hosts = root.sections("hosts", MAX_HOSTS)?;
        let hosts = hosts.iter().map(|host| read_host(host, &mut names).map(Arc::new));
        Ok(Self {
            kubeconfig: own_kubeconfig.or_else(|| root.borrow("cluster", "kubeconfig", Item::path)),
            prune: section.or("prune", 0, |item| {
                item.read("the most Nodes to delete at once, like 3", |text| text.parse().ok())
            })?,
            hosts: hosts.collect::<Result<_>>()?,
            resync: root.borrow("node", "resync", service::resync).unwrap_or(DEFAULT_RESYNC),
        })
    }

    fn resync(&self) -> Duration {
        self.resync
    }

    fn key_needing_restart(&self, _: &Self) -> Option<&'static str> {
        None
    }
}

/// `names` holds those of the hosts before it.
fn read_host(section: &Section, names: &mut HashSet<NodeName>) -> Result<AgentlessHost> {
    let name = section.required("name", |item| {
        let name = declared::node_name(item)?;
        if !names.insert(name.clone()) {
            return Err(item.invalid("is another host's too", "Give each host its own name."));
        }
        Ok(name)
    })?;
    let address: IpAddr =
        section.required("address", |item| item.read("an IP address", |text| text.parse().ok()))?;
    let probe = section.one_of([
        ("tcp", &|item| checks::tcp(item, &address.to_string())),
        ("http", &checks::http),
    ])?;
    let declared = Declared {
        labels: section.optional("labels", declared::labels)?.unwrap_or_default(),
        annotations: section.optional("annotations", declared::annotations)?.unwrap_or_default(),
        provider_id: section.or("provider_id", ProviderId::Default, declared::provider_id)?,
        ..Declared::default()
    };
    Ok(AgentlessHost {
        name,
        address,
        probe,
        schedule: checks::schedule(section, 10, 3)?,
        declared: declared.into(),
    })
}
