//! What every thread of one broker shares: each shard's channel, the time, the memory budget, and
//! whether it runs.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::select;

use super::budget::Budget;
use super::clock::BrokerClock;
use super::command::{Command, PartitionCommand};
use super::latency::Tiers;
use super::sync::{AtomicBool, AtomicUsize, OnceLock};
use super::{Shard, local};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::PartitionId;
use crate::model::io::IoChoice;
use crate::model::time::Time;
use crate::runtime::{Clock, Host};

/// The channel has no bound of its own. Each sender has one: a window of batches, one poll for each
/// mailbox and delivery queue, and one command for each caller that waits.
pub type Inbox = flume::Receiver<Command>;

/// One shard's settings that trade one kind of performance for another, and change no promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The core that the shard runs on.
    pub core: usize,
    /// How long a shard with nothing to do keeps looking before it sleeps.
    pub spin: Duration,
    /// Whether it spins only while that has been paying, as it does unless `spin` was set.
    pub is_spin_adaptive: bool,
    /// The most that a mailbox gathers in one batch.
    pub batch_bytes: usize,
    pub ring_bytes: usize,
    /// The length of a journal file. `None` fits it to the file system.
    pub journal_bytes: Option<u64>,
}

struct Address {
    sender: flume::Sender<Command>,
    inbox: Inbox,
    has_ended: AtomicBool,
}

pub struct Shared {
    shards: Vec<Address>,
    pub clock: BrokerClock,
    pub budget: Budget,
    /// One for each shard.
    pub tunings: Vec<Tuning>,
    pub tiers: Tiers,
    /// Set once the shards have started.
    pub io: OnceLock<IoChoice>,
    /// Whether publishes to durable topics are refused for want of disk space.
    pub(super) is_disk_full: AtomicBool,
    /// While it is zero, a publish need not read its topic's own flag, which lies beside counts
    /// that another shard writes.
    pub(super) disk_limited_topics: AtomicUsize,
    /// The same, on another node of the cluster.
    is_replica_disk_full: AtomicBool,
    has_library_consumers: std::sync::atomic::AtomicBool,
    /// How many stripes the cluster has. A lone broker has none.
    stripes: OnceLock<u32>,
    is_closed: AtomicBool,
    failure: OnceLock<Error>,
    stopped: event_listener::Event,
    /// Spreads library threads' timers over the shards.
    timers_started: AtomicUsize,
}

