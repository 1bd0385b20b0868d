//! `[join]`: what a host needs to get its own credential.

use std::path::PathBuf;

use super::item::{Item, Result, Section};
use crate::model::token::{KeyHash, Token};

#[derive(Debug, Clone, PartialEq)]
pub struct JoinConfig {
    pub server: String,
    pub token: TokenSource,
    pub trust: Trust,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TokenSource {
    Given(Token),
    /// Read at each attempt, so that a new token needs no reload.
    File(PathBuf),
}

/// How the server is recognised.
#[derive(Debug, Clone, PartialEq)]
pub enum Trust {
    Hashes(Vec<KeyHash>),
    File(PathBuf),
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
    let token =
        |item: &Item| item.text()?.parse().map_err(|rule| item.error(rule, "Copy it again."));
    let hash =
        |item: &Item| item.read("sha256: and 64 hexadecimal digits", |text| text.parse().ok());
    Ok(Some(JoinConfig {
        server: section.required("server", |item| item.text().map(str::to_owned))?,
        token: section.one_of([
            ("token", &|item| token(item).map(TokenSource::Given)),
            ("token_file", &|item| item.path().map(TokenSource::File)),
        ])?,
        trust: section.one_of([
            ("ca_cert_hash", &|item| item.each(hash).map(Trust::Hashes)),
            ("ca_file", &|item| item.path().map(Trust::File)),
        ])?,
    }))
}
