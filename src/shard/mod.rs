//! A shard: one core's partitions, and the components that serve them.
//!
//! | Component | Job |
//! |---|---|
//! | [`EventLoop`] | takes commands from the shard's channel, and polls partitions |
//! | [`PartitionTable`] | holds each partition with its [`PartitionRuntime`] |
//! | [`RunQueue`] | says which partition is polled next |
//! | [`Store`] | the journal, checkpoints and the block cache, if there is a data directory |
//! | [`Replication`] | what a shard has only in a cluster |
//! | [`Prober`] | tries again the segments that have had their partitions fenced off |
//! | [`Local`] | gathers what the shard's tasks send to other shards |
//! | [`Meter`] | latencies, busy time and memory |
//!
//! Start with [`poll`], which is all that happens to a partition.
//!
//! A partition is reached through a [`PartitionHandle`] for publishes and operations, and through a
//! [`GroupHandle`] for each group. On the partition's own shard and on library threads, these lock
//! its mailbox or its delivery queue, and ask for one poll. On any other shard they send commands
//! over the shard's channel.
//!
//! Invariant: no `RefCell` borrow here lives across an await.

mod accounting;
mod budget;
mod clock;
mod command;
mod commit;
mod compactor;
mod configure;
mod delivery;
mod event_loop;
mod ingress;
mod latency;
mod local;
mod meter;
#[cfg(test)]
mod models;
pub mod operation;
mod overflow;
mod partitions;
mod persistence;
mod poll;
mod promise;
mod recovery;
pub mod replication;
mod replies;
mod run_queue;
mod runtime;
mod shared;
mod spin;
#[cfg(feature = "server")]
pub mod subscribers;
mod sync;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub use self::budget::Budget;
#[cfg(feature = "server")]
pub use self::budget::CreditCounter;
pub use self::command::Command;
use self::compactor::Compactor;
pub use self::delivery::{
    Claim, ConsumerGuard, GroupHandle, Leased, ReadyGuard, RequestWait, SyncTiming,
};
use self::event_loop::EventLoop;
pub use self::ingress::admission::{Refusal, TopicAdmission};
#[cfg(feature = "server")]
pub use self::ingress::batch::BATCH_MESSAGES;
pub use self::ingress::batch::{BATCH_BYTES, WholeBatch};
pub use self::ingress::capacity::{Credit, Load};
pub use self::ingress::handle::{PartitionHandle, Posted};
pub use self::ingress::large_message::LargeMessage;
pub use self::ingress::reservation::Reservation;
pub use self::ingress::waiter::{RoomWaiter, Wait};
pub use self::latency::{BUCKET_ENDS_US, ByLatency, Distribution, Latency};
use self::local::Local;
#[cfg(feature = "server")]
pub use self::local::{SLICE_BYTES, as_connection, copy_in_steps, join_in_steps};
pub use self::local::{
    ShardRef, current_host, current_index as current_shard, current_uptime, pack_in_steps,
    run_at_once, yield_if_due,
};
use self::meter::Meter;
#[cfg(all(test, feature = "server"))]
pub use self::overflow::GRACE_PERIOD_MS;
use self::partitions::PartitionTable;
pub use self::persistence::backup_guard::BackupGuard;
use self::persistence::checkpointer::Checkpointer;
use self::persistence::disk_shares;
pub use self::persistence::disk_space;
pub use self::persistence::journal::JournalBatchId;
use self::persistence::log::Log;
use self::persistence::postponement::Postponement;
use self::persistence::prober::Prober;
pub use self::persistence::sizes::Sizes;
use self::persistence::store::Store;
pub use self::persistence::store::start_storage;
pub use self::promise::{BatchEntry, Promise};
pub use self::recovery::{Detach, LoggedTimes, Recovery};
use self::replication::Replication;
use self::run_queue::RunQueue;
use self::runtime::PartitionRuntime;
pub use self::runtime::PartitionSpec;
pub use self::shared::{Shared, Tuning};
use crate::model::clock::Aging;
use crate::model::ids::{GroupId, PartitionId};
use crate::model::stats::ShardStats;
use crate::model::time::Time;
use crate::partition::{Boot, Partition, TransactionAttemptId};
use crate::runtime::{Host, Task};
use crate::storage::Dir;

