//! The connection behind a client: its state under one lock, a writer thread and a reader thread.
//!
//! When the connection is idle, a caller writes to the socket itself, so a single message waits for
//! no other thread. When calls come in quick succession, they only add to the state. The writer
//! thread then sends them as a batch about every 100 µs, unless a reply or a full batch triggers
//! the write first. The reader thread processes replies, and reconnects when the connection is
//! lost.

mod connecting;
mod consumer_channel;
mod producer_channel;
mod reader;
mod state;
mod transport;
mod writer;

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use bytes::Bytes;
pub use consumer_channel::Leased;
use event_listener::Event;

use self::state::{Answer, LinkState};
use self::writer::FlushMode;
use super::Credentials;
use super::address::Address;
use super::unexpected;
use crate::blocking::{LockGuard, block_on_for, lock};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::receipt::LeaseOptions;
use crate::wire::{Id, Reply, Request};

/// How long dropping a client waits for outstanding confirms.
const DROP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct ClientSettings {
    pub namespace: String,
    pub heartbeat: Duration,
    pub patience: Duration,
    pub prefetch: usize,
    pub shard: Option<u32>,
    pub credentials: Option<Credentials>,
    pub ca_file: Option<PathBuf>,
    /// The files of the client's certificate chain and of its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    pub name: String,
}

impl Default for ClientSettings {
    fn default() -> Self {
        let heartbeat = Duration::from_secs(5);
        let patience = Duration::from_secs(60);
        Self {
            namespace: String::new(),
            heartbeat,
            patience,
            prefetch: 1000,
            shard: None,
            credentials: None,
            ca_file: None,
            certificate: None,
            name: String::new(),
        }
    }
}

/// Keeps a producer's or consumer's channel open.
#[derive(Clone)]
pub struct ChannelHandle {
    pub id: Id,
    /// Signals that the window has room, or that messages have arrived.
    pub event: Arc<Event>,
}

pub struct Link {
    /// Several, for the nodes of a cluster.
    pub addresses: Vec<Address>,
    pub settings: ClientSettings,
    state: Mutex<LinkState>,
    writer: OnceLock<Thread>,
}

/// The reference that handles hold. The threads do not hold it, so the link closes when the last
/// handle is dropped.
pub struct LinkOwner(pub Arc<Link>);

impl Drop for LinkOwner {
    fn drop(&mut self) {
        self.0.close(DROP_TIMEOUT).ok();
    }
}

/// A guard on the state. On drop it releases the lock first, and then wakes the waiters.
pub struct Locked<'a>(Option<LockGuard<'a, LinkState>>);

impl Deref for Locked<'_> {
    type Target = LinkState;

    #[inline]
    fn deref(&self) -> &LinkState {
        self.0.as_ref().expect("it is held until it is dropped")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut LinkState {
        self.0.as_mut().expect("it is held until it is dropped")
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.wakes.is_empty() {
            let wakes = std::mem::take(&mut self.wakes);
            self.0 = None;
            wakes.fire();
        }
    }
}

/// A call that is waiting for its answer. Dropping it cancels the call, and releases any messages
/// that it leased.
struct PendingCall<'a> {
    link: &'a Link,
    id: Id,
    answer: flume::Receiver<Result<Answer>>,
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        self.link.change(|state| {
            state.cancel(self.id);
            if let Ok(Ok(Answer::Leased(channel, leased))) = self.answer.try_recv() {
                state.give_back(channel, leased);
            }
        });
    }
}

impl Link {
    pub async fn open(addresses: Vec<Address>, settings: ClientSettings) -> Result<LinkOwner> {
        let new = |link: &_| {
            let state = Mutex::new(LinkState::new(
                std::sync::Weak::clone(link),
                settings.prefetch,
            ));
            Self {
                addresses,
                settings,
                state,
                writer: OnceLock::new(),
            }
        };
        let owner = LinkOwner(Arc::new_cyclic(new));
        let (connected, first_attempt) = flume::bounded(1);
        let writing = owner.0.clone();
        let reading = owner.0.clone();
        let writer = spawn("tolva-write", move || writing.run_writer())?;
        owner.0.writer.get_or_init(|| writer);
        spawn("tolva-read", move || reading.run_reader(connected))?;
        first_attempt
            .recv_async()
            .await
            .unwrap_or_else(|_| Err(closed()))
            .map(|()| owner)
    }

