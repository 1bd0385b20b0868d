//! The signals that ask a service to stop or to reload.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::model::problem::{Problem, Reason};

fn catch(kind: SignalKind) -> Result<Signal, Problem> {
    signal(kind).map_err(|error| {
        Problem::new(Reason::Signals, format!("Cannot catch signals: {error}"), "")
    })
}

pub fn hangups() -> Result<Signal, Problem> {
    catch(SignalKind::hangup())
}

/// Catches SIGTERM and SIGINT from now on. The future ends at the first.
pub fn stop_requested() -> Result<impl Future<Output = ()>, Problem> {
    let mut terminate = catch(SignalKind::terminate())?;
    let mut interrupt = catch(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
