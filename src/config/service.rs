//! What the agent's, the controller's and the registry's settings have in common.

use std::{path::PathBuf, time::Duration};

use super::item::{Item, Result, Section};

pub(super) const DEFAULT_RESYNC: Duration = Duration::from_secs(60);

/// One service's part of the files. A mistake in another service's tables does not concern it.
pub trait ServiceConfig: PartialEq + Sized + Send + Sync + 'static {
    /// The top-level keys that it reads.
    const KEYS: &[&str];

    fn read(root: &mut Section) -> Result<Self>;

    /// How often the files are read again when nobody asks for it.
    fn resync(&self) -> Duration;

    /// A key that differs in `new`, and that a running service cannot change.
    fn key_needing_restart(&self, new: &Self) -> Option<&'static str>;
}

pub(super) fn resync(item: &Item) -> Result<Duration> {
    item.duration(Duration::from_secs(1)..=Duration::from_hours(24))
}

pub(super) fn state_dir(root: &Section) -> Result<Option<PathBuf>> {
    root.optional("state_dir", Item::path)
}

/// The first of `keys` whose flag is set.
pub(super) fn first_changed<const N: usize>(
    keys: [(&'static str, bool); N],
) -> Option<&'static str> {
    keys.into_iter().find(|(_, changed)| *changed).map(|(key, _)| key)
}
