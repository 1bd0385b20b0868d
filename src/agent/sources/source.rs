//! What every source of labels or conditions has in common.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    config::AgentConfig,
    model::problem::Problem,
    plan::{record::SourceId, report::Reports},
};

/// At a start, how long the Node waits for a fresh result in place of one that has expired. It
/// spares a healthy host a moment of Unknown, or without its labels.
pub const FIRST_RESULT_WAIT: Duration = Duration::from_secs(1);

/// Each source runs as a task of its own, so one that is slow delays no other.
pub trait Source: Send + 'static {
    /// Follows `config`, and reads again what has no schedule of its own. It is called at the
    /// start, on each reload and on each resync. The first Node waits for the first call.
    fn refresh(&mut self, config: &AgentConfig) -> impl Future<Output = ()> + Send;

    /// Ends once the output may have changed by itself. It is cancelled for each refresh.
    fn changed(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    fn output(&self) -> Output;
}

/// All that a source has to say now. Entries that it reported earlier and no longer does, go.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Output {
    pub reports: Arc<Reports>,
    pub problems: BTreeMap<SourceId, Problem>,
}

impl From<Reports> for Output {
    fn from(reports: Reports) -> Self {
        Self { reports: Arc::new(reports), problems: BTreeMap::new() }
    }
}