impl Shared {
    pub fn new(tunings: Vec<Tuning>, clock: Arc<dyn Clock>, budget: Budget) -> Arc<Self> {
        let address = |(sender, inbox)| Address {
            sender,
            inbox,
            has_ended: AtomicBool::new(false),
        };
        let shards = tunings
            .iter()
            .map(|_| address(flume::unbounded()))
            .collect();
        Arc::new(Self {
            shards,
            clock: BrokerClock::new(clock),
            budget,
            tunings,
            tiers: Tiers::default(),
            io: OnceLock::new(),
            is_disk_full: AtomicBool::new(false),
            disk_limited_topics: AtomicUsize::new(0),
            is_replica_disk_full: AtomicBool::new(false),
            has_library_consumers: false.into(),
            stripes: OnceLock::new(),
            is_closed: AtomicBool::new(false),
            failure: OnceLock::new(),
            stopped: event_listener::Event::new(),
            timers_started: AtomicUsize::new(0),
        })
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// The shard that owns a partition. Consecutive topics, and a topic's partitions, go round the
    /// shards, or in a cluster round the stripes.
    pub fn shard_of(&self, partition: PartitionId) -> usize {
        let place = match self.stripes.get() {
            None => partition.topic.0 + u64::from(partition.index),
            Some(stripes) => partition.stripe(*stripes).into(),
        };
        (place % self.shards.len() as u64) as usize
    }

    /// Makes this the broker of a cluster's node. It must come before any partition is made.
    pub fn set_stripes(&self, stripes: u32) {
        self.stripes.set(stripes).expect("it is set once");
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub(super) fn batch_bytes(&self, partition: PartitionId) -> usize {
        self.tunings[self.shard_of(partition)].batch_bytes
    }

    /// If the shard has stopped, whoever waits on the command is told.
    pub fn send(&self, shard: usize, command: Command) {
        let address = &self.shards[shard];
        address.sender.send(command).ok();
        if address.has_ended.load(Ordering::SeqCst) {
            for command in address.inbox.drain() {
                if let Command::ForPartition(_, command) = command {
                    command.refuse(self.stop_reason(), self);
                }
            }
        }
    }

    pub(super) fn send_to(&self, partition: PartitionId, command: PartitionCommand) {
        let command = Command::ForPartition(partition, command);
        self.send(self.shard_of(partition), command);
    }

    pub(super) fn inbox(&self, shard: usize) -> &Inbox {
        &self.shards[shard].inbox
    }

    /// From now on, commands for the shard are refused.
    pub fn end(&self, shard: usize) {
        self.shards[shard].has_ended.store(true, Ordering::SeqCst);
        self.send(shard, Command::Stop);
    }

    /// Runs a task on every shard, as [`Self::run`] does. The results are in the order of the shards.
    pub fn run_on_all<T, F, Start>(
        self: &Arc<Self>,
        start: Start,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + use<T, F, Start>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + 'static,
        Start: FnOnce(Rc<Shard>) -> F + Clone + Send + 'static,
    {
        let tasks = (0..self.shard_count()).map(|index| self.run(index, start.clone()));
        futures_util::future::try_join_all(Vec::from_iter(tasks))
    }

    /// Runs a task on a shard. It starts at once and runs to its end, whether or not the result is
    /// awaited.
    pub fn run<T, F, Start>(
        self: &Arc<Self>,
        shard: usize,
        start: Start,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F, Start>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + 'static,
        Start: FnOnce(Rc<Shard>) -> F + Send + 'static,
    {
        let (reply, result) = flume::bounded(1);
        let spawn = move |shard: &Rc<Shard>| {
            let task = start(shard.clone());
            shard
                .host
                .spawn(Box::pin(async move { drop(reply.send(task.await)) }));
        };
        self.send(shard, Command::Run(Box::new(spawn)));
        let this = self.clone();
        async move {
            result
                .recv_async()
                .await
                .unwrap_or_else(|_| Err(this.stop_reason()))
        }
    }

    /// A timer that works on any executor. A shard runs its own, and a library thread's in turn.
    pub async fn sleep(&self, span: Duration) -> Result<()> {
        let (mut elapsed, timer) = oneshot::channel();
        let start = move |host: &dyn Host| {
            let sleep = host.sleep(span);
            host.spawn(Box::pin(async move {
                select(sleep, elapsed.cancellation()).await;
                elapsed.send(()).ok();
            }));
        };
        match local::current() {
            Some(local) => start(&*local.host()),
            None => {
                let turn = self.timers_started.fetch_add(1, Ordering::Relaxed);
                let start = Command::Run(Box::new(|shard| start(&*shard.host)));
                self.send(turn % self.shard_count(), start);
            }
        }
        timer.await.map_err(|_| self.stop_reason())
    }

    /// Has every shard finish what it was given, and stop.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.announce_stop();
    }

    /// Has every shard stop at once, confirming nothing more.
    pub fn fail(&self, cause: &Error) {
        let message = format!("the broker has stopped: {cause}");
        if self
            .failure
            .set(Error::new(ErrorKind::Failed, message))
            .is_ok()
        {
            tracing::error!(%cause, "stopping the broker");
            self.announce_stop();
        }
    }

    /// Has every shard stop at once, because this node is no longer to be a cluster's primary. What
    /// its partitions have applied may never commit, so the node recovers them from its disk.
    pub fn end_epoch(&self, cause: &str) {
        let message = format!(
            "this node is no longer the primary, because {cause}; the operation may or may not \
             have taken effect"
        );
        if (self
            .failure
            .set(Error::new(ErrorKind::OutcomeUnknown, message)))
        .is_ok()
        {
            self.announce_stop();
        }
    }

    fn announce_stop(&self) {
        (0..self.shards.len()).for_each(|shard| self.send(shard, Command::Stop));
        self.stopped.notify(usize::MAX);
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    pub fn is_stopping(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst) || self.failure().is_some()
    }

    /// Why a shard did not answer.
    pub fn stop_reason(&self) -> Error {
        self.failure()
            .cloned()
            .unwrap_or_else(|| Error::new(ErrorKind::Closed, "the broker is closed"))
    }

    /// Why a topic or a group, as `what` names it, is no longer there.
    pub(super) fn end_reason(&self, what: impl fmt::Display) -> Error {
        if self.is_stopping() {
            return self.stop_reason();
        }
        Error::new(ErrorKind::NotFound, format!("{what} has been deleted"))
    }

    /// Waits until the broker is closed or fails.
    pub async fn stopping(&self) {
        let stopped = self.stopped.listen();
        if !self.is_stopping() {
            stopped.await;
        }
    }

    pub fn note_library_consumer(&self) {
        self.has_library_consumers.store(true, Ordering::Relaxed);
    }

    /// Whether a thread of this process may consume. A message that crashes it crashes the broker
    /// too, and uses an attempt only if its lease has been written.
    #[inline]
    pub(super) fn has_library_consumers(&self) -> bool {
        self.has_library_consumers.load(Ordering::Relaxed)
    }

    pub fn is_disk_full(&self) -> bool {
        self.is_own_disk_full() || self.is_replica_disk_full.load(Ordering::Relaxed)
    }

    pub fn is_own_disk_full(&self) -> bool {
        self.is_disk_full.load(Ordering::Relaxed)
    }

    pub fn set_replica_disk_full(&self, is_full: bool) {
        if self.is_replica_disk_full.load(Ordering::Relaxed) != is_full {
            self.is_replica_disk_full.store(is_full, Ordering::Relaxed);
        }
    }
}
