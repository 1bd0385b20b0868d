//! Keeps the stored credential alive: joins when there is none, and rotates it before it expires.

use jiff::Timestamp;
use tracing::info;

use crate::{
    cluster::credential_watcher,
    config::{AgentConfig, JoinConfig},
    identity::{self, Joiner},
    model::problem::{Problem, Reason},
    node::Context,
    runtime::{problems::ProblemSlot, state::StateDir},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Renewal {
    Join(Box<JoinConfig>, Box<Joiner>),
    /// Replaces the credential that expires at this time.
    Rotate(Timestamp),
}

impl Renewal {
    /// A credential that was revoked is not replaced: only one that is missing or has expired.
    pub fn due(
        config: &AgentConfig,
        joiner: Joiner,
        held: &credential_watcher::Update,
        now: Timestamp,
    ) -> Option<Self> {
        let reason = held.problem.as_ref().map(|problem| problem.reason);
        // A kubeconfig that the operator gave is the operator's to replace.
        if config.kubeconfig.is_some() || reason == Some(Reason::Left) {
            return None;
        }
        if let Some(credential) = &held.credential {
            let (renewal_time, expires) = match (&credential.identity, &credential.host_account) {
                (Some(identity), _) => {
                    (identity.certificate.renewal_time(), identity.certificate.not_after)
                }
                (None, Some(account)) => (account.renewal_time(), account.expires),
                // Any other token cannot be renewed.
                (None, None) => return None,
            };
            if now <= expires {
                // After the state folder was wiped, the one in memory would not outlive a restart.
                let is_lost = matches!(reason, Some(Reason::NotConfigured | Reason::Joining));
                let is_own = credential.node_name() == Some(joiner.name.as_str());
                let is_due = is_own && (is_lost || renewal_time <= now);
                return if is_due { Some(Self::Rotate(expires)) } else { None };
            }
        }
        Some(Self::Join(Box::new(config.join.clone()?), Box::new(joiner)))
    }

    /// Stores the new credential. `session` is what a rotation is asked for with.
    pub async fn carry_out(
        self,
        session: Option<&Context>,
        state: &StateDir,
        problem: &ProblemSlot,
    ) -> Result<(), Problem> {
        let waiting = |pending| problem.raise(pending);
        match (self, session) {
            (Self::Join(config, joiner), _) => {
                let bootstrap = identity::bootstrap_credential(&config, state).await?;
                identity::join(bootstrap, &joiner, state, |_| {}, waiting).await?;
                info!("Joined {} with the configured token.", config.server);
                Ok(())
            }
            (Self::Rotate(_), Some(session)) => {
                identity::rotate(&session.client, &session.name, state, waiting).await
            }
            (Self::Rotate(_), None) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        cluster::{Credential, Server},
        config::Files,
        model::host_account::HostAccount,
        pki::{Certificate, Identity, issue},
    };

    const JOIN: &str = "[join]\nserver = 's'\ntoken_file = 't'\nca_file = 'c'";

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// With a new key, and a certificate that is valid from second 0 to second 1000.
    fn credential() -> credential_watcher::Update {
        let pem = issue::self_signed(&[], at(0)).unwrap().into_bytes();
        let mut identity = Identity::from_pem(&pem, &pem).unwrap();
        let certificate = identity.certificate;
        identity.certificate = Certificate {
            common_name: "system:node:a".into(),
            not_before: at(0),
            not_after: at(1000),
            ..certificate
        };
        let mut credential =
            Credential::trusting_anyone(Server::parse("s", None).unwrap()).unwrap();
        credential.identity = Some(identity);
        credential_watcher::Update { credential: Some(Arc::new(credential)), ..Default::default() }
    }

    fn due(config: &str, held: &credential_watcher::Update, second: i64) -> Option<Renewal> {
        let joiner = Joiner {
            name: "a".parse().unwrap(),
            mode: Default::default(),
            system: Default::default(),
        };
        Renewal::due(&Files::of(&[config]).parse().unwrap(), joiner, held, at(second))
    }

    #[test]
    fn rotation_comes_at_70_to_90_percent_and_joining_after_expiry() {
        for _ in 0..100 {
            let held = credential();
            assert_eq!(due(JOIN, &held, 699), None);
            assert!(matches!(due(JOIN, &held, 900), Some(Renewal::Rotate(_))));
            assert!(matches!(due(JOIN, &held, 1001), Some(Renewal::Join(..))));
            assert_eq!(due("", &held, 1001), None);
            assert_eq!(due("cluster.kubeconfig = 'k'", &held, 900), None);
        }
    }

    #[test]
    fn a_host_accounts_token_is_renewed_after_a_quarter_of_its_life() {
        let mut token = Credential::trusting_anyone(Server::parse("s", None).unwrap()).unwrap();
        token.host_account =
            Some(HostAccount { node: "a".into(), issued: at(0), expires: at(1000) });
        let held =
            credential_watcher::Update { credential: Some(Arc::new(token)), ..Default::default() };
        assert_eq!(due("", &held, 249), None);
        assert_eq!(due("", &held, 250), Some(Renewal::Rotate(at(1000))));
    }

    #[test]
    fn a_lost_file_is_replaced_and_a_host_that_left_stays_out() {
        let mut held = credential();
        held.problem = Some(Problem::new(Reason::NotConfigured, "", ""));
        assert!(matches!(due("", &held, 1), Some(Renewal::Rotate(_))));
        held.credential = None;
        held.problem = Some(Problem::new(Reason::Left, "", ""));
        assert_eq!(due(JOIN, &held, 1), None);
    }
}
