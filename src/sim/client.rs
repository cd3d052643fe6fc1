//! A client of the running broker, which is either a library thread or a task on a shard.
//!
//! The two use the same API and different paths through the engine. A library thread locks a
//! partition's mailbox and delivery queue. A task on a shard, like a front end of the server,
//! reaches another shard's partitions over channels, and debug builds assert that it does.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::{AbortHandle, Abortable};

use super::world::World;
use crate::model::ids::PartitionId;
use crate::runtime::Host;
use crate::shard::current_shard;
use crate::{Broker, Result, Topic};

/// The longest wait before a step that failed is tried again.
const RETRY_US: u64 = 50_000;
/// How long the broker may take over what it does in the background.
pub const PROGRESS_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Client {
    run: Rc<Run>,
    /// Topics and queues opened through this handle belong to the client's shard, so they are not
    /// passed to other clients.
    pub broker: Broker,
}

/// What all the clients of one run share.
struct Run {
    world: Rc<World>,
    broker: Broker,
    phase: Phase,
    shard_hosts: Vec<Rc<dyn Host>>,
    percent_on_shards: u32,
    are_loops_stopped: Cell<bool>,
    tasks: RefCell<Vec<AbortHandle>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Producers and consumers work while faults are injected.
    Faults,
    /// The last run has no faults. Consumers ack everything, so that the topics become empty.
    Drain,
}

impl Deref for Client {
    type Target = World;

    fn deref(&self) -> &World {
        &self.run.world
    }
}

impl Client {
    /// The first client of a run. It is a library thread.
    pub async fn connect(world: Rc<World>, broker: Broker, phase: Phase) -> Result<Self> {
        let run = Rc::new(Run {
            shard_hosts: shard_hosts(&broker).await?,
            percent_on_shards: world.sim.pick(&[0, 60, 60, 60, 100]),
            are_loops_stopped: Cell::new(false),
            tasks: RefCell::default(),
            broker: broker.clone(),
            world,
            phase,
        });
        Ok(Self { run, broker })
    }

    pub fn phase(&self) -> Phase {
        self.run.phase
    }

    /// Runs `task` as a new client, on a random shard or as a library thread.
    pub fn spawn(&self, task: impl AsyncFnOnce(&Self) + 'static) {
        let run = self.run.clone();
        let (handle, registration) = AbortHandle::new_pair();
        run.tasks.borrow_mut().push(handle);
        let task = async move |client: &Self| _ = Abortable::new(task(client), registration).await;
        if self.sim.rng().u32(..100) >= run.percent_on_shards {
            let broker = run.broker.clone();
            let task = async move { task(&Self { run, broker }).await };
            return self.sim.spawn(Box::pin(task));
        }
        let shard = self.sim.rng().usize(..run.shard_hosts.len());
        self.run.shard_hosts[shard].spawn(Box::pin(async move {
            assert_eq!(current_shard(), Some(shard));
            let broker = run.broker.for_this_shard();
            task(&Self { run, broker }).await;
        }));
    }

    /// Runs `task` as a new client, and waits for its result. It fails if that client's shard
    /// stops.
    pub async fn delegate<T: 'static>(
        &self,
        task: impl AsyncFnOnce(&Self) -> Result<T> + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        self.spawn(async move |client| drop(reply.send(task(client).await)));
        let stopped = |_| Err(self.broker.shared().stop_reason());
        result.await.unwrap_or_else(stopped)
    }

    /// Has a new client repeat `step` until the run ends.
    pub fn spawn_loop(&self, mut step: impl AsyncFnMut(&Self) -> Result<()> + 'static) {
        self.spawn(async move |client| {
            while !client.run.are_loops_stopped.get() {
                if client.allowed_errors.check(step(client).await).is_none() {
                    client.sim.sleep_up_to(RETRY_US).await;
                }
            }
        });
    }

    /// Ends every client of the run at once, although its broker may go on.
    #[cfg(feature = "cluster")]
    pub fn abort_all(&self) {
        self.run.tasks.take().iter().for_each(AbortHandle::abort);
    }

    /// Has every loop end after its current step.
    pub fn stop_loops(&self) {
        self.run.are_loops_stopped.set(true);
    }

    /// Repeats `step` for as long as it fails with an allowed error.
    pub async fn retry<T>(&self, mut step: impl AsyncFnMut(&Self) -> Result<T>) -> T {
        loop {
            match self.allowed_errors.check(step(self).await) {
                Some(output) => return output,
                None => self.sim.sleep_up_to(RETRY_US).await,
            }
        }
    }

    /// Waits until `condition` holds. It panics with `failure` if that takes longer than the faults
    /// can explain.
    pub async fn eventually(
        &self,
        failure: &str,
        condition: impl AsyncFn() -> Result<bool>,
    ) -> Result<()> {
        let deadline = self.sim.now() + PROGRESS_TIMEOUT;
        while !condition().await? {
            assert!(
                self.sim.now() < deadline || self.may_be_stalled(),
                "{failure}"
            );
            self.sim.sleep_up_to(5000).await;
        }
        Ok(())
    }

    /// Waits until `condition` holds three times in a row. It is for a condition that reads two
    /// queues one after the other, and so can miss a message that is moving between them.
    pub async fn wait_until_stable(&self, condition: impl AsyncFn() -> Result<bool>) -> Result<()> {
        let mut streak = 0;
        while streak < 3 {
            self.sim.sleep_up_to(50_000).await;
            streak = if condition().await? { streak + 1 } else { 0 };
        }
        Ok(())
    }

    /// Records `event` if the calling task is on a shard, and another shard owns the partition.
    pub fn record_if_remote(&self, topic: &Topic, partition: u32, event: &'static str) {
        let owner = self.broker.shared().shard_of(PartitionId {
            topic: topic.id(),
            index: partition,
        });
        if current_shard().is_some_and(|shard| shard != owner) {
            self.sim.record(event);
        }
    }
}

/// Asks each shard for the host that runs tasks on it.
async fn shard_hosts(broker: &Broker) -> Result<Vec<Rc<dyn Host>>> {
    thread_local! {
        /// A shard's reply must be `Send`, and a host is not. Here all shards are on one thread.
        static REPLY: Cell<Option<Rc<dyn Host>>> = const { Cell::new(None) };
    }
    let shared = broker.shared();
    let mut hosts = Vec::new();
    for index in 0..shared.shard_count() {
        let asking = shared.run(index, async |shard| {
            REPLY.set(Some(shard.host().clone()));
            Ok(())
        });
        asking.await?;
        hosts.extend(REPLY.take());
    }
    Ok(hosts)
}
