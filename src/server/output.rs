//! A connection's replies. They gather while the shard works, and go out in one write when it next
//! yields.
//!
//! Large messages are copied in slices after they have been added. They are not sent from where
//! they lie, since a client that stops reading would then keep their whole blocks in memory.
//!
//! Invariant: the bytes go out in the order `chunks`, `uncopied`, `open`.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use event_listener::Event;
use futures_util::AsyncWriteExt;
use futures_util::future::select;

use crate::model::gather::{Gather, LARGE_BYTES};
use crate::runtime::Signal;
use crate::runtime::net::Stream;
use crate::server::memory::{Charge, MemoryWait, Pool, ReclaimPriority, SMALL_BYTES, TINY_BYTES};
use crate::server::supervisor::Supervisor;
use crate::shard::{SLICE_BYTES, yield_if_due};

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
    /// What follows the chunks, from the first large message on. No part is empty.
    uncopied: RefCell<VecDeque<Bytes>>,
    /// It also covers the slices that have been copied, and goes with the last of them.
    uncopied_charge: RefCell<Charge>,
    open: RefCell<Gather>,
    open_charge: RefCell<Charge>,
    /// Counts the bytes that have been added, and those that have been sent.
    added: Cell<usize>,
    sent: Cell<usize>,
    work: Signal,
    copy_work: Signal,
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
            uncopied: RefCell::default(),
            uncopied_charge: supervisor.account.charge(Pool::Replies).into(),
            added: Cell::new(unsent.len()),
            open: RefCell::new(unsent.into()),
            sent: Cell::new(0),
            work: Signal::default(),
            copy_work: Signal::default(),
            progress: Event::new(),
        }
    }

    /// Adds whole frames.
    pub fn push(&self, put: impl FnOnce(&mut Vec<u8>)) {
        self.push_gathered(|out| put(out.own()));
    }

    /// The same, for frames that may have large messages.
    pub fn push_gathered(&self, put: impl FnOnce(&mut Gather)) {
        let mut open = self.open.borrow_mut();
        let before = open.total_bytes();
        put(&mut open);
        #[cfg(all(test, feature = "cli", feature = "schemas"))]
        super::tests::faults::panic_if_asked(&open.own()[before..]);
        let bytes = open.total_bytes();
        self.added.update(|added| added + bytes - before);
        if bytes > SMALL_BYTES {
            self.seal(&mut open);
        } else if bytes > TINY_BYTES {
            // Rounded up, so that most pushes change nothing.
            self.open_charge.borrow_mut().set(bytes.next_power_of_two());
        }
        self.work.raise();
    }

    /// Moves what is open to the end of the chunks, or of what has yet to be copied.
    fn seal(&self, open: &mut Gather) {
        let mut open = std::mem::take(open);
        let mut charge = self.open_charge.borrow_mut();
        let mut uncopied = self.uncopied.borrow_mut();
        if uncopied.is_empty() && open.as_slice().is_some() {
            let bytes = std::mem::take(open.own());
            let chunk = match bytes.len() > TINY_BYTES {
                true => charge.take().attach_to(bytes),
                false => bytes.into(),
            };
            return self.chunks.borrow_mut().push_back(chunk);
        }
        let mut uncopied_charge = self.uncopied_charge.borrow_mut();
        let bytes = uncopied_charge.bytes() + open.total_bytes();
        uncopied_charge.set(bytes);
        charge.set(0);
        uncopied.extend(open.into_parts().into_iter().filter(|it| !it.is_empty()));
        self.copy_work.raise();
    }

    /// Adds a frame that has been written already, with no copy if it is large or nothing is before
    /// it.
    pub fn push_frame(&self, mut frame: Vec<u8>) {
        if frame.len() >= LARGE_BYTES && self.open.borrow().total_bytes() > 0 {
            self.seal(&mut self.open.borrow_mut());
        }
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
            let need = || ReclaimPriority::High;
            let clear = account.wait(
                context,
                Pool::Replies,
                0,
                MemoryWait::Unbounded,
                need,
                is_clear,
            );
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
    pub async fn write(&self, stream: Stream) {
        select(pin!(self.write_chunks(stream)), pin!(self.copy_slices())).await;
    }

    async fn copy_slices(&self) {
        loop {
            while self.copy_slice() {
                yield_if_due().await;
            }
            self.copy_work.raised().await;
        }
    }

    /// Makes the next chunk out of `uncopied`. Returns whether there was any.
    fn copy_slice(&self) -> bool {
        let mut uncopied = self.uncopied.borrow_mut();
        if uncopied.is_empty() {
            return false;
        }
        let mut slice = Vec::with_capacity(SLICE_BYTES);
        while slice.len() < SLICE_BYTES
            && let Some(part) = uncopied.front_mut()
        {
            slice.put(part.take(SLICE_BYTES - slice.len()));
            uncopied.pop_front_if(|part| part.is_empty());
        }
        let chunk = match uncopied.is_empty() {
            true => self.uncopied_charge.borrow_mut().take().keep_with(slice),
            false => slice.into(),
        };
        self.chunks.borrow_mut().push_back(chunk);
        self.work.raise();
        true
    }

    async fn write_chunks(&self, mut stream: Stream) {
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
        if self.chunks.borrow().is_empty() && self.open.borrow().total_bytes() > 0 {
            self.seal(&mut self.open.borrow_mut());
        }
        self.chunks.borrow().front().cloned()
    }

    /// Closing on unread bytes resets the connection, and the client would never see why it was
    /// closed.
    pub async fn close_gracefully(&self, stream: Stream) {
        self.finish(stream, true).await
    }

    /// The same, but the client is left to close first.
    pub async fn await_client_close(&self, stream: Stream) {
        self.finish(stream, false).await
    }

    async fn finish(&self, mut stream: Stream, closes_first: bool) {
        let closing = async {
            for chunk in self.take_chunks() {
                stream.write_all(&chunk).await?;
            }
            match closes_first {
                true => stream.close().await?,
                false => stream.flush().await?,
            }
            futures_util::io::copy(&mut stream, &mut futures_util::io::sink()).await?;
            stream.close().await
        };
        let context = &self.supervisor.context;
        context.timeout(CLOSE_TIMEOUT, Box::pin(closing)).await;
    }

    pub fn take_unsent(&self) -> Vec<u8> {
        self.take_chunks().make_contiguous().concat()
    }

    fn take_chunks(&self) -> VecDeque<Bytes> {
        self.sent.set(self.added.get());
        self.seal(&mut self.open.borrow_mut());
        let mut chunks = self.chunks.take();
        chunks.extend(self.uncopied.take());
        self.uncopied_charge.borrow_mut().set(0);
        chunks
    }
}