    #[inline]
    pub fn state(&self) -> Locked<'_> {
        Locked(Some(lock(&self.state)))
    }

    /// Changes the state, and then sends or schedules the frames that result.
    #[inline]
    pub fn change<T>(&self, change: impl FnOnce(&mut LinkState) -> T) -> T {
        let mut state = self.state();
        let output = change(&mut state);
        if state.has_unsent() && self.is_time_to_flush(&mut state) {
            self.flush(state, FlushMode::NonBlocking);
        }
        output
    }

    /// Flushes before a caller waits. If a reply is expected, its arrival will flush a larger
    /// batch, so this does nothing.
    pub fn flush_unless_reply_expected(&self) {
        let state = self.state();
        if !state.flush_state.expects_reply {
            self.flush(state, FlushMode::NonBlocking);
        }
    }

    /// A call that `is_repeatable` is sent again after a lost connection.
    pub async fn call(
        &self,
        request: &Request,
        rest: &[u8],
        is_repeatable: bool,
    ) -> Result<(Reply, Bytes)> {
        match self
            .ask(|state| state.call(request, rest, is_repeatable))
            .await?
        {
            Answer::Frame(reply, rest) => Ok((reply, rest)),
            Answer::Leased(..) => Err(unexpected("it contains messages that were not requested")),
        }
    }

    pub async fn pull(
        &self,
        channel: Id,
        options: LeaseOptions,
        wait_ms: u64,
    ) -> Result<Vec<Leased>> {
        match self
            .ask(|state| state.pull(channel, options, wait_ms))
            .await?
        {
            Answer::Leased(_, leased) => Ok(leased),
            Answer::Frame(..) => Err(unexpected("it is not a delivery")),
        }
    }

    async fn ask(
        &self,
        start: impl FnOnce(&mut LinkState) -> Result<(Id, flume::Receiver<Result<Answer>>)>,
    ) -> Result<Answer> {
        let (id, answer) = self.change(start)?;
        let pending = PendingCall {
            link: self,
            id,
            answer,
        };
        self.flush_unless_reply_expected();
        pending
            .answer
            .recv_async()
            .await
            .unwrap_or_else(|_| Err(closed()))
    }

    pub fn close(&self, timeout: Duration) -> Result<()> {
        let unconfirmed = || {
            Error::new(
                ErrorKind::Unreachable,
                format!(
                    "{} has not confirmed all the messages that were sent",
                    self.addresses_text()
                ),
            )
        };
        let outcome = block_on_for(timeout, self.drain()).unwrap_or_else(|| Err(unconfirmed()));
        self.state()
            .close(&outcome.clone().err().unwrap_or_else(closed));
        self.wake_writer();
        outcome
    }

    async fn drain(&self) -> Result<()> {
        let is_consuming = self.change(LinkState::stop_fetching);
        if is_consuming {
            // Every message that the server pushed before it saw the lower credit arrives before
            // this reply.
            self.call(&Request::Ping, &[], false).await.ok();
        }
        self.await_confirms().await?;
        // A panic may have been caused by a message, so it counts as a lost connection.
        if is_consuming && !thread::panicking() {
            self.call(&Request::Goodbye, &[], false).await.ok();
        }
        Ok(())
    }

    async fn await_confirms(&self) -> Result<()> {
        let given_up = self.change(|state| {
            state.release_fetched();
            state.times_given_up
        });
        loop {
            let progress = {
                let state = self.state();
                if state.is_all_confirmed() {
                    return if state.times_given_up == given_up {
                        Ok(())
                    } else {
                        state.check_usable()
                    };
                }
                state.progress.listen()
            };
            progress.await;
        }
    }

    fn addresses_text(&self) -> String {
        Vec::from_iter(self.addresses.iter().map(Address::to_string)).join(",")
    }

    fn wake_writer(&self) {
        self.writer.get().inspect(|writer| writer.unpark());
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the client is closed")
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<Thread> {
    let spawned = thread::Builder::new()
        .name(name.to_owned())
        .spawn(run)
        .map(|handle| handle.thread().clone());
    spawned.map_err(|error| {
        Error::new(
            ErrorKind::Io,
            format!("cannot start the client's thread: {error}"),
        )
    })
}
