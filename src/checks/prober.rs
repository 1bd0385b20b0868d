//! Runs one check's probe on its schedule.

use std::time::Duration;

use super::{
    command::{Output, RunError, Runner},
    kernel_log::{KernelLog, Matches},
    mount, network, unit,
};
use crate::{
    model::check::{ExitCodes, MountRule, Outcome, Probe, Schedule},
    runtime::{
        pool::Pool,
        timing::{Ticker, uptime},
    },
};

/// A probe that overruns its timeout by more than this was frozen with the rest of the process.
const LONGEST_OVERRUN: Duration = Duration::from_secs(2);

pub struct Prober {
    runner: Runner,
    /// For a pattern, the messages that match it.
    matches: Option<Matches>,
    /// This check's own, so that a mount or a lookup which hangs holds up no other check.
    pool: Pool,
    ticker: Ticker,
}

impl Prober {
    pub fn new(probe: &Probe, runner: Runner, kernel_log: &KernelLog) -> Self {
        let matches = match probe {
            Probe::KernelLog(pattern) => Some(kernel_log.subscribe(pattern)),
            _ => None,
        };
        Self { runner, matches, pool: Pool::new(1), ticker: Ticker::default() }
    }

    /// Waits until the next result is due, and gives it.
    pub async fn next(&mut self, probe: &Probe, schedule: &Schedule) -> Outcome {
        match probe {
            Probe::KernelLog(_) => return self.probe(probe, schedule).await,
            Probe::Network(_) | Probe::Mount(_) => {
                self.ticker.tick_together(schedule.interval).await
            }
            // Processes are costly enough to be worth spreading out.
            Probe::Command(..) | Probe::Unit(_) => self.ticker.tick(schedule.interval).await,
        }
        let started = uptime();
        let outcome = self.probe(probe, schedule).await;
        if uptime() > started + schedule.timeout + LONGEST_OVERRUN {
            // That result may be from before a suspend.
            return self.probe(probe, schedule).await;
        }
        outcome
    }

    async fn probe(
        &mut self,
        probe: &Probe,
        &Schedule { interval, timeout, .. }: &Schedule,
    ) -> Outcome {
        match probe {
            Probe::Command(command, codes) => {
                judge_command(self.runner.run(command, timeout).await, *codes)
            }
            Probe::Unit(name) => {
                unit::judge(self.runner.run(&unit::command(name), timeout).await, name)
            }
            Probe::Network(target) => Box::pin(network::probe(target, timeout, &self.pool)).await,
            Probe::Mount(rule) => self.probe_mount(rule.clone(), timeout).await,
            Probe::KernelLog(_) => match &mut self.matches {
                Some(matches) => matches.next(interval).await,
                None => std::future::pending().await,
            },
        }
    }

    #[expect(clippy::disallowed_methods, reason = "runs in this prober's pool")]
    async fn probe_mount(&self, rule: MountRule, timeout: Duration) -> Outcome {
        let hangs = Outcome::Fail(format!("{} does not answer", rule.path.display()));
        self.pool.run(timeout, move || mount::probe(&rule)).await.unwrap_or(hangs)
    }
}

fn judge_command(result: Result<Output, RunError>, codes: ExitCodes) -> Outcome {
    match (result, codes) {
        (Ok(Output { code: Some(0), .. }), _) => Outcome::Pass,
        (Ok(output), ExitCodes::Plain)
        | (Ok(output @ Output { code: Some(1), .. }), ExitCodes::Npd) => {
            Outcome::Fail(output.message())
        }
        (Ok(output), ExitCodes::Npd) => Outcome::Unknown(output.message()),
        (Err(error), ExitCodes::Plain) => error.into(),
        (Err(error), ExitCodes::Npd) => Outcome::Unknown(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hang_is_a_failure_except_as_npd_reads_it() {
        let hang = |codes| judge_command(Err(RunError::TimedOut(Duration::from_secs(2))), codes);
        assert_eq!(hang(ExitCodes::Plain), Outcome::Fail("the command did not end in 2s".into()));
        assert!(matches!(hang(ExitCodes::Npd), Outcome::Unknown(_)));
        assert!(matches!(
            judge_command(Err(RunError::Unkillable), ExitCodes::Plain),
            Outcome::Fail(_)
        ));
    }
}
