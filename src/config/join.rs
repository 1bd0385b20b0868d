//! `[join]`: what a host needs to get its own credential.

use std::path::PathBuf;

use super::item::{Item, Result, Section};
use crate::model::token::{JoinToken, KeyHash, Token};

#[derive(Debug, Clone, PartialEq)]
pub struct JoinConfig {
    pub server: String,
    pub token: TokenSource,
    pub trust: Trust,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TokenSource {
    Given(JoinToken),
    /// Read at each attempt, so that a new token needs no reload.
    File(PathBuf),
}

/// How the server is recognised.
#[derive(Debug, Clone, PartialEq)]
pub enum Trust {
    Hashes(Vec<KeyHash>),
    File(PathBuf),
    /// By the hash in a k3s token.
    InToken,
}

pub fn read(section: &Section, has_kubeconfig: bool) -> Result<Option<JoinConfig>> {
    if section.is_empty() {
        return Ok(None);
    }
    if has_kubeconfig {
        return Err(section
            .header
            .error("cluster.kubeconfig gives a credential already", "Remove one of the two."));
    }
    // Never `Item::read`, which would quote it.
    let token = |item: &Item| {
        let token = item.text()?.parse().map_err(|rule| item.error(rule, "Copy it again."))?;
        if matches!(token, JoinToken::Bearer(_)) && !section.has("ca_file") {
            return Err(item.error(Token::RULE, "Copy it again. Any other token needs ca_file."));
        }
        Ok(token)
    };
    let hash =
        |item: &Item| item.read("sha256: and 64 hexadecimal digits", |text| text.parse().ok());
    let server = section.required("server", |item| item.text().map(str::to_owned))?;
    let token = section.one_of([
        ("token", &|item| token(item).map(TokenSource::Given)),
        ("token_file", &|item| item.path().map(TokenSource::File)),
    ])?;
    let names_a_ca = section.has("ca_cert_hash") || section.has("ca_file");
    let trust = match token {
        TokenSource::Given(JoinToken::K3s { .. }) if !names_a_ca => Trust::InToken,
        _ => section.one_of([
            ("ca_cert_hash", &|item| item.each(hash).map(Trust::Hashes)),
            ("ca_file", &|item| item.path().map(Trust::File)),
        ])?,
    };
    Ok(Some(JoinConfig { server, token, trust }))
}
