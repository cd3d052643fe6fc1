//! Looks for deliverable messages beyond those that a schedule has the memory to index.
//!
//! A *pass* reads on from where the schedule has stopped. It puts the key of each message that it
//! skips in a Bloom filter, at about a byte each. A due message whose key is not in the filter has no
//! skipped message before it, so the schedule can index it out of turn.
//!
//! A skipped message can become deliverable later, or be skipped because of a false positive. So
//! passes are repeated, each with another seed. If the keys do not fit in the filter, each pass
//! serves one *slice* of them, as a partitioned hash join does.
//!
//! Invariant: of the open messages that this pass has gone by, each is indexed or has a key that
//! [`Search::may_have_skipped`].

use fastbloom::BloomFilter;
use foldhash::quality::FixedState;

use super::keys::{KeyHash, Keys};
use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::collections::offset_set::OffsetSet;

/// With these two, a full filter has about one false positive in a hundred.
const BITS_PER_KEY: usize = 10;
const HASHES: u32 = 5;
/// What the filter may take however little the schedule has, and the same for the messages that
/// wait behind those that the search finds.
const RESERVED_BYTES: usize = 32 << 10;
/// Passes are paced, so that they take a fraction of the shard and of the disk.
const MESSAGES_PER_MS: u64 = 1000;
const BYTES_PER_MS: u64 = 256 << 10;
const MIN_INTERVAL_MS: u64 = 100;
/// While nothing changes, the interval between passes doubles up to this.
const MAX_IDLE_INTERVAL_MS: u64 = 300_000;

/// The messages that a schedule has yet to index.
pub struct Unindexed<'a> {
    pub open: &'a OffsetSet,
    pub committed: Offset,
    /// The open messages from here on that are not `paged`.
    pub cursor: Offset,
    pub paged: &'a OffsetSet,
    /// The paged messages with a key. None that is due lies beyond `wanted_until`.
    pub unjoined: &'a OffsetSet,
    pub wanted_until: Offset,
}

pub struct Search {
    pass: Pass,
    /// The messages that are not paged, and have been indexed ahead of the cursor.
    found: OffsetSet,
    /// No pass has gone beyond this.
    reached: Offset,
    /// How many bytes of waiting messages the keys may have before no more are added.
    waiting_limit_bytes: usize,
    slices: u64,
    /// How many more passes it takes to look at each slice since the last change.
    passes_owed: u64,
    /// How many passes there have been after those.
    idle_passes: u32,
}

struct Pass {
    number: u64,
    began_at: Time,
    /// It has gone by every message below this.
    position: Offset,
    /// From `position` up to here, every open message is paged.
    paged_until: Offset,
    skipped: BloomFilter<FixedState>,
    /// How many keys the filter has been given, counting each once.
    skipped_keys: usize,
    has_skipped_due: bool,
    messages_read: u64,
    bytes_read: u64,
}

impl Pass {
    fn new(number: u64, unindexed: &Unindexed<'_>, keys: &Keys, now: Time) -> Self {
        // This leaves room for as many messages again to be published.
        let wanted_bits = unindexed.open.len() as usize * 2 * BITS_PER_KEY;
        let allowed_bits = (keys.used_bytes() / 2).max(RESERVED_BYTES) * 8;
        Self {
            number,
            began_at: now,
            position: Offset::ZERO,
            paged_until: Offset::ZERO,
            skipped: BloomFilter::with_num_bits(wanted_bits.min(allowed_bits))
                .hasher(FixedState::with_seed(number))
                .hashes(HASHES),
            skipped_keys: 0,
            has_skipped_due: false,
            messages_read: 0,
            bytes_read: 0,
        }
    }

    fn capacity(&self) -> usize {
        self.skipped.num_bits() / BITS_PER_KEY
    }

    /// The next message, unless none from there on can be delivered.
    fn next(&mut self, unindexed: &Unindexed<'_>) -> Option<Offset> {
        let from = self.paged_until.max(self.position).max(unindexed.cursor);
        let rest = from..unindexed.committed;
        let unpaged = unindexed.open.first_outside(unindexed.paged, rest);
        self.paged_until = unpaged.unwrap_or(unindexed.committed);
        let paged = unindexed.unjoined.next_from(self.position);
        let end = unpaged.unwrap_or(unindexed.wanted_until);
        paged.filter(|offset| *offset < end).or(unpaged)
    }
}

