//! A connection's replies. They gather while the shard works, and go out in one write when it next
//! yields.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use event_listener::Event;
use futures_util::AsyncWriteExt;
use futures_util::future::select;

use crate::runtime::Signal;
use crate::runtime::net::Stream;
use crate::server::memory::{Charge, Need, Patience, Pool, SMALL_BYTES, TINY_BYTES};
use crate::server::supervisor::Supervisor;

/// With this much unsent, no more messages are added.
const WRITABLE_BELOW_BYTES: usize = 512 << 10;
/// A consumer gets one push a turn, which must be more than a producer can bring in one.
pub const PUSH_BYTES: usize = 512 << 10;
/// With this much unsent, the client is not reading, and is not read either.
const UNREAD_BYTES: usize = 40 << 20;
/// How long a connection that is ending may take to send what it has left.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a connection that cannot be written to is still read, for what its client sent before
/// it left.
pub const READ_AFTER_WRITE_FAILURE: Duration = Duration::from_secs(1);

pub struct Output {
    supervisor: Rc<Supervisor>,
    /// Oldest first. Each is charged until it has been written.
    chunks: RefCell<VecDeque<Bytes>>,
    open: RefCell<Vec<u8>>,
    open_charge: RefCell<Charge>,
    /// Counts the bytes that have been added, and those that have been sent.
    added: Cell<usize>,
    sent: Cell<usize>,
    work: Signal,
    progress: Event,
}

/// How far a client had read, at a moment when replies were waiting for it.
#[derive(Clone, Copy)]
pub struct BacklogMark {
    sent_bytes: usize,
    delivered_bytes: u64,
}

impl Output {
    pub fn new(supervisor: &Rc<Supervisor>, unsent: Vec<u8>) -> Self {
        Self {
            supervisor: supervisor.clone(),
            open_charge: supervisor.account.charge(Pool::Replies).into(),
            chunks: RefCell::default(),
            added: Cell::new(unsent.len()),
            open: RefCell::new(unsent),
            sent: Cell::new(0),
            work: Signal::default(),
            progress: Event::new(),
        }
    }

    /// Adds whole frames.
    pub fn push(&self, put: impl FnOnce(&mut Vec<u8>)) {
        let mut open = self.open.borrow_mut();
        let before = open.len();
        put(&mut open);
        #[cfg(all(test, feature = "cli", feature = "schemas"))]
        super::tests::faults::panic_if_asked(&open[before..]);
        self.added.update(|added| added + open.len() - before);
        if open.len() > SMALL_BYTES {
            self.chunks.borrow_mut().push_back(self.seal(&mut open));
        } else if open.len() > TINY_BYTES {
            // Rounded up, so that most pushes change nothing.
            let bytes = open.len().next_power_of_two();
            self.open_charge.borrow_mut().set(bytes);
        }
        self.work.raise();
    }

    fn seal(&self, open: &mut Vec<u8>) -> Bytes {
        let bytes = std::mem::take(open);
        let mut charge = self.open_charge.borrow_mut();
        match bytes.len() > TINY_BYTES {
            true => charge.take().attach_to(bytes),
            false => bytes.into(),
        }
    }

    /// Adds a frame that has been written already, with no copy if nothing is before it.
    pub fn push_frame(&self, mut frame: Vec<u8>) {
        self.push(|out| {
            if out.is_empty() {
                *out = frame
            } else {
                out.append(&mut frame)
            }
        });
    }

    pub fn sent_bytes(&self) -> usize {
        self.sent.get()
    }

    pub fn unsent_bytes(&self) -> usize {
        self.added.get() - self.sent.get()
    }

    /// `None` if no reply is waiting.
    pub fn mark_backlog(&self) -> Option<BacklogMark> {
        (self.unsent_bytes() > 0).then(|| BacklogMark {
            sent_bytes: self.sent.get(),
            delivered_bytes: self.supervisor.peer.delivered_bytes(),
        })
    }

    /// Whether the client has read anything since `mark`.
    pub fn has_moved_since(&self, mark: BacklogMark) -> bool {
        self.sent.get() > mark.sent_bytes
            || self.supervisor.peer.delivered_bytes() > mark.delivered_bytes
    }

    pub fn is_writable(&self) -> bool {
        self.unsent_bytes() < WRITABLE_BELOW_BYTES
    }

    pub async fn await_writable(&self) {
        self.drained_below(WRITABLE_BELOW_BYTES).await;
    }

    /// Whether the client has left so much unread that it must not be read either, since each of
    /// its requests may add a reply.
    pub fn is_backed_up(&self) -> bool {
        let unsent = self.unsent_bytes();
        unsent >= UNREAD_BYTES
            || (unsent > TINY_BYTES && !self.supervisor.account.admits(Pool::Replies, 0))
    }

    pub async fn await_not_backed_up(&self) {
        if self.is_backed_up() {
            self.drained_below(UNREAD_BYTES).await;
            let Supervisor {
                context, account, ..
            } = &*self.supervisor;
            let is_clear = || !self.is_backed_up();
            let need = || Need::High;
            let clear = account.wait(context, Pool::Replies, 0, Patience::Endless, need, is_clear);
            // A client that does read need not wait for the next poll.
            select(Box::pin(clear), pin!(self.drained_below(TINY_BYTES))).await;
        }
    }

    async fn drained_below(&self, bytes: usize) {
        while self.unsent_bytes() >= bytes {
            self.progress.listen().await;
        }
    }

    /// Writes until that fails. Cancelling it loses nothing.
    pub async fn write(&self, mut stream: Stream) {
        loop {
            let Some(chunk) = self.oldest_chunk() else {
                let Ok(()) = stream.flush().await else { return };
                self.work.raised().await;
                continue;
            };
            let Ok(length @ 1..) = stream.write(&chunk).await else {
                return;
            };
            let mut chunks = self.chunks.borrow_mut();
            chunks[0].advance(length);
            chunks.pop_front_if(|chunk| chunk.is_empty());
            self.sent.update(|sent| sent + length);
            self.progress.notify(usize::MAX);
        }
    }

    fn oldest_chunk(&self) -> Option<Bytes> {
        let mut chunks = self.chunks.borrow_mut();
        if chunks.is_empty() && self.unsent_bytes() > 0 {
            chunks.push_back(self.seal(&mut self.open.borrow_mut()));
        }
        chunks.front().cloned()
    }

    /// Closing on unread bytes resets the connection, and the client would never see why it was
    /// closed.
    pub async fn close_gracefully(&self, mut stream: Stream) {
        let closing = async {
            for chunk in self.take_chunks() {
                stream.write_all(&chunk).await?;
            }
            stream.close().await?;
            futures_util::io::copy(stream, &mut futures_util::io::sink()).await
        };
        let context = &self.supervisor.context;
        context.timeout(CLOSE_TIMEOUT, Box::pin(closing)).await;
    }

    pub fn take_unsent(&self) -> Vec<u8> {
        self.take_chunks().make_contiguous().concat()
    }

    fn take_chunks(&self) -> VecDeque<Bytes> {
        self.sent.set(self.added.get());
        let mut chunks = self.chunks.take();
        chunks.push_back(self.seal(&mut self.open.borrow_mut()));
        chunks
    }
}
