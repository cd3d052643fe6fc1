//! Closes connections that hold memory for a stalled peer, while others wait for that memory.
//!
//! The waiters drive it, so it costs nothing until a pool is full. Each inspection samples how much
//! every holder has sent or received, and closes the largest holders whose count has stood still.
//! A connection that waits for the broker, as for room in a topic, is never closed.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Supervisor;
use crate::server::context::ShardContext;
use crate::server::memory::{Pool, TINY_BYTES};

const INSPECTION_GAP: Duration = Duration::from_millis(250);
/// A peer has stalled if it has moved less than [`MIN_PROGRESS_BYTES`] in this time.
const STALLED_AFTER: Duration = Duration::from_secs(5);
const MIN_PROGRESS_BYTES: u64 = 64 << 10;
/// After this long with no inspection, a sample says nothing about what the connection holds now.
const SAMPLE_LIFETIME: Duration = Duration::from_secs(30);

/// One shard's connections.
#[derive(Default)]
pub struct Registry {
    by_id: RefCell<BTreeMap<u64, Weak<Supervisor>>>,
    last_id: Cell<u64>,
    /// By pool, when this shard last asked for an inspection.
    asked_at: [Cell<Option<Instant>>; Pool::COUNT],
}

/// A connection's samples, by pool.
#[derive(Default)]
pub(super) struct Progress(RefCell<BTreeMap<usize, Sample>>);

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

    pub(super) fn remove(&self, id: u64) {
        self.by_id.borrow_mut().remove(&id);
    }
}

/// Has every shard free up to `wanted` bytes of `pool`. A waiter calls it at each retry.
pub fn reclaim(context: &ShardContext, pool: Pool, wanted: usize) {
    let asked_at = &context.connections.asked_at[pool as usize];
    if asked_at
        .get()
        .is_none_or(|at| at.elapsed() >= INSPECTION_GAP)
    {
        asked_at.set(Some(Instant::now()));
        context.run_everywhere(move |context| inspect(context, pool, wanted));
    }
}

fn inspect(context: &ShardContext, pool: Pool, wanted: usize) {
    let now = Instant::now();
    let mut stalled = Vec::from_iter(
        (context.connections.by_id.borrow().values())
            .filter_map(Weak::upgrade)
            .filter(|connection| connection.has_stalled(pool, now)),
    );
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
            "closing the connection of a client that {fault}, since others need its memory"
        );
        let counts = &context.connection_policy.counts;
        counts.stalled_connections.fetch_add(1, Relaxed);
        connection.abort();
        freed += held_bytes;
        if freed >= wanted {
            break;
        }
    }
}

impl Supervisor {
    /// Takes a sample, or compares with the one that there is.
    fn has_stalled(&self, pool: Pool, now: Instant) -> bool {
        let mut samples = self.progress.0.borrow_mut();
        let held = self.account.held(pool);
        let moved = match pool {
            _ if held <= TINY_BYTES || self.is_aborted.get() => None,
            Pool::Replies => Some(self.peer.sent_bytes()),
            // A request may also be kept from ending by the replies that are ahead of its own.
            _ if self.account.is_receiving() || self.account.held(Pool::Replies) > TINY_BYTES => {
                Some(self.peer.received_bytes() + self.peer.sent_bytes())
            }
            _ => None,
        };
        let Some(moved) = moved else {
            samples.remove(&(pool as usize));
            return false;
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
        now - sample.taken_at >= STALLED_AFTER
    }
}
