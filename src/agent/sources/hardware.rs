//! Labels for the host's hardware.

use std::{collections::BTreeSet, sync::LazyLock};

use tracing::info;

use super::source::{Output, Source};
use crate::{
    config::AgentConfig,
    host::hardware::Hardware,
    model::facts::HARDWARE_SOURCES,
    plan::{
        entry::Entry,
        record::SourceId,
        report::{Report, Reports},
    },
    runtime::pool::{Pool, READ_DEADLINE},
};

static HARDWARE: LazyLock<Hardware> = LazyLock::new(Hardware::host);

pub struct HardwareLabels {
    pool: Pool,
    output: Output,
    /// Those that have been logged as unreadable, and still are.
    unreadable: BTreeSet<&'static str>,
}

impl Default for HardwareLabels {
    fn default() -> Self {
        Self { pool: Pool::new(1), output: Output::default(), unreadable: BTreeSet::new() }
    }
}

impl Source for HardwareLabels {
    async fn refresh(&mut self, config: &AgentConfig) {
        let disabled = config.disabled_hardware.clone();
        #[expect(clippy::disallowed_methods, reason = "runs in this source's pool")]
        let readings = self.pool.run(READ_DEADLINE, move || HARDWARE.read(&disabled)).await;

        let mut reports = Reports::new();
        for name in
            HARDWARE_SOURCES.into_iter().filter(|name| !config.disabled_hardware.contains(name))
        {
            let id = SourceId::Hardware(name.into());
            let last = self.output.reports.get(&id).cloned();
            reports.insert(id, last.unwrap_or_default());
        }
        for (name, labels) in readings.unwrap_or_default() {
            match labels {
                Ok(labels) => {
                    self.unreadable.remove(name);
                    reports.insert(
                        SourceId::Hardware(name.into()),
                        Report::of(Entry::labels(&labels)),
                    );
                }
                Err(error) if self.unreadable.insert(name) => {
                    info!(
                        "The hardware source {name} cannot be read, so its labels stay as they are: {error}."
                    );
                }
                Err(_) => {}
            }
        }
        if reports != *self.output.reports {
            self.output = reports.into();
        }
    }

    fn output(&self) -> Output {
        self.output.clone()
    }
}
