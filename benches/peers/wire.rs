//! A buffered, blocking connection to a peer. Writes are buffered until the caller waits for a
//! reply.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const BUFFER_BYTES: usize = 256 << 10;

/// A peer that is silent for this long when it owes an answer has failed.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Wire {
    pub output: BufWriter<TcpStream>,
    input: BufReader<TcpStream>,
    line: String,
}

impl Wire {
    pub fn connect(port: u16) -> io::Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        socket.set_write_timeout(Some(ANSWER_TIMEOUT))?;
        let output = BufWriter::with_capacity(BUFFER_BYTES, socket.try_clone()?);
        Ok(Self {
            output,
            input: BufReader::with_capacity(BUFFER_BYTES, socket),
            line: String::new(),
        })
    }

    pub fn put(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        parts
            .iter()
            .try_for_each(|part| self.output.write_all(part))
    }

    /// Flushes, and returns whether input arrives within `timeout`.
    pub fn await_input(&mut self, timeout: Duration) -> io::Result<bool> {
        self.output.flush()?;
        // A socket's own timeout is rounded up to the kernel's tick, which would upset the pacing.
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        Ok(self.has_input()
            || poll(
                &mut [PollFd::new(self.input.get_ref(), PollFlags::IN)],
                Some(&timeout),
            )? > 0)
    }

    /// Whether buffered input is left from the last read.
    pub fn has_input(&self) -> bool {
        !self.input.buffer().is_empty()
    }

    /// Reads a line, without its CRLF.
    pub fn line(&mut self) -> io::Result<&str> {
        self.line.clear();
        self.input.read_line(&mut self.line)?;
        self.line
            .strip_suffix("\r\n")
            .ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    pub fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Reads `length` bytes, and the `end` that must follow them.
    pub fn payload(&mut self, length: usize, end: &[u8]) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_payload(&mut bytes, length, end).map(|()| bytes)
    }

    pub fn read_payload(
        &mut self,
        bytes: &mut Vec<u8>,
        length: usize,
        end: &[u8],
    ) -> io::Result<()> {
        bytes.resize(length + end.len(), 0);
        self.input.read_exact(bytes)?;
        if !bytes.ends_with(end) {
            return Err(unexpected("a payload of the wrong length"));
        }
        bytes.truncate(length);
        Ok(())
    }
}

pub fn unexpected(what: impl AsRef<[u8]>) -> io::Error {
    io::Error::other(format!("the broker sent {}", what.as_ref().escape_ascii()))
}