impl Search {
    pub fn new(unindexed: &Unindexed<'_>, keys: &Keys, now: Time) -> Self {
        let waiting_bytes = keys.waiting_bytes();
        Self {
            pass: Pass::new(0, unindexed, keys, now),
            found: OffsetSet::default(),
            reached: unindexed.committed,
            waiting_limit_bytes: waiting_bytes + (keys.used_bytes() / 8).max(RESERVED_BYTES),
            slices: 1,
            passes_owed: 0,
            idle_passes: 0,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.pass.skipped.num_bits() / 8 + self.found.max_memory_bytes()
    }

    /// The message to look at next. It starts another pass if this one has ended and it is time.
    pub fn next(&mut self, unindexed: &Unindexed<'_>, keys: &Keys, now: Time) -> Option<Offset> {
        let next = self.pass.next(unindexed);
        if next.is_some() || now < self.next_pass_at() {
            return next;
        }
        if self.pass.skipped_keys > self.pass.capacity() {
            self.slices *= 2;
            self.note_change();
        } else if self.slices > 1 && self.pass.skipped_keys < self.pass.capacity() / 4 {
            self.slices /= 2;
        }
        match self.passes_owed.checked_sub(1) {
            Some(rest) => self.passes_owed = rest,
            None => self.idle_passes += 1,
        }
        self.found = self.found.intersection(unindexed.open);
        self.pass = Pass::new(self.pass.number + 1, unindexed, keys, now);
        self.pass.next(unindexed)
    }

    fn next_pass_at(&self) -> Time {
        let pass = &self.pass;
        let paced_ms = pass.messages_read / MESSAGES_PER_MS + pass.bytes_read / BYTES_PER_MS;
        let paced_ms = paced_ms.max(MIN_INTERVAL_MS);
        if self.passes_owed > 0 || pass.skipped_keys > pass.capacity() {
            pass.began_at.plus_ms(paced_ms)
        } else if pass.has_skipped_due {
            let idle_ms = (paced_ms << self.idle_passes.min(16)).min(MAX_IDLE_INTERVAL_MS);
            pass.began_at.plus_ms(idle_ms.max(paced_ms))
        } else {
            Time::NEVER
        }
    }

    fn is_in_slice(&self, key: KeyHash) -> bool {
        key.get() % self.slices == self.pass.number % self.slices
    }

    /// False only if this pass has skipped no message with this key.
    pub fn may_have_skipped(&self, key: KeyHash) -> bool {
        !self.is_in_slice(key) || self.pass.skipped.contains(&key)
    }

    /// Whether one more message may wait behind one that has been found.
    pub fn has_room_to_wait(&self, keys: &Keys) -> bool {
        keys.waiting_bytes() < self.waiting_limit_bytes
    }

    /// Goes by the message that [`Self::next`] gave. The caller indexes or skips it.
    pub fn advance(&mut self, offset: Offset, size: u32) {
        self.pass.position = offset.next();
        self.reached = self.reached.max(self.pass.position);
        self.pass.messages_read += 1;
        self.pass.bytes_read += u64::from(size);
    }

    pub fn skip(&mut self, key: KeyHash, is_due: bool) {
        self.pass.has_skipped_due |= is_due;
        if self.is_in_slice(key) && !self.pass.skipped.insert(&key) {
            self.pass.skipped_keys += 1;
        }
    }

    pub fn add_found(&mut self, offset: Offset) {
        self.found.insert_range(offset..offset.next());
    }

    #[inline]
    pub fn has_found(&self, offset: Offset) -> bool {
        self.found.contains(offset)
    }

    /// Notes that the message at `offset`, and perhaps later ones, have come due.
    pub fn note_due(&mut self, offset: Offset) {
        if offset < self.pass.position {
            self.note_change();
        }
    }

    /// Notes that a key has lost its last indexed message.
    pub fn note_free_key(&mut self) {
        if self.pass.has_skipped_due {
            self.note_change();
        }
    }

    fn note_change(&mut self) {
        self.passes_owed = self.slices;
        self.idle_passes = 0;
    }

    /// Forgets what the schedule has caught up with. Returns whether that was everything.
    pub fn is_overtaken(&mut self, unindexed: &Unindexed<'_>) -> bool {
        self.found.remove_range(Offset::ZERO..unindexed.cursor);
        let rest = unindexed.cursor..self.reached;
        self.found.is_empty()
            && (unindexed.unjoined.first()).is_none_or(|first| first >= self.reached)
            && (unindexed.open.first_outside(unindexed.paged, rest)).is_none()
    }
}
