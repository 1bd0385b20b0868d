//! The credential in the state folder. It is one file, so it is replaced whole or not at all.

use std::path::PathBuf;

use super::signing::Purpose;
use crate::{
    cluster::{Credential, CredentialFiles, kubeconfig},
    model::problem::Problem,
    pki::Issued,
    runtime::state::StateDir,
};

const KUBECONFIG: &str = "kubeconfig";
/// An empty file that `leave` makes and `join` removes.
const LEFT: &str = "left";
pub const SERVING: &str = "serving.pem";

pub fn path(state: &StateDir) -> PathBuf {
    state.file(KUBECONFIG)
}

pub fn load(state: &StateDir) -> Result<Credential, Problem> {
    kubeconfig::load(&path(state), &mut CredentialFiles::default())
}

/// Stores a client certificate for the server that `cluster` names.
pub fn save(state: &StateDir, cluster: &Credential, issued: &Issued) -> Result<(), Problem> {
    let text = kubeconfig::write(&cluster.server, &cluster.roots, Some(issued));
    state.write(KUBECONFIG, text.as_bytes())?;
    state.remove(Purpose::Client.key_file())
}

/// Removes every key and certificate.
pub fn forget(state: &StateDir) -> Result<(), Problem> {
    let files = [KUBECONFIG, SERVING, Purpose::Client.key_file(), Purpose::Serving(&[]).key_file()];
    files.into_iter().try_for_each(|file| state.remove(file))
}

pub fn has_left(state: &StateDir) -> bool {
    state.file(LEFT).exists()
}

pub fn set_left(state: &StateDir, left: bool) -> Result<(), Problem> {
    if left { state.write(LEFT, b"") } else { state.remove(LEFT) }
}
