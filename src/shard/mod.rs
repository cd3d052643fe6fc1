//! A shard: one core's partitions, and the loop that gives each a turn.
//!
//! A partition is reached through a [`PartitionHandle`] for publishes and operations, and through a
//! [`GroupHandle`] for each group. On the partition's own shard and on library threads, these lock
//! its mailbox or its delivery queue, and ask for one poll. On any other shard they send commands
//! over the shard's channel.
//!
//! Invariant: no `RefCell` borrow here lives across an await.

mod budget;
mod clock;
mod command;
mod delivery;
mod ingress;
mod latency;
mod local;
mod maintenance;
mod meter;
pub mod operation;
mod overflow;
mod persistence;
mod poll;
mod promise;
mod replies;
mod runtime;
mod shared;
#[cfg(feature = "server")]
pub mod subscribers;
mod sync;
mod turn;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use self::budget::Budget;
#[cfg(feature = "server")]
pub use self::budget::CreditCounter;
pub use self::command::Command;
pub use self::delivery::{Claim, GroupHandle, Leased, Patience};
pub use self::ingress::admission::{Refusal, TopicAdmission};
pub use self::ingress::batch::BATCH_BYTES;
#[cfg(feature = "server")]
pub use self::ingress::batch::{BATCH_MESSAGES, WholeBatch};
pub use self::ingress::capacity::{Credit, Load};
pub use self::ingress::handle::PartitionHandle;
pub use self::ingress::reservation::Reservation;
pub use self::ingress::waiter::{RoomWaiter, Wait};
use self::latency::Latencies;
pub use self::latency::{BUCKET_ENDS_US, ByLatency, Distribution, Latency};
use self::local::Local;
pub use self::local::ShardRef;
pub use self::persistence::backup_guard::BackupGuard;
use self::persistence::store::Store;
pub use self::persistence::store::{Sizes, disk_full};
pub use self::promise::{BatchEntry, Promise};
use self::runtime::PartitionRuntime;
pub use self::runtime::PartitionSpec;
pub use self::shared::{Shared, Tuning};
use crate::model::clock::Aging;
use crate::model::error::Result;
use crate::model::ids::{GroupId, PartitionId};
use crate::model::limits::DEFAULT_NAMESPACE_ALIAS;
use crate::model::time::{ClockReading, Time};
use crate::partition::{Boot, Partition, TransactionAttemptId};
use crate::runtime::{BusyTime, Host, Task};
use crate::storage::{Dir, FileName, FreshIds, Generation, Recovered};

/// Makes the task that hands over a group's pending moves. It needs the catalog, which lies above
/// the shard.
pub type Mover = Box<dyn Fn(Arc<PartitionHandle>, GroupId) -> Task>;

pub struct Shard {
    index: usize,
    host: Rc<dyn Host>,
    shared: Arc<Shared>,
    /// The data directory, before its catalog has been read.
    dir: Option<Dir>,
    store: OnceCell<Store>,
    mover: OnceCell<Mover>,
    runtimes: RefCell<BTreeMap<PartitionId, Box<PartitionRuntime>>>,
    run_queue: RefCell<RunQueue>,
    local: Rc<Local>,
    pub has_sockets: Cell<bool>,
    /// The loop's own work. Its looking for work is left out, which the host could not tell apart.
    busy_time: Cell<BusyTime>,
    /// The sum of what its partition runtimes are counted as.
    memory_bytes: Cell<usize>,
    latencies: RefCell<Latencies>,
    aging: RefCell<Aging>,
}

/// What every shard needs to know at a start.
pub struct Recovery {
    pub boot: Boot,
    pub old: Generation,
    pub files: BTreeMap<FileName, u64>,
    /// Where offsets go on from, at the first start after a restore.
    pub fresh_ids: Option<FreshIds>,
    /// Where the transactions that format 1 stored in the namespace `/` belong now.
    pub slash_namespace: Arc<str>,
}

/// What a shard's recovered partitions know of the time.
pub struct LoggedTimes {
    pub last_record: Time,
    /// The last change of the wall offset.
    pub last_step: ClockReading,
}

