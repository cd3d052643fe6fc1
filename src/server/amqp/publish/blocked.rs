//! Keeps publishers that wait for a full queue from taking the memory of those that have room.
//!
//! AMQP cannot tell a client to try again, so a blocked publish keeps its body. Three rules bound
//! what that costs others:
//!
//! 1. The body is set aside in [`Pool::Blocked`], which frees its place in [`Pool::Requests`].
//! 2. While the blocked bodies for a queue take much memory, the queue is *crowded*. Further bodies
//!    for it get no memory, and so wait in their sockets.
//! 3. If many queues are full and others still get no memory, the supervisor refuses some.
//!
//! Invariant: a body is counted for its queue before it is set aside. So the memory that this frees
//! cannot go to another body for that queue, and then be set aside too, without end.

use std::collections::BTreeMap;
use std::future::pending;
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::select;

use super::incoming::Growth;
use super::routing::Target;
use super::{Admission, delayed};
use crate::blocking::lock;
use crate::model::ids::TopicId;
use crate::server::amqp::connection::channel::{Channel, Mode};
use crate::server::amqp::content;
use crate::server::amqp::fault::{Code, Fault, Outcome};
use crate::server::amqp::wire::properties::Properties;
use crate::server::memory::{Charge, MemoryWait, Pool, ShardPools};
use crate::server::supervisor::{BLOCKED_AFTER, Refusable};

const RETRY: Duration = Duration::from_millis(50);

/// What a publish can wait for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Destination {
    Queue(TopicId),
    /// The delayed messages of this user.
    Holding(Option<String>),
}

/// How much of a body has been read.
#[derive(Clone, Copy)]
enum Stage {
    Unread,
    Partial,
    Whole,
}

/// The bytes of all shards' blocked bodies. It is locked only while there are some.
#[derive(Default)]
pub struct BlockedBodies {
    by_destination: Mutex<BTreeMap<Destination, BytesByStage>>,
    has_any: AtomicBool,
}

type BytesByStage = [usize; Stage::Whole as usize + 1];

/// Counts one body for as long as it lives.
struct CountedBody<'a> {
    bodies: &'a BlockedBodies,
    destination: Destination,
    stage: Stage,
    bytes: usize,
}

impl BlockedBodies {
    fn add(&self, destination: Destination, stage: Stage, bytes: usize) -> CountedBody<'_> {
        debug_assert!(bytes > 0);
        let mut by_destination = lock(&self.by_destination);
        by_destination.entry(destination.clone()).or_default()[stage as usize] += bytes;
        self.has_any.store(true, SeqCst);
        CountedBody {
            bodies: self,
            destination,
            stage,
            bytes,
        }
    }

    /// Whether a body at `stage` must wait for `destination` before it gets more memory. It waits
    /// only behind bodies at a later stage, so one of them can always go on.
    fn is_over_limit(&self, pools: &ShardPools, destination: &Destination, stage: Stage) -> bool {
        if !self.has_any.load(SeqCst) {
            return false;
        }
        let bytes = lock(&self.by_destination).get(destination).copied();
        bytes.is_some_and(|bytes| {
            bytes[stage as usize + 1..].iter().any(|ahead| *ahead > 0)
                && pools.is_much_for_blocked(bytes.iter().sum())
        })
    }
}

impl Drop for CountedBody<'_> {
    fn drop(&mut self) {
        let mut by_destination = lock(&self.bodies.by_destination);
        let bytes = (by_destination.get_mut(&self.destination)).expect("it has been added");
        bytes[self.stage as usize] -= self.bytes;
        if *bytes == BytesByStage::default() {
            by_destination.remove(&self.destination);
        }
        let has_any = !by_destination.is_empty();
        self.bodies.has_any.store(has_any, SeqCst);
    }
}

impl Channel {
    /// Gives the body that is being received a larger buffer, once there is memory for it.
    /// `consumes` says whether the connection consumes from a queue.
    pub async fn grow_body(
        &self,
        growth: Growth,
        consumes: impl Fn(TopicId) -> bool,
    ) -> Outcome<()> {
        let session = &self.session;
        let charge = self.incoming.borrow_mut().body_charge.take();
        let mut charge =
            charge.unwrap_or_else(|| session.supervisor.account.charge(Pool::Requests));
        if self.blocked_bodies().has_any.load(SeqCst)
            || !charge.try_grow_to(growth.capacity, growth.whole_bytes)
        {
            // The routing of the whole message reports any fault.
            let mut destinations = self.incoming_destinations().await.unwrap_or_default();
            // Its acks may be what makes the room, and they are behind this body.
            destinations.retain(|it| !matches!(it, Destination::Queue(id) if consumes(*id)));
            let room = self.await_memory(&mut charge, growth, &destinations);
            let reason = "there is no room for the message yet";
            session.await_room(reason, room).await?;
        }
        self.incoming.borrow_mut().grow(charge);
        Ok(())
    }

