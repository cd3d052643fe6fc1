//! Standard output as `tolva recv` needs it: it tells when a message has left the kernel's buffers
//! and may be acked.
//!
//! A successful `write` is not enough. Bytes in a pipe are lost when the reader exits, and bytes in
//! the page cache are lost when the power fails.
//!
//! Invariant: a pipe or a Unix socket holds at most one unread message. Programs such as `head`
//! read all that is available and discard what they do not need, so a second message would be lost
//! with them.

use std::io::{self, Stdout};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fdatasync, fstat};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr};
use rustix::ioctl::{Getter, Opcode, ioctl};
use rustix::net::{AddressFamily, sockopt};

use super::{unwritable, write};
use crate::Result;

/// Linux has no event for an empty pipe, so it is polled. A fast reader empties it within this
/// time.
const SPIN: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// What standard output is connected to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sink {
    Pipe,
    /// Node.js and ksh connect a child process with one, where others use a pipe.
    UnixSocket,
    File,
    /// A terminal, a device or a network socket. Nothing can be learned from it after the write.
    Other,
}

impl Sink {
    pub fn of_stdout() -> Result<Self> {
        let stdout = io::stdout();
        Ok(
            match FileType::from_raw_mode(fstat(&stdout).map_err(unwritable)?.st_mode) {
                FileType::Fifo => Self::Pipe,
                FileType::Socket if sockopt::socket_domain(&stdout) == Ok(AddressFamily::UNIX) => {
                    Self::UnixSocket
                }
                FileType::RegularFile => Self::File,
                _ => Self::Other,
            },
        )
    }

    /// Writes a message, and waits until the reader has read all of it. Returns false if the reader
    /// left first.
    pub fn deliver(self, bytes: &[u8]) -> Result<bool> {
        if !write(bytes)? {
            return Ok(false);
        }
        let stdout = io::stdout();
        let is_read = match self {
            Self::File | Self::Other => Ok(true),
            // An empty message leaves no unread bytes, so only check that the reader is still
            // there.
            _ if bytes.is_empty() => is_closed(&stdout, Duration::ZERO).map(|is_closed| !is_closed),
            Self::Pipe => await_empty(&stdout, |pipe| Ok(ioctl_fionread(pipe)? == 0)),
            Self::UnixSocket => await_empty(&stdout, is_socket_empty).and_then(|is_empty| {
                // Closing a socket empties it too. The kernel then reports ECONNRESET if some bytes
                // were unread.
                Ok(is_empty && sockopt::socket_error(&stdout)?.is_ok())
            }),
        };
        is_read.map_err(unwritable)
    }

    /// Whether a delivered message is safe only after [`sync`](Self::sync).
    pub fn needs_sync(self) -> bool {
        self == Self::File
    }

    pub fn sync(self) -> Result<()> {
        if !self.needs_sync() {
            return Ok(());
        }
        match fdatasync(io::stdout()) {
            // The file system has no sync operation.
            Err(Errno::INVAL) => Ok(()),
            outcome => outcome.map_err(unwritable),
        }
    }
}

/// Returns true once `is_empty` does, and false if the reader closes its end before that.
fn await_empty(
    stdout: &Stdout,
    is_empty: impl Fn(&Stdout) -> Result<bool, Errno>,
) -> Result<bool, Errno> {
    let started = Instant::now();
    while !is_empty(stdout)? {
        let waited = started.elapsed();
        if waited < SPIN {
            thread::yield_now();
        } else if is_closed(stdout, (waited / 4).min(LONGEST_PAUSE))? {
            // The reader may have read the rest just before it left.
            return is_empty(stdout);
        }
    }
    Ok(true)
}

/// Waits up to `timeout` for the reader to close its end. `poll` reports that even when no event is
/// requested.
fn is_closed(stdout: &Stdout, timeout: Duration) -> Result<bool, Errno> {
    let timeout = Timespec::try_from(timeout).expect("the pause is short");
    Ok(retry_on_intr(|| {
        poll(
            &mut [PollFd::new(stdout, PollFlags::empty())],
            Some(&timeout),
        )
    })? > 0)
}

#[expect(unsafe_code, reason = "rustix has no wrapper for SIOCOUTQ")]
fn is_socket_empty(socket: &Stdout) -> Result<bool, Errno> {
    const SIOCOUTQ: Opcode = libc::TIOCOUTQ as Opcode;
    // SAFETY: SIOCOUTQ writes one int, the size of the send queue, and has no other effect.
    let queued = unsafe { ioctl(socket, Getter::<SIOCOUTQ, libc::c_int>::new()) }?;
    Ok(queued == 0)
}
