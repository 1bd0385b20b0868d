//! What a host joins with: a token, and the hash of the cluster's CA.

use std::{fmt, str::FromStr};

/// `ID.SECRET`. Only the id may be shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(String);

impl Token {
    pub const RULE: &str = "a token is 6 lower-case letters or digits, a dot, and 16 more";
    pub const ID_LENGTH: usize = 6;
    pub const SECRET_LENGTH: usize = 16;

    pub fn id(&self) -> &str {
        &self.0[..Self::ID_LENGTH]
    }

    pub fn secret(&self) -> &str {
        &self.0[Self::ID_LENGTH + 1..]
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl FromStr for Token {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let is = |part: &str, length| {
            part.len() == length && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'))
        };
        let valid = text
            .split_once('.')
            .is_some_and(|(id, secret)| is(id, Self::ID_LENGTH) && is(secret, Self::SECRET_LENGTH));
        if valid { Ok(Self(text.to_owned())) } else { Err(Self::RULE) }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.<secret>", self.id())
    }
}

/// Any token that a host can be given to join with.
#[derive(Clone, PartialEq, Eq)]
pub enum JoinToken {
    Bootstrap(Token),
    /// `K10HASH::ID.SECRET`, as `k3s token create` prints it. The hash is of the cluster's CA.
    K3s {
        ca_hash: [u8; 32],
        token: Token,
    },
    /// Such as a service account's. It cannot be used to discover the cluster's CA.
    Bearer(String),
}

impl JoinToken {
    /// What the API server is sent.
    pub fn expose(&self) -> &str {
        match self {
            Self::Bootstrap(token) | Self::K3s { token, .. } => token.expose(),
            Self::Bearer(token) => token,
        }
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if let Some((hash, token)) = text.strip_prefix("K10").and_then(|rest| rest.split_once("::"))
        {
            let ca_hash =
                sha256_from_hex(hash).ok_or("a k3s token has 64 hexadecimal digits after K10")?;
            let token = token
                .parse()
                .or(Err("a k3s server's password is no token; `k3s token create` prints one"))?;
            Ok(Self::K3s { ca_hash, token })
        } else if let Ok(token) = text.parse() {
            Ok(Self::Bootstrap(token))
        } else if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            Ok(Self::Bearer(text.into()))
        } else {
            Err("a token is one word of ASCII")
        }
    }
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

fn sha256_from_hex(digits: &str) -> Option<[u8; 32]> {
    hex::decode(digits).ok()?.try_into().ok()
}

/// The SHA-256 of a DER SubjectPublicKeyInfo, written `sha256:HEX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyHash(pub [u8; 32]);

impl FromStr for KeyHash {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = text.trim().strip_prefix("sha256:").and_then(sha256_from_hex);
        bytes.map(Self).ok_or("expected sha256: and 64 hexadecimal digits")
    }
}

impl fmt::Display for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}
