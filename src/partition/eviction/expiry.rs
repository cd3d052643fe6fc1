//! Evicts messages that are past the topic's age limit or their own time to live.
//!
//! There are two sweeps, and each can stop at any message and continue later:
//!
//! - The sweep **by age** passes each message once, in offset order, when it reaches the age limit.
//! - The sweep **by time to live** visits the buckets of offsets in which something may have
//!   expired. It also takes over the messages that the other sweep passed and could not evict.
//!
//! Invariant: no watched message of a bucket expires before that bucket's time.

use std::collections::BTreeMap;

use super::EvictionBatch;
use crate::model::codec::{Codec, Decoded, Malformed, Reader};
use crate::model::ids::Offset;
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::partition::collections::lazy::Lazy;
use crate::partition::group::context::GroupContext;
use crate::partition::record::Eviction;
use crate::partition::{Stall, Turn};

/// Times to live are tracked for buckets of this many offsets, so that they cost no entry each.
const BUCKET_OFFSETS: u64 = 1024;
/// The least time between sweeps. A lease checks expiry itself, so only the counters can lag by
/// this.
const SWEEP_GAP_MS: u64 = 10;
/// When to look again at an expired message that was leased.
const HELD_RETRY_MS: u64 = 250;

#[derive(Default)]
pub struct Expiry {
    /// For each bucket with a watched message, a time before which none of those expires. Only
    /// this field is durable.
    buckets: Lazy<BTreeMap<u64, Time>>,
    by_age: Sweep,
    by_ttl: Sweep,
}

#[derive(Clone, Copy)]
struct Sweep {
    starts_at: Time,
    from: Offset,
    /// The earliest expiry among the messages that it has left in place in the current bucket.
    earliest: Time,
}

impl Sweep {
    fn at(starts_at: Time) -> Self {
        Self {
            starts_at,
            from: Offset::ZERO,
            earliest: Time::NEVER,
        }
    }
}

impl Default for Sweep {
    fn default() -> Self {
        Self::at(Time::ZERO)
    }
}

fn bucket_of(offset: Offset) -> u64 {
    offset.0 / BUCKET_OFFSETS
}

impl Expiry {
    /// Starts both sweeps again from the beginning, after a change of settings.
    pub fn restart_sweeps(&mut self) {
        self.by_age = Sweep::default();
        self.by_ttl = Sweep::default();
    }

    /// Makes the next sweep check every watched message, because all of them may have just become
    /// older.
    pub fn make_all_due(&mut self) {
        if let Some(buckets) = self.buckets.get_mut() {
            buckets.values_mut().for_each(|time| *time = Time::ZERO);
        }
    }

    /// Notes that a new message reaches the topic's age limit at `at`.
    #[inline]
    pub fn watch_age(&mut self, at: Time) {
        self.by_age.starts_at = self.by_age.starts_at.min(at);
    }

    /// Makes the sweep by time to live check a message at time `at`.
    pub fn watch(&mut self, offset: Offset, at: Time) {
        let earliest = self.buckets.entry(bucket_of(offset)).or_insert(at);
        *earliest = at.min(*earliest);
        let sweep = &mut self.by_ttl;
        sweep.starts_at = sweep.starts_at.min(at);
        // A sweep that is part of the way through this bucket is about to replace its time.
        if offset < sweep.from && bucket_of(offset) == bucket_of(sweep.from) {
            sweep.earliest = sweep.earliest.min(at);
        }
    }

    /// For a replica that does not sweep: forgets the buckets below the first retained message.
    pub fn forget_below(&mut self, first: Offset) {
        while let Some(bucket) = self.buckets.get_mut().and_then(|it| it.first_entry())
            && *bucket.key() < bucket_of(first)
        {
            bucket.remove();
        }
    }

    pub fn deadlines(&self) -> [Time; 2] {
        [self.by_age.starts_at, self.by_ttl.starts_at]
    }

