//! `[controller]` and `[[hosts]]`.

use std::{collections::HashSet, net::IpAddr, path::PathBuf, sync::Arc};

use super::{
    checks, declared,
    item::{Item, Result, Section},
    settings::node_name,
};
use crate::model::declared::{AgentlessHost, Declared};

const MAX_HOSTS: usize = 5000;

#[derive(Debug, Clone, PartialEq)]
pub struct ControllerSettings {
    pub kubeconfig: Option<PathBuf>,
    /// How many Nodes may be deleted at once because their hosts have left the file.
    pub prune: usize,
    pub hosts: Vec<Arc<AgentlessHost>>,
}

pub fn read(root: &mut Section) -> Result<ControllerSettings> {
    let section = root.section("controller")?;
    let mut seen = HashSet::new();
    let host = |section: Section| {
        let name = section.required("name", |item| match node_name(item)? {
            name if seen.insert(name.clone()) => Ok(name),
            _ => Err(item.invalid("is another host's too", "Give each host its own name.")),
        })?;
        let address: IpAddr = section
            .required("address", |item| item.read("an IP address", |text| text.parse().ok()))?;
        Ok(Arc::new(AgentlessHost {
            probe: section.one_of([
                ("tcp", &|item| checks::tcp(item, &address.to_string())),
                ("http", &checks::http),
            ])?,
            schedule: checks::schedule(&section, 10, 3)?,
            declared: Declared {
                labels: section.or("labels", Default::default(), declared::labels)?,
                annotations: section.or(
                    "annotations",
                    Default::default(),
                    declared::annotations,
                )?,
                ..Declared::default()
            },
            name,
            address,
        }))
    };
    Ok(ControllerSettings {
        kubeconfig: section.optional("kubeconfig", Item::path)?,
        prune: section.or("prune", 0, |item| {
            item.read("the most Nodes to delete at once, like 3", |text| text.parse().ok())
        })?,
        hosts: root.sections("hosts", MAX_HOSTS)?.into_iter().map(host).collect::<Result<_>>()?,
    })
}