/// Makes the task that carries out a group's pending moves. It is
/// `broker::dead_letter::mover::run`, which needs the catalog and so is passed in at the start.
pub type Mover = Box<dyn Fn(Arc<PartitionHandle>, GroupId) -> Task>;

pub struct Shard {
    index: usize,
    host: Rc<dyn Host>,
    shared: Arc<Shared>,
    local: Rc<Local>,
    partitions: PartitionTable,
    run_queue: RunQueue,
    meter: Meter,
    /// The data directory. The store is opened in it after recovery.
    dir: Option<Dir>,
    store: OnceCell<Store>,
    replication: OnceCell<Replication>,
    prober: Prober,
    compactor: Compactor,
    mover: OnceCell<Mover>,
    /// How partitions measure ages.
    aging: RefCell<Aging>,
    has_sockets: Cell<bool>,
    /// Whether its store has been opened, and the new generation committed.
    is_running: Cell<bool>,
}

/// What the broker and the server ask of a shard.
impl Shard {
    /// Runs shard number `index` until the broker closes or fails.
    pub fn run(
        index: usize,
        executor: Rc<dyn Host>,
        shared: Arc<Shared>,
        dir: Option<Dir>,
    ) -> Task {
        let local = Local::new(index, shared.clone(), executor);
        let shard = Rc::new(Self {
            index,
            host: local.host(),
            shared,
            local: local.clone(),
            partitions: PartitionTable::default(),
            run_queue: RunQueue::default(),
            meter: Meter::default(),
            dir,
            store: OnceCell::new(),
            replication: OnceCell::new(),
            prober: Prober::default(),
            compactor: Compactor::default(),
            mover: OnceCell::new(),
            aging: RefCell::default(),
            has_sockets: Cell::new(false),
            is_running: Cell::new(false),
        });
        local.scope(Box::pin(async move {
            EventLoop::new(shard.clone()).run().await;
            replication::shut_down(&shard).await;
        }))
    }

    /// Starts polling partitions, once the new generation is committed.
    pub fn serve(self: &Rc<Self>, mover: Mover) {
        self.mover.get_or_init(|| mover);
        self.run_queue.start_serving();
        self.wake();
        if self.store().is_some() {
            self.start_maintenance();
            self.host.spawn(Box::pin(disk_shares::run(self.clone())));
        }
    }

