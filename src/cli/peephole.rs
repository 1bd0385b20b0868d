//! `hostlet peephole`, which systemd starts with its socket as the standard input.

use std::{
    io,
    os::{fd::AsFd, unix::net::UnixListener},
    time::Duration,
};

use super::command::CommandResult;
use crate::{
    host::peephole,
    model::problem::{Problem, Reason},
};

/// Longer than the usual scrape intervals. The socket starts it again when it is next needed.
const IDLE: Duration = Duration::from_secs(150);

pub fn run() -> CommandResult {
    let serve = || {
        let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        listener.set_nonblocking(false)?;
        socket2::SockRef::from(&listener).set_read_timeout(Some(IDLE))?;
        loop {
            match listener.accept() {
                // An asker that gets no answer reports that itself.
                Ok((asker, _)) => drop(peephole::answer(asker)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    };
    Ok(serve().map_err(|error| {
        Problem::new(
            Reason::Peephole,
            format!("Cannot use the socket: {error}"),
            "Let hostlet-peephole.socket start this.",
        )
    })?)
}
