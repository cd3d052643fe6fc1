//! What a shard keeps so that its tasks can use other shards' partitions without sharing memory.
//!
//! The broker's handles are the same types on every thread. Before one touches a mailbox, a
//! delivery queue or a topic's capacity, it asks [`if_remote`] whether another shard owns that. If
//! so, it uses the calling shard's [`Local`] state and the owner's channel instead.
//!
//! Invariant: state that a shard owns is locked or written only by that shard, and by library
//! threads. [`assert_access`] checks it in debug builds.

mod allowances;
mod cooperation;
mod outbox;
mod publisher;
mod shard_ref;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use self::allowances::Allowances;
#[cfg(feature = "server")]
pub use self::cooperation::{SLICE_BYTES, copy_in_steps, join_in_steps};
pub use self::cooperation::{pack_in_steps, run_at_once, yield_if_due};
use self::outbox::Outboxes;
pub use self::publisher::PublisherId;
#[cfg(feature = "server")]
pub use self::publisher::as_connection;
use self::shard_ref::RefCache;
pub use self::shard_ref::ShardRef;
use super::shared::Shared;
use crate::runtime::{BusyTime, Host, Signal, Task};

/// How often the caches let go of what is no longer in use.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

thread_local! {
    /// Set while one of a shard's tasks is polled. The simulator runs all shards on one thread.
    static CURRENT: RefCell<Option<Rc<Local>>> = const { RefCell::new(None) };
    /// Its index, which costs less to read.
    static CURRENT_INDEX: Cell<Option<usize>> = const { Cell::new(None) };
}

pub struct Local {
    index: usize,
    shared: Arc<Shared>,
    executor: Rc<dyn Host>,
    /// Wakes the shard's loop.
    pub wake: Signal,
    outboxes: RefCell<Outboxes>,
    allowances: Allowances,
    refs: RefCell<RefCache>,
    is_sweeping: Cell<bool>,
    spawned_tasks: Cell<u64>,
}

/// The shard whose task is running. A library thread has none.
#[inline]
pub fn current_index() -> Option<usize> {
    CURRENT_INDEX.get()
}

pub fn current() -> Option<Rc<Local>> {
    current_index()?;
    CURRENT.with_borrow(Clone::clone)
}

/// For code that is not given its shard, such as a library's.
pub fn current_host() -> Option<Rc<dyn Host>> {
    current().map(|local| local.host())
}

/// The steady clock of the calling shard's machine.
pub fn current_uptime() -> Option<Duration> {
    current().map(|local| local.shared.clock.uptime())
}

/// The calling shard, if it is another than `owner`.
#[inline]
pub fn if_remote(owner: usize) -> Option<Rc<Local>> {
    current_index().filter(|index| *index != owner)?;
    current()
}

/// Called before state that belongs to shard `owner` is locked or written.
#[inline]
#[track_caller]
pub fn assert_access(owner: usize) {
    debug_assert!(
        current_index().is_none_or(|index| index == owner),
        "shard {:?} touched state that belongs to shard {owner}",
        current_index()
    );
}

impl Local {
    pub fn new(index: usize, shared: Arc<Shared>, executor: Rc<dyn Host>) -> Rc<Self> {
        Rc::new(Self {
            index,
            shared,
            executor,
            wake: Signal::default(),
            outboxes: RefCell::default(),
            allowances: Allowances::default(),
            refs: RefCell::default(),
            is_sweeping: Cell::new(false),
            spawned_tasks: Cell::new(0),
        })
    }

    /// The executor, with this shard as the current one in every task that it spawns.
    pub fn host(self: &Rc<Self>) -> Rc<dyn Host> {
        Rc::new(ShardHost(self.clone()))
    }

    /// Makes this the current shard whenever `task` is polled.
    pub fn scope(self: &Rc<Self>, mut task: Task) -> Task {
        let local = self.clone();
        let publisher = PublisherId::Task {
            shard: self.index as u32,
            serial: self.spawned_tasks.replace(self.spawned_tasks.get() + 1),
        };
        Box::pin(poll_fn(move |context| {
            let _entered = Entered::new(&local, publisher);
            task.poll_unpin(context)
        }))
    }

    fn spawn(self: &Rc<Self>, task: Task) {
        self.executor.spawn(self.scope(task));
    }

    /// Called when a cache has grown. The sweeping ends once the caches are empty.
    fn start_sweeping(self: &Rc<Self>) {
        if self.is_sweeping.replace(true) {
            return;
        }
        let local = self.clone();
        self.spawn(Box::pin(async move {
            while local.is_sweeping.get() {
                local.executor.sleep(SWEEP_INTERVAL).await;
                let has_outboxes = local.outboxes.borrow_mut().sweep();
                let has_refs = local.refs.borrow_mut().sweep();
                local.is_sweeping.set(has_outboxes || has_refs);
            }
        }));
    }
}

/// Clears the current shard when it is dropped, by a panic too.
struct Entered;

impl Entered {
    fn new(local: &Rc<Local>, publisher: PublisherId) -> Self {
        PublisherId::set_current(Some(publisher));
        CURRENT_INDEX.set(Some(local.index));
        CURRENT.set(Some(local.clone()));
        Self
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        PublisherId::set_current(None);
        CURRENT_INDEX.set(None);
        CURRENT.set(None);
    }
}

struct ShardHost(Rc<Local>);

impl Host for ShardHost {
    fn spawn(&self, task: Task) {
        self.0.spawn(task);
    }

    fn sleep(&self, span: Duration) -> Task {
        self.0.executor.sleep(span)
    }

    fn yield_now(&self) -> Task {
        self.0.executor.yield_now()
    }

    fn polls(&self) -> u64 {
        self.0.executor.polls()
    }

    fn busy_time(&self) -> BusyTime {
        self.0.executor.busy_time()
    }

    #[cfg(test)]
    fn is_simulated(&self) -> bool {
        self.0.executor.is_simulated()
    }
}