/// Which partitions need a poll, and when.
#[derive(Default)]
struct RunQueue {
    /// In the order that they are served. A partition runtime is here at most once.
    ready: VecDeque<PartitionId>,
    timers: BTreeSet<(Time, PartitionId)>,
    /// Those that wait for the journal to get on.
    on_journal: Vec<PartitionId>,
    /// No partition is polled until recovery is over.
    is_serving: bool,
    is_closing: bool,
}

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
            dir,
            store: OnceCell::new(),
            mover: OnceCell::new(),
            runtimes: RefCell::default(),
            run_queue: RefCell::default(),
            local: local.clone(),
            has_sockets: Cell::new(false),
            busy_time: Cell::default(),
            memory_bytes: Cell::new(0),
            latencies: RefCell::default(),
            aging: RefCell::default(),
        });
        local.scope(Box::pin(shard.turn_loop()))
    }

    /// Sends what the shard's tasks have gathered for other shards. The loop does this by itself.
    #[cfg(feature = "server")]
    pub fn flush_outboxes(&self) {
        self.local.flush();
    }

    pub fn host(&self) -> &Rc<dyn Host> {
        &self.host
    }

    pub fn dir(&self) -> Option<&Dir> {
        self.dir.as_ref()
    }

    fn store(&self) -> Option<&Store> {
        self.store.get()
    }

    /// Makes a partition, or gives an existing one new settings and groups.
    pub fn install(&self, spec: PartitionSpec, boot: Boot) {
        let id = spec.handle.id();
        let mut runtimes = self.runtimes.borrow_mut();
        let runtime = runtimes.entry(id).or_insert_with(|| {
            PartitionRuntime::new(Partition::new(id, spec.config.clone(), boot), &spec)
        });
        self.configure(runtime, spec);
    }

    /// Deletes a partition. Whoever waits on it is told.
    pub fn remove(&self, id: PartitionId) {
        if let Some(mut runtime) = self.runtimes.borrow_mut().remove(&id) {
            self.run_queue
                .borrow_mut()
                .timers
                .remove(&(runtime.timer, id));
            self.memory_bytes
                .update(|bytes| bytes - runtime.usage.memory_bytes);
            if let Some(store) = self.store() {
                store.account(runtime.resident, runtime::Resident::default());
                store.shares.forget(id);
                store.discard(id, std::mem::take(&mut runtime.segments));
            }
        }
    }

    /// Rebuilds this shard's partitions from what the last generation left. It writes nothing.
    pub async fn recover(
        &self,
        specs: Vec<PartitionSpec>,
        recovery: &Recovery,
    ) -> Result<LoggedTimes> {
        let Recovery {
            boot,
            old,
            ref files,
            ..
        } = *recovery;
        let new_runtime = |spec: &PartitionSpec| {
            PartitionRuntime::new(
                Partition::new(spec.handle.id(), spec.config.clone(), boot),
                spec,
            )
        };
        let mut runtimes: Vec<_> = specs.iter().map(new_runtime).collect();
        if let Some(dir) = &self.dir {
            // With as many shards as last time, every partition is where it was.
            let is_unmoved = old.shards as usize == self.shared.shard_count();
            let sources =
                (0..old.shards).filter(|source| !is_unmoved || *source as usize == self.index);
            let recovered = runtimes.iter_mut().map(|runtime| {
                let PartitionRuntime {
                    partition,
                    segments,
                    ..
                } = &mut **runtime;
                (
                    partition.id(),
                    Recovered {
                        partition,
                        segments,
                    },
                )
            });
            crate::storage::recover(
                &dir.salted(old.salt),
                old,
                files,
                sources,
                &mut recovered.collect(),
            )
            .await?;
        }
        let partitions = || runtimes.iter().map(|runtime| &runtime.partition);
        let times = LoggedTimes {
            last_record: partitions()
                .map(Partition::logged_at)
                .max()
                .unwrap_or_default(),
            last_step: partitions()
                .map(Partition::clock)
                .max_by_key(|clock| clock.time)
                .unwrap_or_default(),
        };
        // What this logs needs no journal, since the new generation's first checkpoint covers it.
        for (mut runtime, spec) in runtimes.into_iter().zip(specs) {
            if let Some(fresh) = recovery.fresh_ids {
                runtime.partition.skip_past_unknown_end(fresh.offset());
            }
            runtime
                .partition
                .rename_namespace(DEFAULT_NAMESPACE_ALIAS, &recovery.slash_namespace);
            self.configure(&mut runtime, spec);
            self.runtimes
                .borrow_mut()
                .insert(runtime.partition.id(), runtime);
        }
        Ok(times)
    }

    /// Starts polling partitions, once the new generation is committed.
    pub fn serve(self: &Rc<Self>, mover: Mover) {
        self.mover.get_or_init(|| mover);
        self.run_queue.borrow_mut().is_serving = true;
        self.local.wake.raise();
        if self.store().is_some() {
            self.host.spawn(Box::pin(self.clone().keep_checkpointing()));
        }
    }

    /// Every prepared write that this shard's partitions hold.
    pub fn prepared_writes(&self) -> Vec<(Arc<PartitionHandle>, TransactionAttemptId)> {
        let runtimes = self.runtimes.borrow();
        runtimes
            .values()
            .flat_map(|runtime| {
                runtime
                    .partition
                    .prepared_attempts()
                    .map(|attempt| (runtime.handle.clone(), attempt))
            })
            .collect()
    }

    /// Puts a partition runtime at the back of the line for a poll.
    fn schedule(&self, runtime: &mut PartitionRuntime) {
        if !std::mem::replace(&mut runtime.is_scheduled, true) {
            self.run_queue
                .borrow_mut()
                .ready
                .push_back(runtime.partition.id());
        }
    }

    /// Changes a partition runtime from one of the shard's tasks, and has it polled. `None` if it
    /// has been deleted.
    fn touch<T>(
        &self,
        id: PartitionId,
        change: impl FnOnce(&mut PartitionRuntime) -> T,
    ) -> Option<T> {
        let mut runtimes = self.runtimes.borrow_mut();
        let runtime = runtimes.get_mut(&id)?;
        self.schedule(runtime);
        self.local.wake.raise();
        Some(change(runtime))
    }

    fn sleep(&self, span: Duration) -> Task {
        self.host.sleep(span)
    }
}
