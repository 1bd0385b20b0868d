//! A server, how to trust it and who we are to it; and what its refusals mean for an operator.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use rustls::ClientConfig;

use super::{ApiError, Server};
use crate::{
    model::{
        host_account::HostAccount,
        problem::{Problem, Reason},
    },
    pki::{Identity, PkiError, Roots, tls},
};

/// Text that must not reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Debug, Clone)]
pub struct Credential {
    pub server: Server,
    pub roots: Roots,
    pub identity: Option<Identity>,
    pub token: Option<Secret>,
    /// If the token is that of a host's own service account.
    pub host_account: Option<HostAccount>,
    pub(super) tls: Arc<ClientConfig>,
}

impl PartialEq for Credential {
    fn eq(&self, other: &Self) -> bool {
        (&self.server, &self.roots, &self.identity, &self.token)
            == (&other.server, &other.roots, &other.identity, &other.token)
    }
}

/// Who we are, and until when.
impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.identity.as_ref().map(|identity| &identity.certificate) {
            Some(c) => {
                write!(f, "{}, with a certificate valid until {}", c.common_name, c.not_after)
            }
            None => match &self.host_account {
                Some(HostAccount { node, expires, .. }) => {
                    write!(f, "the service account of {node}, with a token valid until {expires}")
                }
                None => f.write_str("the holder of a bearer token"),
            },
        }
    }
}

impl Credential {
    pub fn new(
        server: Server,
        roots: Roots,
        identity: Option<Identity>,
        token: Option<Secret>,
    ) -> Result<Self, PkiError> {
        let tls = tls::client(&roots, identity.as_ref())?;
        let host_account = token.as_ref().and_then(|token| HostAccount::of_token(token.expose()));
        Ok(Self { server, roots, identity, token, host_account, tls })
    }

    /// Trusts whoever answers, and sends nothing secret. What it reads must be verified otherwise.
    pub fn trusting_anyone(server: Server) -> Result<Self, PkiError> {
        let tls = tls::client_with_verifier(None, |_| true)?;
        Ok(Self {
            server,
            roots: Roots::default(),
            identity: None,
            token: None,
            host_account: None,
            tls,
        })
    }

    /// Says why `failure` kept us from acting for `node`. `action` completes "Cannot ...".
    pub fn explain(&self, node: &str, action: &str, failure: &ApiError, now: Timestamp) -> Problem {
        let server = &self.server;
        match failure {
            ApiError::Unauthorized => self.unauthorized(now),
            ApiError::Untrusted(why) => Problem::new(
                Reason::UntrustedServer,
                format!("The certificate of {server} is not trusted: {why}"),
                "Check the kubeconfig's server and certificate-authority, and this host's clock.",
            ),
            ApiError::Refused { code: 403, message } => Problem::new(
                Reason::Forbidden,
                format!("Cannot {action}: {message}"),
                match self.node_name().filter(|name| *name != node) {
                    Some(name) => format!(
                        "This credential is for Node {name}. Set node.name = \"{name}\", or get a \
                         credential for this name."
                    ),
                    None => "Use a system:node credential, or grant this one that right.".into(),
                },
            ),
            ApiError::Refused { message, .. } => Problem::new(
                Reason::Rejected,
                format!("Cannot {action}: {message}"),
                "Change what the message names, or the admission policy that gave it.",
            ),
            _ => Problem::new(
                Reason::ApiUnavailable,
                format!("The API server {} is unavailable: {failure}", server.describe()),
                "Check the server, its port and the network.",
            ),
        }
    }

    /// The Node that the credential is for.
    pub fn node_name(&self) -> Option<&str> {
        match &self.identity {
            Some(identity) => identity.certificate.common_name.strip_prefix("system:node:"),
            None => Some(&self.host_account.as_ref()?.node),
        }
    }

    fn unauthorized(&self, now: Timestamp) -> Problem {
        const REPLACE: &str =
            "Join again, or replace the credential; hostlet picks it up with no restart.";
        match self.identity.as_ref().map(|identity| &identity.certificate) {
            Some(certificate) if certificate.not_after < now => {
                let cause = format!("The client certificate expired at {}", certificate.not_after);
                let remedy = "An expired certificate cannot renew itself. Run `hostlet join` with \
                              a new token, or replace the credential; hostlet picks it up with no \
                              restart.";
                Problem::new(Reason::CertificateExpired, cause, remedy)
            }
            Some(certificate) if now < certificate.not_before => {
                let cause = format!("The client certificate starts at {}", certificate.not_before);
                Problem::new(Reason::Unauthorized, cause, "Check the clocks of host and cluster.")
            }
            Some(_) => {
                let cause = format!("{} does not trust the client certificate (401)", self.server);
                Problem::new(Reason::Unauthorized, cause, REPLACE)
            }
            None => {
                let cause = format!("{} does not accept the token (401)", self.server);
                Problem::new(Reason::Unauthorized, cause, REPLACE)
            }
        }
    }
}
