//! Looks at things: runs commands, probes units, ports and mounts, and reads the kernel's log.

pub mod command;
mod confine;
pub mod kernel_log;
mod mount;
pub mod network;

use std::{sync::LazyLock, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use self::command::{Ended, Runner};
use crate::{
    model::{
        check::{CommandLine, ExitCodes, Outcome, Probe, Schedule},
        unit::Unit,
    },
    runtime::{blocking::Worker, timing::jittered},
};

/// Paces a loop. The first turn comes at once.
#[derive(Default)]
pub struct Ticker(Option<Instant>);

impl Ticker {
    pub async fn turn(&mut self, interval: Duration) {
        if let Some(last) = self.0 {
            sleep_until(last + jittered(interval, 0.9..1.1)).await;
        }
        self.0 = Some(Instant::now());
    }
}

/// The time until the next multiple of `interval` since this process first asked. Probes that keep
/// to it share one wake-up, which costs more than they do. Each host's beat has its own length.
fn until_next_tick(interval: Duration) -> Duration {
    static BEAT: LazyLock<(Instant, f64)> =
        LazyLock::new(|| (Instant::now(), 0.95 + fastrand::f64() / 10.0));
    let since = BEAT.0.elapsed().as_secs_f64();
    let length = interval.mul_f64(BEAT.1);
    length.mul_f64(1.0 - (since / length.as_secs_f64()).fract())
}

/// Gives one result of a probe after another.
pub struct Prober {
    runner: Runner,
    kernel_log: kernel_log::KernelLog,
    matches: Option<kernel_log::Matches>,
    mounts: Worker<Outcome>,
    ticker: Ticker,
}

impl Prober {
    pub fn new(runner: Runner, kernel_log: kernel_log::KernelLog) -> Self {
        Self {
            runner,
            kernel_log,
            matches: None,
            mounts: Worker::default(),
            ticker: Ticker::default(),
        }
    }

    /// Waits until the next result is due.
    pub async fn next(
        &mut self,
        probe: &Probe,
        &Schedule { interval, timeout, .. }: &Schedule,
    ) -> Outcome {
        match probe {
            Probe::KernelLog(_) => {}
            Probe::Network(_) | Probe::Mount(_) if self.ticker.0.is_some() => {
                sleep(until_next_tick(interval)).await
            }
            // Processes are costly enough to be worth spreading out.
            _ => self.ticker.turn(interval).await,
        }
        match probe {
            Probe::Command(command, codes) => {
                judge_command(self.runner.run(command, timeout).await, *codes)
            }
            Probe::Unit(unit) => {
                let arguments = ["is-active", "--", unit.as_str()].map(String::from).into();
                judge_unit(
                    self.runner
                        .run(&CommandLine { program: "systemctl".into(), arguments }, timeout)
                        .await,
                    unit,
                )
            }
            Probe::Network(target) => Box::pin(network::probe(target, timeout)).await,
            Probe::Mount(rule) => {
                let hangs = format!("{} does not answer", rule.path.display());
                let rule = rule.clone();
                self.mounts
                    .run(timeout, move || mount::probe(&rule))
                    .await
                    .unwrap_or(Outcome::Fail(hangs))
            }
            Probe::KernelLog(pattern) => {
                self.matches
                    .get_or_insert_with(|| self.kernel_log.subscribe(pattern))
                    .next(interval)
                    .await
            }
        }
    }
}

fn judge_command(result: Result<Ended, String>, codes: ExitCodes) -> Outcome {
    match result {
        Ok(Ended { code: Some(0), .. }) => Outcome::Pass,
        Ok(ended) if codes == ExitCodes::Plain || ended.code == Some(1) => {
            Outcome::Fail(ended.complaint())
        }
        Ok(ended) => Outcome::Unknown(ended.complaint()),
        Err(why) => Outcome::Unknown(why),
    }
}

fn judge_unit(result: Result<Ended, String>, unit: &Unit) -> Outcome {
    match result {
        Ok(Ended { code: Some(0), .. }) => Outcome::Pass,
        // With no state on its output, systemctl has not reached systemd.
        Ok(ended) if ended.stdout.is_empty() => Outcome::Unknown(ended.complaint()),
        Ok(ended) => Outcome::Fail(format!("{unit} is {}", ended.stdout.trim())),
        Err(why) => Outcome::Unknown(why),
    }
}
