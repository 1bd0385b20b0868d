//! Keeps the stored credential alive: joins when there is none, and rotates it before it expires.

use jiff::Timestamp;
use tracing::info;

use super::errand::Errand;
use crate::{
    cluster::Client,
    config::{JoinConfig, Settings},
    identity,
    model::names::NodeName,
    pki::Certificate,
    runtime::state::StateDir,
};

#[derive(Debug, Clone, PartialEq)]
pub enum Need {
    Join(JoinConfig),
    Rotate(Certificate),
}

/// A credential that was revoked is not replaced: only one that is missing or has expired.
fn need(
    settings: &Settings,
    name: &NodeName,
    held: Option<Option<&Certificate>>,
    is_stored: bool,
    now: Timestamp,
) -> Option<Need> {
    // A kubeconfig that the operator gave is the operator's to replace.
    settings.kubeconfig.is_none().then_some(())?;
    match held {
        Some(None) => None,
        Some(Some(certificate)) if now <= certificate.not_after => {
            // One that is only in memory, as after the folder was wiped, would not outlive a
            // restart.
            let due = certificate.common_name == name.user()
                && (certificate.renewal_time() <= now || !is_stored);
            due.then(|| Need::Rotate(certificate.clone()))
        }
        _ => settings.join.clone().map(Need::Join),
    }
}

pub fn keep(
    errand: &mut Errand<Need>,
    settings: &Settings,
    name: &NodeName,
    state: &StateDir,
    client: Option<&Client>,
) {
    let credential = client.map(Client::credential);
    let held = credential
        .as_ref()
        .map(|credential| credential.identity.as_ref().map(|identity| &identity.certificate));
    let need = need(settings, name, held, identity::store::path(state).exists(), Timestamp::now());
    let shared = (name.clone(), state.clone(), client.cloned());
    let mode = settings.node.mode;
    errand.pursue(need, move |need, waiting| {
        let (name, state, client) = shared.clone();
        async move {
            let waiting = |problem| waiting.on(problem);
            match (need, client) {
                (Need::Join(join_config), _) => {
                    identity::join(&join_config, (&name, mode), &state, |_| {}, waiting).await?;
                    info!("Joined {} with the configured token.", join_config.server);
                    Ok(())
                }
                (Need::Rotate(_), Some(client)) => {
                    identity::rotate(&client, &name, &state, waiting).await
                }
                (Need::Rotate(_), None) => Ok(()),
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Files;

    #[test]
    fn rotation_comes_at_70_to_90_percent_and_joining_after_expiry() {
        let name = "a".parse::<NodeName>().unwrap();
        let at = |second| Timestamp::from_second(second).unwrap();
        let settings = |text| Files::of(&[text]).settings().unwrap();
        let invited = settings("[join]\nserver = 's'\ntoken_file = 't'\nca_file = 'c'");
        for key in 0..=255 {
            let certificate = Certificate {
                common_name: name.user(),
                organizations: vec![],
                names: vec![],
                not_before: at(0),
                not_after: at(1000),
                public_key: vec![key],
            };
            let need = |settings: &Settings, second| {
                need(settings, &name, Some(Some(&certificate)), true, at(second))
            };
            assert_eq!(need(&invited, 699), None);
            assert!(matches!(need(&invited, 900), Some(Need::Rotate(_))));
            assert!(matches!(need(&invited, 1001), Some(Need::Join(_))));
            assert_eq!(need(&settings(""), 1001), None);
            assert_eq!(need(&settings("cluster.kubeconfig = 'k'"), 900), None);
        }
    }
}