    async fn await_memory(
        &self,
        charge: &mut Charge,
        growth: Growth,
        destinations: &[Destination],
    ) -> Outcome<()> {
        let context = &self.session.context;
        let stage = match charge.bytes() {
            0 => Stage::Unread,
            _ => Stage::Partial,
        };
        let is_over_limit = |it: &Destination| {
            self.blocked_bodies()
                .is_over_limit(&context.pools, it, stage)
        };
        let Growth {
            capacity,
            whole_bytes,
        } = growth;
        while charge.bytes() < capacity {
            let Some(crowded) = destinations.iter().find(|it| is_over_limit(it)) else {
                let is_unwanted = || destinations.iter().any(is_over_limit);
                charge
                    .grow_unless(
                        context,
                        capacity,
                        whole_bytes,
                        MemoryWait::Unbounded,
                        is_unwanted,
                    )
                    .await?;
                continue;
            };
            let turn = async {
                while is_over_limit(crowded) {
                    context.host.sleep(RETRY).await;
                }
            };
            let aside = self.set_aside(crowded.clone(), stage, Some(charge));
            let waited = self.await_destination(turn, aside).await;
            waited.ok_or_else(|| self.close_for_memory())?;
            charge.move_to(Pool::Requests);
        }
        Ok(())
    }

    /// Runs the `admission` of a whole publish to `target`. `charge` is that of its body.
    pub(super) async fn await_target(
        &self,
        target: &Target,
        charge: &mut Option<Charge>,
        admission: impl Future<Output = Outcome<Admission>>,
    ) -> Outcome<Admission> {
        let aside = async {
            self.session.context.host.sleep(BLOCKED_AFTER).await;
            if let Some(destination) = self.destination_of(target) {
                self.set_aside(destination, Stage::Whole, charge.as_mut())
                    .await;
            }
        };
        if let Some(outcome) = self.await_destination(admission, aside).await {
            return outcome;
        }
        self.session.unblock();
        match self.mode.get() {
            Mode::Plain => Err(self.close_for_memory()),
            Mode::Confirms { .. } | Mode::Transactions => Ok(Admission::Refused),
        }
    }

    /// Runs `wait`, and `aside` beside it. `None` if the supervisor refuses the publish.
    async fn await_destination<T>(
        &self,
        wait: impl Future<Output = T>,
        aside: impl Future<Output = ()>,
    ) -> Option<T> {
        let supervisor = &self.session.supervisor;
        let waiting = supervisor.await_topic(Refusable::AsLastResort, wait);
        let aside = async {
            aside.await;
            pending().await
        };
        select(pin!(waiting), pin!(aside)).await.factor_first().0
    }

    /// Counts a body as blocked, and sets it aside once there is room. It never ends if there is a
    /// body.
    async fn set_aside(&self, destination: Destination, stage: Stage, charge: Option<&mut Charge>) {
        let Some(charge) = charge.filter(|it| it.bytes() > 0) else {
            return;
        };
        let _counted = self
            .blocked_bodies()
            .add(destination, stage, charge.bytes());
        while !charge.try_move_to_blocked_pool() {
            self.session.context.host.sleep(RETRY).await;
        }
        pending().await
    }

    /// For a refused publish that cannot be nacked.
    fn close_for_memory(&self) -> Fault {
        self.session.supervisor.note_reclaimed();
        Code::ResourceError.because(
            "the message is blocked by a full queue, and other clients need the memory that it \
             holds; send it again later, or raise the memory budget",
        )
    }

    /// Where the message that is being received will go. That never depends on its body.
    async fn incoming_destinations(&self) -> Outcome<Vec<Destination>> {
        let session = &self.session;
        let address = self.incoming.borrow().address.clone();
        let address = address.expect("it has begun");
        let list = self.incoming.borrow().properties.clone();
        let properties = Properties::parse(&list)?;
        let (message, copies) = content::to_message(&properties, &list, Default::default())?;
        if message.is_delayed() && delayed::holds_messages(&session.broker, &address.exchange) {
            return Ok(Vec::from_iter(self.destination_of(&Target::Holding)));
        }
        let targets = address
            .search(&session.vhost, &copies, message.headers())
            .await?;
        Ok(Vec::from_iter(
            targets.iter().filter_map(|it| self.destination_of(it)),
        ))
    }

    fn destination_of(&self, target: &Target) -> Option<Destination> {
        match target {
            Target::Queue(producer) => Some(Destination::Queue(producer.topic().id())),
            Target::Holding => {
                let user = self.session.broker.access().user();
                Some(Destination::Holding(user.map(str::to_owned)))
            }
            Target::Reply(_) => None,
        }
    }

    fn blocked_bodies(&self) -> &BlockedBodies {
        &self.session.context.amqp.blocked_bodies
    }
}
