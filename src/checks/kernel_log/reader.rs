//! Splits /dev/kmsg, or a FIFO that stands in for it, into lines of bounded length.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
};

use crate::{
    host::peephole::{self, Request},
    runtime::poll_fd::PollFd,
};

/// The kernel gives a record whole or not at all, and its longest has 8 KiB.
const MAX_LINE: usize = 8192;

/// Blocks, for as long as the helper or the file system takes to answer.
#[expect(clippy::disallowed_methods, reason = "it is banned outside pools itself")]
pub fn open(path: &Path) -> io::Result<File> {
    if path == Path::new(peephole::KERNEL_LOG) {
        Request::KernelLog.open()
    } else {
        peephole::open_without_blocking(path)
    }
}

#[derive(Debug, PartialEq)]
pub enum Chunk {
    /// A line, cut to [`MAX_LINE`] bytes.
    Line(String),
    /// There may be more at once, but no line has ended yet.
    Partial,
    CaughtUp,
}

pub struct Reader {
    readiness: PollFd,
    input: BufReader<File>,
    line: Vec<u8>,
}

impl Reader {
    pub fn new(file: File) -> io::Result<Self> {
        let input = BufReader::with_capacity(MAX_LINE, file.try_clone()?);
        Ok(Self { readiness: PollFd::of(file.into())?, input, line: Vec::new() })
    }

    /// Makes one read at most, so that a line with no end cannot hold up the caller.
    pub fn next_chunk(&mut self) -> io::Result<Chunk> {
        let bytes = match self.input.fill_buf() {
            Ok([]) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(bytes) => bytes,
            Err(error) => {
                return match error.kind() {
                    io::ErrorKind::WouldBlock => Ok(Chunk::CaughtUp),
                    // EPIPE means that records were overwritten. The next read skips them.
                    io::ErrorKind::BrokenPipe | io::ErrorKind::Interrupted => Ok(Chunk::Partial),
                    _ => Err(error),
                };
            }
        };
        let newline = bytes.iter().position(|&byte| byte == b'\n');
        let length = newline.map_or(bytes.len(), |index| index + 1);
        let room = MAX_LINE - self.line.len();
        self.line.extend_from_slice(&bytes[..length.min(room)]);
        self.input.consume(length);
        if newline.is_none() {
            return Ok(Chunk::Partial);
        }
        let line = std::mem::take(&mut self.line);
        Ok(Chunk::Line(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()))
    }

    /// Waits for more input, after [`Chunk::CaughtUp`].
    pub async fn more(&self) -> io::Result<()> {
        self.readiness.news().await
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, os::fd::OwnedFd, os::unix::net::UnixStream};

    use super::*;

    #[tokio::test]
    async fn a_line_with_no_end_takes_bounded_memory_and_hides_no_later_line() {
        let (mut writer, input) = UnixStream::pair().unwrap();
        input.set_nonblocking(true).unwrap();
        let mut reader = Reader::new(OwnedFd::from(input).into()).unwrap();
        for _ in 0..100 {
            writer.write_all(&[b'x'; MAX_LINE]).unwrap();
            assert_eq!(reader.next_chunk().unwrap(), Chunk::Partial);
            assert!(reader.line.len() <= MAX_LINE);
        }
        writer.write_all(b"\nnext\n").unwrap();
        assert_eq!(reader.next_chunk().unwrap(), Chunk::Line("x".repeat(MAX_LINE)));
        assert_eq!(reader.next_chunk().unwrap(), Chunk::Line("next".into()));
        assert_eq!(reader.next_chunk().unwrap(), Chunk::CaughtUp);
    }
}
