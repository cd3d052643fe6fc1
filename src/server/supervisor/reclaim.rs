//! Takes back memory that is held for a stalled peer or a full topic, while others wait for it.
//!
//! The waiters drive it, so it costs nothing until a pool is full. Each inspection samples how much
//! every holder has sent or received, and closes the largest holders whose count has stood still.
//! A connection that waits for the broker, as for room in a topic, has not stalled. Its publish
//! may be [refused](super::blocked) instead.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Supervisor, blocked};
use crate::model::ids::GroupId;
use crate::server::context::ShardContext;
use crate::server::memory::{Pool, ReclaimPriority, TINY_BYTES};

const INSPECTION_GAP: Duration = Duration::from_millis(250);
/// A peer has stalled if it has moved less than [`MIN_PROGRESS_BYTES`] in this time.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// The same, if closing it would gain little. It may be a worker that does not read while it works.
const STALLED_AFTER_IF_NOT_URGENT: Duration = Duration::from_secs(60);
const MIN_PROGRESS_BYTES: u64 = 64 << 10;
/// After this long with no inspection, a sample says nothing about what the connection holds now.
const SAMPLE_LIFETIME: Duration = Duration::from_secs(30);
/// A pool is stuck once its waiters have had nothing for this long. By then, stalled peers have
/// been closed.
const STUCK_AFTER: Duration = Duration::from_secs(10);
/// A shortage outlasts the pause of a client that has been told to try again.
const SHORTAGE_LIFETIME: Duration = Duration::from_secs(3);

/// One shard's connections.
#[derive(Default)]
pub struct Registry {
    by_id: RefCell<BTreeMap<u64, Weak<Supervisor>>>,
    last_id: Cell<u64>,
    shortages: [Cell<Option<Shortage>>; Pool::COUNT],
}

/// What one shard's waiters know about their pool.
#[derive(Clone, Copy)]
struct Shortage {
    /// When they last asked for an inspection, and their need since then.
    asked_at: Instant,
    need: ReclaimPriority,
    /// The pool's count of grants, and since when it has had that value.
    grants: u64,
    stuck_since: Instant,
}

/// What an inspection is asked for.
#[derive(Clone, Copy)]
struct Demand {
    pool: Pool,
    wanted: usize,
    need: ReclaimPriority,
    is_stuck: bool,
}

/// What an inspection needs to know about a connection.
#[derive(Default)]
pub(super) struct Progress {
    /// By pool.
    samples: RefCell<BTreeMap<usize, Sample>>,
    /// The group of its latest delivery.
    group: Cell<Option<GroupId>>,
}

#[derive(Clone, Copy)]
struct Sample {
    taken_at: Instant,
    checked_at: Instant,
    /// The peer has made progress once its count reaches this.
    goal_bytes: u64,
}

impl Registry {
    pub(super) fn add(&self, supervisor: Weak<Supervisor>) -> u64 {
        self.last_id.update(|id| id + 1);
        let id = self.last_id.get();
        self.by_id.borrow_mut().insert(id, supervisor);
        id
    }

    pub fn all(&self) -> Vec<Rc<Supervisor>> {
        Vec::from_iter(self.by_id.borrow().values().filter_map(Weak::upgrade))
    }

    pub(super) fn remove(&self, id: u64) {
        self.by_id.borrow_mut().remove(&id);
    }
}

/// Has every shard free up to `wanted` bytes of `pool`. A waiter calls it at each retry.
pub fn reclaim(context: &ShardContext, pool: Pool, wanted: usize, need: ReclaimPriority) {
    let slot = &context.connections.shortages[pool as usize];
    let now = Instant::now();
    let known = slot
        .get()
        .filter(|it| now - it.asked_at < SHORTAGE_LIFETIME);
    let grants = context.pools.grants(pool);
    let mut shortage = known.unwrap_or(Shortage {
        asked_at: now,
        need,
        grants,
        stuck_since: now,
    });
    shortage.need = greater_need(shortage.need, need);
    if known.is_none() || now - shortage.asked_at >= INSPECTION_GAP {
        if shortage.grants != grants || shortage.need == ReclaimPriority::Low {
            shortage.grants = grants;
            shortage.stuck_since = now;
        }
        let demand = Demand {
            pool,
            wanted,
            need: std::mem::replace(&mut shortage.need, ReclaimPriority::Low),
            is_stuck: now - shortage.stuck_since >= STUCK_AFTER,
        };
        shortage.asked_at = now;
        context.run_everywhere(move |context| inspect(context, demand));
    }
    slot.set(Some(shortage));
}

