//! The signals that ask a service to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Catches SIGTERM and SIGINT from now on. The future ends at the first.
pub fn stop_requested() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