    /// Starts the tasks that look after its files. A standby has them too.
    pub fn start_maintenance(self: &Rc<Self>) {
        if !self.is_running.replace(true) {
            self.host.spawn(Box::pin(Checkpointer::run(self.clone())));
            let shortening = Postponement::shorten_quiet_journal(self.clone());
            self.host.spawn(Box::pin(shortening));
            self.host.spawn(Box::pin(Prober::run(self.clone())));
        }
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub fn host(&self) -> &Rc<dyn Host> {
        &self.host
    }

    pub fn dir(&self) -> Option<&Dir> {
        self.dir.as_ref()
    }

    /// From now on, the event loop also looks at sockets while it spins.
    pub fn note_sockets(&self) {
        self.has_sockets.set(true);
    }

    /// Sends what the shard's tasks have gathered for other shards. The loop does this by itself.
    #[cfg(feature = "server")]
    pub fn flush_outboxes(&self) {
        self.local.flush();
    }

    /// Creates a partition, or gives an existing one new settings and groups.
    pub fn install(&self, spec: PartitionSpec, boot: Boot) {
        let id = spec.handle.id();
        if !self.partitions.contains(id) {
            self.partitions.insert(PartitionRuntime::new(&spec, boot));
        }
        self.partitions
            .with(id, |runtime| configure::apply(self, runtime, spec));
    }

    /// Deletes a partition. Whoever waits on it is told.
    pub fn remove(&self, id: PartitionId) {
        if let Some(mut runtime) = self.partitions.remove(id) {
            self.run_queue.cancel_timer(&mut runtime);
            self.prober.forget(id);
            self.meter.replace_memory(runtime.usage.memory_bytes, 0);
            if let Some(store) = self.store() {
                store.forget_partition(&mut runtime);
            }
        }
    }

    /// A partition remembers the last dead letter that it has had from each group. This has them
    /// all forget the groups that have been deleted.
    pub fn forget_sources(&self, group_exists: impl Fn(GroupId) -> bool) {
        self.partitions
            .for_each(|runtime| runtime.partition.forget_sources(&group_exists));
    }

    /// Changes how every partition measures ages.
    pub fn set_aging(&self, aging: Aging) {
        if *self.aging.borrow() == aging {
            return;
        }
        self.partitions
            .for_each(|runtime| configure::apply_aging(self, runtime, &aging));
        self.aging.replace(aging);
        self.wake();
    }

    /// Reads a partition without a poll, so `read` must log nothing. `None` if it has been deleted.
    pub fn look_at<T>(
        &self,
        id: PartitionId,
        read: impl FnOnce(&mut Partition, Time) -> T,
    ) -> Option<T> {
        self.partitions.with(id, |runtime| {
            let now = self.shared.now();
            ingress::early_confirm::catch_up(self, runtime, now);
            read(&mut runtime.partition, now)
        })
    }

    /// Every prepared write that this shard's partitions hold.
    pub fn prepared_writes(&self) -> Vec<(Arc<PartitionHandle>, TransactionAttemptId)> {
        let mut writes = Vec::new();
        self.partitions.for_each(|runtime| {
            let attempts = runtime.partition.prepared_attempts();
            writes.extend(attempts.map(|attempt| (runtime.handle.clone(), attempt)));
        });
        writes
    }

    /// Every transactional producer that has a transaction open in one of this shard's partitions.
    pub fn open_producers(&self) -> Vec<(Arc<PartitionHandle>, u64)> {
        let mut open = Vec::new();
        self.partitions.for_each(|runtime| {
            let producers = runtime.partition.open_producers();
            open.extend(producers.map(|producer| (runtime.handle.clone(), producer)));
        });
        open
    }

    pub fn stats(&self) -> ShardStats {
        let busy_time = self.meter.busy_time() + self.host.busy_time();
        ShardStats {
            shard: self.index as u32,
            core: self.shared.tunings[self.index].core as u32,
            partitions: self.partitions.len() as u64,
            fenced_partitions: self.prober.fenced_partitions() as u64,
            busy_us: busy_time.busy.as_micros() as u64,
            stalls: busy_time.stalls,
            memory_bytes: (self.meter.memory_bytes() + self.cached_bytes()) as u64,
            index_shortages: self.meter.index_shortages(),
        }
    }

    /// One entry for each tier.
    pub fn latencies(&self) -> Vec<ByLatency<Distribution>> {
        self.meter.latencies()
    }

    /// The size of the block cache's contents, for which the budget has room set aside.
    pub fn cached_bytes(&self) -> usize {
        self.store().map_or(0, |store| store.cache.cached_bytes())
    }
}

/// What its components ask of it.
impl Shard {
    fn store(&self) -> Option<&Store> {
        self.store.get()
    }

    /// For the tasks that run only where there is a store.
    fn expect_store(&self) -> &Store {
        self.store().expect("the shard has a data directory")
    }

    #[inline]
    fn log(&self) -> Option<Log<'_>> {
        self.store().map(|store| Log {
            journal: &store.journal,
            proposals: self.replication().map(|it| &it.proposals),
            shares: &store.shares,
            may_defer: !self.shared.has_library_consumers(),
        })
    }

    /// `None` on a lone broker.
    #[inline]
    pub fn replication(&self) -> Option<&Replication> {
        self.replication.get()
    }

    /// Wakes the event loop. Only the shard's other tasks need to.
    fn wake(&self) {
        self.local.wake.raise();
    }

    /// Changes a partition from one of the shard's tasks, and has it polled. `None` if it has been
    /// deleted.
    fn update_partition<T>(
        &self,
        id: PartitionId,
        change: impl FnOnce(&mut PartitionRuntime) -> T,
    ) -> Option<T> {
        self.wake();
        self.partitions.with(id, |runtime| {
            self.run_queue.schedule(runtime);
            change(runtime)
        })
    }

    /// Called when the journal has written or synced a batch, or has room again.
    fn on_journal_progress(&self) {
        if let Some(replication) = self.replication() {
            replication.logs.on_journal_progress(self);
        }
        self.on_log_progress();
    }

    /// Has the partitions polled that can now go on.
    fn on_log_progress(&self) {
        if let Some(log) = self.log() {
            log.release_shares(|| self.shared.now());
        }
        for id in self.run_queue.take_waiting_for_journal() {
            self.partitions.with(id, |runtime| {
                let must_wait = runtime.commits.is_waiting(self.log());
                self.run_queue.resume_after_journal(runtime, must_wait);
            });
        }
        self.wake();
    }
}
