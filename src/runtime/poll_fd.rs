//! Waits for news on a descriptor that someone else reads.

use std::{io, os::fd::OwnedFd};

use tokio::net::unix::pipe::Receiver;

/// tokio's pipe serves for anything that can be polled, and unlike its `AsyncFd` needs no `unsafe`.
pub struct PollFd(Receiver);

impl PollFd {
    pub fn of(descriptor: OwnedFd) -> io::Result<Self> {
        Receiver::from_owned_fd_unchecked(descriptor).map(Self)
    }

    /// After this the caller must read until it would block: only what comes later is news again.
    pub async fn news(&self) -> io::Result<()> {
        self.0.readable().await?;
        let _forgotten = self.0.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        Ok(())
    }
}