    /// Runs the sweeps that are due.
    pub fn sweep(&mut self, context: &mut GroupContext<'_>, turn: &mut Turn) -> Result<(), Stall> {
        if context.settings.aging().is_expiry_paused() {
            return Ok(());
        }
        if turn.now >= self.by_age.starts_at {
            EvictionBatch::collect(context, Eviction::Expired, turn.now, |context, batch| {
                self.sweep_by_age(context, batch, turn)
            })?;
        }
        if turn.now >= self.by_ttl.starts_at {
            EvictionBatch::collect(context, Eviction::Expired, turn.now, |context, batch| {
                self.sweep_by_ttl(context, batch, turn)
            })?;
        }
        Ok(())
    }

    fn sweep_by_age(
        &mut self,
        context: &mut GroupContext<'_>,
        batch: &mut EvictionBatch,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        let mut next = Time::NEVER;
        while context.settings.config().max_age_ms.is_some()
            && let Some(offset) = context.log.retained().next_from(self.by_age.from)
        {
            turn.spend()?;
            let message = context.message(offset)?;
            let age_limit = context.settings.age_limit(message.stored_at);
            if age_limit > turn.now {
                next = age_limit;
                break;
            }
            match evict_if_expired(context, batch, &message)? {
                Time::NEVER => {}
                look_again_at => self.watch(offset, look_again_at),
            }
            self.by_age.from = offset.next();
        }
        self.by_age.starts_at = next.max(turn.now.plus_ms(SWEEP_GAP_MS));
        Ok(())
    }

    fn sweep_by_ttl(
        &mut self,
        context: &mut GroupContext<'_>,
        batch: &mut EvictionBatch,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while let Some(bucket) = self.next_due_bucket(turn.now) {
            let start = Offset(bucket * BUCKET_OFFSETS);
            let end = start + BUCKET_OFFSETS;
            while let Some(offset) = context
                .log
                .retained()
                .next_from(self.by_ttl.from.max(start))
                && offset < end
            {
                turn.spend()?;
                let message = context.message(offset)?;
                // A message with no time to live is left to the sweep by age until that passes it.
                if offset < self.by_age.from || message.attributes().ttl_ms.is_some() {
                    let look_again_at = evict_if_expired(context, batch, &message)?;
                    self.by_ttl.earliest = self.by_ttl.earliest.min(look_again_at);
                }
                self.by_ttl.from = offset.next();
            }
            match std::mem::replace(&mut self.by_ttl.earliest, Time::NEVER) {
                Time::NEVER => self.buckets.remove(&bucket),
                earliest => self.buckets.insert(bucket, earliest),
            };
            self.by_ttl.from = end;
        }
        let next = self.buckets.values().copied().fold(Time::NEVER, Time::min);
        self.by_ttl = Sweep::at(next.max(turn.now.plus_ms(SWEEP_GAP_MS)));
        Ok(())
    }

    fn next_due_bucket(&self, now: Time) -> Option<u64> {
        self.buckets
            .range(bucket_of(self.by_ttl.from)..)
            .find(|(_, earliest)| **earliest <= now)
            .map(|(bucket, _)| *bucket)
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    pub fn shrink(&mut self) {
        self.buckets.release_if(|buckets| buckets.is_empty());
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        self.buckets.put(out);
    }

    pub fn restore(&mut self, input: &mut Reader<'_>) -> Decoded<()> {
        let buckets: BTreeMap<u64, Time> = input.get()?;
        if buckets.keys().any(|it| *it > bucket_of(Offset::LIMIT)) {
            return Err(Malformed("an offset is too large"));
        }
        *self.buckets = buckets;
        self.shrink();
        Ok(())
    }
}

/// Returns when to look at the message again.
fn evict_if_expired(
    context: &mut GroupContext<'_>,
    batch: &mut EvictionBatch,
    message: &StoredMessage,
) -> Result<Time, Stall> {
    let attributes = message.packed().attributes();
    let expiry = context
        .settings
        .expiry(attributes.as_ref(), message.stored_at);
    if expiry > batch.now {
        Ok(expiry)
    } else if batch.add(context, message)? {
        Ok(Time::NEVER)
    } else {
        Ok(batch.now.plus_ms(HELD_RETRY_MS))
    }
}
