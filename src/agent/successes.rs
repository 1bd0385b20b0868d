//! When each check and label command last succeeded, stored so that the next run of the agent
//! knows how old the good news on its Node is.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::sleep};

use crate::{
    model::{problem::Problem, uptime::Uptime},
    plan::record::SourceId,
    runtime::{
        pool::{Pool, READ_DEADLINE},
        problems::ProblemSlot,
        state::StateDir,
        timing::uptime,
    },
};

const FILE: &str = "successes.json";
const FORMAT_VERSION: u32 = 1;
/// A time that is stored late only makes a success look older than it is.
const WRITE_INTERVAL: Duration = Duration::from_secs(1);

pub type Successes = BTreeMap<SourceId, Uptime>;

/// One moment, by both clocks.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Moment {
    boot_id: String,
    uptime: Uptime,
    time: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
struct Stored {
    version: u32,
    written: Moment,
    successes: BTreeMap<String, Uptime>,
}

impl Moment {
    fn now(boot_id: &str) -> Self {
        Self { boot_id: boot_id.into(), uptime: uptime(), time: Timestamp::now() }
    }
}

impl Stored {
    fn as_of(&self, now: &Moment) -> Successes {
        let in_this_boot = |at: Uptime| {
            if self.written.boot_id == now.boot_id {
                return at;
            }
            // Only the wall clock spans a reboot. If it has gone back, the age cannot be known.
            match Duration::try_from(now.time.duration_since(self.written.time)) {
                Ok(elapsed) => {
                    let before_the_boot = Uptime::BOOT - Duration::from_millis(1);
                    (now.uptime - elapsed - self.written.uptime.duration_since(at))
                        .min(before_the_boot)
                }
                Err(_) => Uptime::LONG_AGO,
            }
        };
        let successes = self.successes.iter();
        successes
            .filter_map(|(source, at)| Some((SourceId::parse(source)?, in_this_boot(*at))))
            .collect()
    }
}

#[expect(clippy::disallowed_methods, reason = "it is banned outside pools itself")]
pub fn load(state: &StateDir, boot_id: &str) -> Result<Successes, Problem> {
    let stored: Option<Stored> = state.read(FILE, FORMAT_VERSION)?;
    Ok(stored.map(|stored| stored.as_of(&Moment::now(boot_id))).unwrap_or_default())
}

/// Stores each new value. The file is rewritten after every pass of a check, so it is not synced.
pub async fn store_changes(
    state: StateDir,
    boot_id: String,
    mut successes: watch::Receiver<Successes>,
    problem: ProblemSlot,
) {
    let pool = Pool::new(1);
    loop {
        let named = |(source, at): (&SourceId, &Uptime)| (source.to_string(), *at);
        let stored = Stored {
            version: FORMAT_VERSION,
            written: Moment::now(&boot_id),
            successes: successes.borrow_and_update().iter().map(named).collect(),
        };
        let json = serde_json::json!(stored).to_string();
        let folder = state.clone();
        #[expect(clippy::disallowed_methods, reason = "runs in this task's pool")]
        let written =
            pool.run(READ_DEADLINE, move || folder.write_unsynced(FILE, json.as_bytes())).await;
        problem
            .record_result(written.unwrap_or_else(|stalled| Err(state.problem(&stalled.into()))));

        let next_write = sleep(WRITE_INTERVAL);
        if successes.changed().await.is_err() {
            return;
        }
        next_write.await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moment(boot_id: &str, uptime: u64, time: i64) -> Moment {
        let uptime = Uptime::BOOT + Duration::from_secs(uptime);
        Moment { boot_id: boot_id.into(), uptime, time: Timestamp::from_second(time).unwrap() }
    }

    #[test]
    fn the_wall_clock_counts_only_across_a_reboot() {
        let json = include_str!("../../tests/fixtures/format-1/successes.json");
        let stored: Stored = serde_json::from_str(json).unwrap();
        let age = |now: Moment| {
            now.uptime.duration_since(stored.as_of(&now)[&SourceId::Check("Down".into())]).as_secs()
        };
        assert_eq!(age(moment("first", 530, 99_999)), 40);
        assert_eq!(age(moment("second", 20, 1090)), 100);
        assert_eq!(age(moment("second", 200, 1001)), 200, "at least the uptime");
        assert!(age(moment("second", 20, 900)) > 1 << 40, "the clock has gone back");
    }
}
