//! What a host joins with: a bootstrap token, and the hash of the cluster's CA.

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
        valid.then(|| Self(text.to_owned())).ok_or(Self::RULE)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.<secret>", self.id())
    }
}

/// The SHA-256 of a DER SubjectPublicKeyInfo, written `sha256:HEX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyHash(pub [u8; 32]);

impl FromStr for KeyHash {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = text
            .trim()
            .strip_prefix("sha256:")
            .and_then(|digits| hex::decode(digits).ok()?.try_into().ok());
        bytes.map(Self).ok_or("expected sha256: and 64 hexadecimal digits")
    }
}

impl fmt::Display for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}
