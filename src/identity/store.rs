//! The credential in the state folder. It is one file, so it is replaced whole or not at all.

#![expect(clippy::disallowed_methods, reason = "its own functions are banned outside pools")]

use std::{path::PathBuf, sync::LazyLock};

use crate::{
    cluster::{Credential, CredentialFiles, kubeconfig},
    model::problem::Problem,
    pki::{Issued, issue::PrivateKey},
    runtime::{
        pool::Pool,
        state::{StateDir, WRITE_DEADLINE},
    },
};

const KUBECONFIG: &str = "kubeconfig";
/// An empty file that `leave` makes and `join` removes.
const LEFT: &str = "left";
pub const SERVING: &str = "serving.pem";

/// Keys that wait for their certificates.
pub const PENDING_CLIENT_KEY: &str = "client.pending.key";
pub const PENDING_SERVING_KEY: &str = "serving.pending.key";

/// Runs `job` in the pool for keys and certificates.
pub async fn in_pool<T: Send + 'static>(
    state: &StateDir,
    job: impl FnOnce(&StateDir) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    // One thread for the client's certificate, and one for the serving one.
    static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(2));
    let folder = state.clone();
    let result = POOL.run(WRITE_DEADLINE, move || job(&folder)).await;
    result.map_err(|stalled| state.problem(&stalled.into()))?
}

/// The key in `file`, or else a new one, which is stored there.
pub fn pending_key(state: &StateDir, file: &str) -> Result<PrivateKey, Problem> {
    let stored = std::fs::read_to_string(state.file(file)).unwrap_or_default();
    if let Ok(key) = PrivateKey::from_pem(&stored) {
        return Ok(key);
    }
    let key = PrivateKey::generate()?;
    state.write(file, key.pem().as_bytes())?;
    Ok(key)
}

pub fn save_serving(state: &StateDir, issued: &Issued) -> Result<(), Problem> {
    state.write(SERVING, format!("{}{}", issued.certificate, issued.key).as_bytes())?;
    state.remove(PENDING_SERVING_KEY)
}

pub fn path(state: &StateDir) -> PathBuf {
    state.file(KUBECONFIG)
}

pub fn load(state: &StateDir) -> Result<Credential, Problem> {
    kubeconfig::load(&path(state), &mut CredentialFiles::default())
}

pub fn save(state: &StateDir, kubeconfig: &str) -> Result<(), Problem> {
    state.write(KUBECONFIG, kubeconfig.as_bytes())?;
    state.remove(PENDING_CLIENT_KEY)
}

/// Removes every key and certificate.
pub fn forget(state: &StateDir) -> Result<(), Problem> {
    let files = [KUBECONFIG, SERVING, PENDING_CLIENT_KEY, PENDING_SERVING_KEY];
    files.into_iter().try_for_each(|file| state.remove(file))
}

pub fn has_left(state: &StateDir, files: &mut CredentialFiles) -> bool {
    files.exists(&state.file(LEFT))
}

pub fn set_left(state: &StateDir, left: bool) -> Result<(), Problem> {
    if left { state.write(LEFT, b"") } else { state.remove(LEFT) }
}
