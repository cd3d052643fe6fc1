//! Admission to a topic: its capacity, its publish rate and its share of memory, over all its
//! partitions.
//!
//! Producers take credit here before they copy a message anywhere. Shards then replace that credit
//! with what the message really holds, and give it back when the message goes.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use event_listener::{Event, EventListener};

use super::rate::Bucket;
use crate::blocking::lock;
use crate::model::config::TopicConfig;
use crate::model::error::{Error, ErrorKind};
use crate::model::stats::TopicStats;
use crate::model::time::Time;
use crate::partition::Room;
use crate::shard::shared::Shared;

/// What a topic holds, or some part of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub messages: u64,
    pub bytes: u64,
    pub memory: usize,
    /// The part of `memory` that indexes messages passed over.
    pub passed_over: usize,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.messages += more.messages;
        self.bytes += more.bytes;
        self.memory += more.memory;
        self.passed_over += more.passed_over;
    }
}

/// Why a message was not admitted.
#[derive(Clone, Debug)]
pub enum Refusal {
    MaxMessages(u64),
    MaxBytes(u64),
    Memory,
    /// The shard has yet to take in what the partition was given.
    Backlog,
    Rate {
        until: Time,
    },
    /// Waiting would not help.
    Final(Error),
}

pub struct TopicAdmission {
    pub shared: Arc<Shared>,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    messages: AtomicU64,
    bytes: AtomicU64,
    memory: AtomicUsize,
    passed_over: AtomicUsize,
    /// The most that a producer has been refused since memory last came free, or 0.
    starved_of: AtomicUsize,
    blocked: AtomicU64,
    room: Event,
    rate: Mutex<Option<Bucket>>,
}

/// Counts a producer as blocked for as long as it lives.
pub struct Blocked<'a>(&'a TopicAdmission);

impl TopicAdmission {
    pub fn new(shared: Arc<Shared>, namespace: Arc<str>, name: Arc<str>) -> Arc<Self> {
        let (messages, bytes, memory, passed_over, starved_of, blocked, room, rate) =
            Default::default();
        Arc::new(Self {
            shared,
            namespace,
            name,
            messages,
            bytes,
            memory,
            passed_over,
            starved_of,
            blocked,
            room,
            rate,
        })
    }

    /// Why one of the topic's partitions did not answer.
    pub fn end_reason(&self) -> Error {
        if self.shared.is_stopping() {
            return self.shared.stop_reason();
        }
        Error::new(
            ErrorKind::NotFound,
            format!("{:?} has been deleted", self.name),
        )
    }

    pub fn usage(&self) -> Usage {
        let (messages, bytes) = (self.messages.load(SeqCst), self.bytes.load(SeqCst));
        Usage {
            messages,
            bytes,
            memory: self.memory.load(SeqCst),
            passed_over: self.passed_over.load(SeqCst),
        }
    }

    pub fn room_for_entries(&self) -> Room {
        self.shared
            .budget
            .room_for_entries(self.passed_over.load(SeqCst))
    }

    /// The stats that no partition knows.
    pub fn stats(&self) -> TopicStats {
        let (memory_bytes, blocked_producers) =
            (self.memory.load(SeqCst) as u64, self.blocked.load(SeqCst));
        TopicStats {
            memory_bytes,
            blocked_producers,
            ..TopicStats::default()
        }
    }

    pub fn configure(&self, config: &TopicConfig) {
        let mut rate = lock(&self.rate);
        *rate = Bucket::reconfigured(*rate, config.publish_rate_per_sec);
        drop(rate);
        self.wake();
    }

    pub fn take_token(&self) -> Result<(), Refusal> {
        let taken = lock(&self.rate)
            .as_mut()
            .map(|bucket| bucket.take(1, self.shared.now()))
            .transpose();
        taken.map(drop).map_err(|until| Refusal::Rate { until })
    }

    pub fn refund_tokens(&self, count: usize) {
        lock(&self.rate)
            .iter_mut()
            .for_each(|bucket| bucket.refund(count));
    }