/// The need of two waiters together.
fn greater_need(one: ReclaimPriority, other: ReclaimPriority) -> ReclaimPriority {
    match (one, other) {
        (ReclaimPriority::Low, need) | (need, ReclaimPriority::Low) => need,
        _ if one == other => one,
        _ => ReclaimPriority::High,
    }
}

fn inspect(context: &ShardContext, demand: Demand) {
    let connections = context.connections.all();
    if matches!(demand.pool, Pool::Requests | Pool::Work) && demand.need == ReclaimPriority::High {
        blocked::refuse_retried(&connections, demand.pool);
        if demand.is_stuck {
            blocked::refuse_largest(context, &connections, demand.pool, demand.wanted);
        }
    }
    close_stalled(context, connections, demand);
}

fn close_stalled(context: &ShardContext, connections: Vec<Rc<Supervisor>>, demand: Demand) {
    let Demand { pool, wanted, .. } = demand;
    let now = Instant::now();
    let mut stalled = connections;
    stalled.retain(|it| it.stalled_for(pool, now) >= it.grace_period(demand.need));
    stalled.sort_by_key(|connection| Reverse(connection.account.held(pool)));
    let mut freed = 0;
    for connection in stalled {
        let held_bytes = connection.account.held(pool);
        let fault = match pool != Pool::Replies && connection.account.is_receiving() {
            true => "does not finish its request",
            false => "does not read its replies",
        };
        tracing::warn!(
            peer = connection.peer.address().map(tracing::field::display),
            held_bytes,
            "closing the connection of a client that {fault}, because other clients need its memory"
        );
        let counts = &context.connection_policy.counts;
        counts.stalled_connections.fetch_add(1, Relaxed);
        connection.note_reclaimed();
        connection.abort();
        freed += held_bytes;
        if freed >= wanted {
            break;
        }
    }
}

impl Supervisor {
    pub fn note_delivery(&self, group: GroupId) {
        self.progress.group.set(Some(group));
    }

    /// How long it may make no progress while others wait with this `need`.
    fn grace_period(&self, need: ReclaimPriority) -> Duration {
        match need {
            ReclaimPriority::Delivery(group) if self.progress.group.get() != Some(group) => {
                STALLED_AFTER
            }
            ReclaimPriority::High => STALLED_AFTER,
            ReclaimPriority::Delivery(_) | ReclaimPriority::Low => STALLED_AFTER_IF_NOT_URGENT,
        }
    }

    /// Takes a sample, or compares with the one that there is.
    fn stalled_for(&self, pool: Pool, now: Instant) -> Duration {
        let mut samples = self.progress.samples.borrow_mut();
        let held = self.account.held(pool);
        let moved = match pool {
            _ if held <= TINY_BYTES || self.is_aborted.get() => None,
            Pool::Replies => Some(self.peer.delivered_bytes()),
            // A request may also be kept from ending by the replies that are ahead of its own.
            _ if self.account.is_receiving() || self.account.held(Pool::Replies) > TINY_BYTES => {
                Some(self.peer.received_bytes() + self.peer.delivered_bytes())
            }
            _ => None,
        };
        let Some(moved) = moved else {
            samples.remove(&(pool as usize));
            return Duration::ZERO;
        };
        let fresh = Sample {
            taken_at: now,
            checked_at: now,
            goal_bytes: moved + MIN_PROGRESS_BYTES.min(held as u64),
        };
        let sample = samples.entry(pool as usize).or_insert(fresh);
        if moved >= sample.goal_bytes || now - sample.checked_at > SAMPLE_LIFETIME {
            *sample = fresh;
        }
        sample.checked_at = now;
        now - sample.taken_at
    }
}
