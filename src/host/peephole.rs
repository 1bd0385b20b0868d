//! The three things about its host that a confined agent cannot see for itself.
//!
//! Under the shipped unit the agent, which faces the network, has no capability, no clock calls and
//! no view of other users' processes. It asks `hostlet peephole`, which has those and no network.
//! A question is one byte. The answer is an errno in one byte, with a descriptor if that is 0.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::OpenOptionsExt, net::UnixStream},
    },
    path::Path,
    time::Duration,
};

use nix::libc;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::timex;

pub const KERNEL_LOG: &str = "/dev/kmsg";
/// Names the socket. Without it, the process looks for itself.
const VARIABLE: &str = "HOSTLET_PEEPHOLE";
const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy)]
pub enum Request {
    KernelLog,
    /// The mounts of PID 1. The agent's own all look read-only.
    Mounts,
    /// The metrics of adjtimex(2), as text.
    Clock,
}

impl Request {
    pub fn open(self) -> io::Result<File> {
        let Some(socket) = std::env::var_os(VARIABLE) else { return self.open_directly() };
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(DEADLINE))?;
        stream.write_all(&[self as u8])?;
        let mut errno = [0];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(
            &stream,
            &mut [IoSliceMut::new(&mut errno)],
            &mut attached,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let descriptor = attached.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        descriptor.map(File::from).ok_or_else(|| io::Error::from_raw_os_error(errno[0].into()))
    }

    fn open_directly(self) -> io::Result<File> {
        match self {
            Self::KernelLog => open_without_blocking(Path::new(KERNEL_LOG)),
            Self::Mounts => File::open("/proc/1/mountinfo"),
            Self::Clock => {
                let (reader, mut writer) = io::pipe()?;
                // It is under a page, so it fits in any pipe.
                writer.write_all(timex::read()?.as_bytes())?;
                Ok(OwnedFd::from(reader).into())
            }
        }
    }
}

pub fn open_without_blocking(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

pub fn answer(mut client: UnixStream) -> io::Result<()> {
    let mut byte = [0];
    client.set_read_timeout(Some(DEADLINE / 3))?;
    client.read_exact(&mut byte)?;
    let request = [Request::KernelLog, Request::Mounts, Request::Clock]
        .into_iter()
        .find(|request| [*request as u8] == byte);
    let seen = request.ok_or(io::ErrorKind::InvalidInput)?.open_directly();
    let errno =
        seen.as_ref().err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EIO) as u8);
    let descriptors: Vec<_> = seen.iter().map(File::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&descriptors));
    Ok(net::sendmsg(&client, &[IoSlice::new(&[errno])], &mut attached, SendFlags::NOSIGNAL)
        .map(drop)?)
}
