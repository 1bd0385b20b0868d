//! A host's own service account, which stands in for a node certificate where a cluster issues none.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde::Deserialize;

/// Where `hostlet manifests --host-accounts` expects them.
pub const NAMESPACE: &str = "hostlet-hosts";

/// What the token of such an account says. Only the API server verifies it.
#[derive(Debug, Clone, PartialEq)]
pub struct HostAccount {
    /// The account has the name of its Node.
    pub node: String,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl HostAccount {
    /// `None` for any other token.
    pub fn of_token(token: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Claims {
            sub: String,
            iat: i64,
            exp: i64,
        }

        let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let claims: Claims = serde_json::from_slice(&payload).ok()?;
        let node = claims.sub.strip_prefix(&format!("system:serviceaccount:{NAMESPACE}:"))?;
        Some(Self {
            node: node.into(),
            issued: Timestamp::from_second(claims.iat).ok()?,
            expires: Timestamp::from_second(claims.exp).ok()?,
        })
    }

    /// Early, because a cluster may cut a token's life to a day, and a host may be off for hours.
    pub fn renewal_time(&self) -> Timestamp {
        let life = self.expires.duration_since(self.issued);
        self.issued.checked_add(life / 4).unwrap_or(self.expires)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(subject: &str) -> Option<HostAccount> {
        let claims = serde_json::json!({"sub": subject, "iat": 1000, "exp": 5000});
        HostAccount::of_token(&format!("h.{}.s", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())))
    }

    #[test]
    fn only_an_account_in_the_hosts_namespace_is_a_hosts() {
        let host = account("system:serviceaccount:hostlet-hosts:db.example").unwrap();
        assert_eq!((host.node.as_str(), host.renewal_time().as_second()), ("db.example", 2000));
        assert_eq!(account("system:serviceaccount:default:db"), None);
        assert_eq!(HostAccount::of_token("abcdef.0123456789abcdef"), None);
    }
}