    /// Takes room for one message of `size` under the limits that are set.
    pub fn reserve(&self, config: &TopicConfig, size: u64) -> Result<Usage, Refusal> {
        let take = |counter: &AtomicU64, limit: Option<u64>, amount: u64| match limit {
            None => Ok(0),
            Some(limit) => {
                let add = |held: u64| Some(held + amount).filter(|held| *held <= limit);
                counter
                    .fetch_update(SeqCst, SeqCst, add)
                    .map(|_| amount)
                    .map_err(|_| limit)
            }
        };
        let messages =
            take(&self.messages, config.max_messages, 1).map_err(Refusal::MaxMessages)?;
        let bytes = take(&self.bytes, config.max_bytes, size).map_err(Refusal::MaxBytes);
        let bytes = bytes.inspect_err(|_| {
            self.unreserve(Usage {
                messages,
                ..Usage::default()
            })
        })?;
        Ok(Usage {
            messages,
            bytes,
            ..Usage::default()
        })
    }

    /// Gives back what [`Self::reserve`] took. It wakes no one, or a blocked producer would keep
    /// waking itself; the same thing blocks whoever was turned away meanwhile, and its end wakes
    /// them all.
    pub fn unreserve(&self, reserved: Usage) {
        self.messages.fetch_sub(reserved.messages, SeqCst);
        self.bytes.fetch_sub(reserved.bytes, SeqCst);
    }

    pub fn try_charge(&self, bytes: usize) -> bool {
        let is_charged = self
            .shared
            .budget
            .try_charge(self.memory.load(SeqCst), bytes);
        if is_charged {
            self.memory.fetch_add(bytes, SeqCst);
        }
        is_charged
    }

    /// Replaces what a partition and its intake were counted as with what they now hold.
    pub fn replace(&self, old: Usage, new: Usage) {
        if old == new {
            return;
        }
        self.messages
            .fetch_add(new.messages.wrapping_sub(old.messages), SeqCst);
        self.bytes
            .fetch_add(new.bytes.wrapping_sub(old.bytes), SeqCst);
        self.memory
            .fetch_add(new.memory.wrapping_sub(old.memory), SeqCst);
        if new.passed_over != old.passed_over {
            self.passed_over
                .fetch_add(new.passed_over.wrapping_sub(old.passed_over), SeqCst);
        }
        match new.memory.checked_sub(old.memory) {
            Some(grown) => self.shared.budget.charge(grown),
            None => self.shared.budget.release(old.memory - new.memory),
        }
        if new.messages < old.messages || new.bytes < old.bytes {
            self.wake();
        }
    }

    pub fn has_memory_for(&self, bytes: usize) -> bool {
        self.shared.budget.has_room(self.memory.load(SeqCst), bytes)
    }

    /// How much memory a producer is waiting for, or 0.
    pub fn starved_of(&self) -> usize {
        self.starved_of.load(SeqCst)
    }

    /// Asks to be woken when memory comes free. Returns whether no producer had asked yet.
    pub fn note_starved(self: &Arc<Self>, bytes: usize) -> bool {
        let is_first = self.starved_of.fetch_max(bytes, SeqCst) == 0;
        if is_first {
            self.shared.budget.note_starved(self);
        }
        is_first
    }

    /// Wakes starved producers if there is memory for the topic. Returns whether there is.
    pub(in crate::shard) fn relieve(&self) -> bool {
        let has_room = self.has_memory_for(0);
        if has_room {
            self.starved_of.store(0, SeqCst);
            self.wake();
        }
        has_room
    }

    pub fn wake(&self) {
        if self.blocked.load(SeqCst) > 0 {
            self.room.notify(usize::MAX);
        }
    }

    pub fn block(&self) -> Blocked<'_> {
        self.blocked.fetch_add(1, SeqCst);
        Blocked(self)
    }
}

impl Blocked<'_> {
    /// Hears of any room made from now on. Try again after calling this, and before awaiting it.
    pub fn listen(&self) -> EventListener {
        self.0.room.listen()
    }
}

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        self.0.blocked.fetch_sub(1, SeqCst);
    }
}
