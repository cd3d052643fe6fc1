//! A topic's limits on what it holds and on how fast it is published to, over all its partitions.
//!
//! Invariant: the counts are what the partitions hold, and all credit that has been taken and not
//! yet stored or given back. They are zero for a topic that has no such limit.

use std::ops::AddAssign;

use super::admission::Refusal;
use crate::model::config::{Overflow, TopicConfig};
use crate::model::rate::Bucket;
use crate::model::time::Time;
use crate::partition::Partition;
use crate::shard::sync::{AtomicI64, Mutex, SeqCst, lock};

/// The most that a loan adds to what was asked for.
const MAX_SURPLUS: Credit = Credit {
    messages: 16 << 10,
    bytes: 4 << 20,
    tokens: 16 << 10,
};

/// Some number of messages, and their size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub messages: u64,
    pub bytes: u64,
}

/// The right to add messages to a topic. Each part is zero if the topic has no such limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Credit {
    pub messages: u64,
    pub bytes: u64,
    /// Of the publish rate.
    pub tokens: u64,
}

/// Signed, since a change of settings can overtake a partition's report.
#[derive(Default)]
pub struct Capacity {
    messages: AtomicI64,
    bytes: AtomicI64,
    rate: Mutex<Option<Bucket>>,
}

impl Load {
    /// What a partition holds that counts towards `maxMessages` and `maxBytes`.
    pub fn of(partition: &Partition) -> Self {
        let (messages, bytes) = partition.load_on_capacity();
        Self { messages, bytes }
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, more: Self) {
        self.messages += more.messages;
        self.bytes += more.bytes;
    }
}

impl Credit {
    pub const TOKEN: Self = Self {
        messages: 0,
        bytes: 0,
        tokens: 1,
    };

    /// What it takes to store `load`. A `dropOldest` topic makes room afterwards, and takes none.
    #[inline]
    pub fn to_store(config: &TopicConfig, load: Load) -> Self {
        let part = |limit: Option<u64>, amount| match limit {
            Some(_) if config.overflow != Overflow::DropOldest => amount,
            _ => 0,
        };
        Self {
            messages: part(config.max_messages, load.messages),
            bytes: part(config.max_bytes, load.bytes),
            tokens: 0,
        }
    }

    /// Adds what one publish takes of the rate.
    #[inline]
    pub fn with_token(self, config: &TopicConfig) -> Self {
        Self {
            tokens: config.publish_rate_per_sec.is_some().into(),
            ..self
        }
    }

    pub fn load(self) -> Load {
        Load {
            messages: self.messages,
            bytes: self.bytes,
        }
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    #[inline]
    pub fn checked_sub(self, less: Self) -> Option<Self> {
        Some(Self {
            messages: self.messages.checked_sub(less.messages)?,
            bytes: self.bytes.checked_sub(less.bytes)?,
            tokens: self.tokens.checked_sub(less.tokens)?,
        })
    }
}

impl AddAssign for Credit {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.messages += more.messages;
        self.bytes += more.bytes;
        self.tokens += more.tokens;
    }
}

impl Capacity {
    pub fn overdraw_rate(&self, tokens: usize) {
        if let Some(bucket) = &mut *lock(&self.rate) {
            bucket.overdraw(tokens);
        }
    }

    pub fn set_rate(&self, per_sec: Option<f64>) {
        let mut rate = lock(&self.rate);
        *rate = Bucket::reconfigured(*rate, per_sec);
    }

    /// Takes all of `need`, which has at most one token, or nothing.
    pub fn take(
        &self,
        config: &TopicConfig,
        need: Credit,
        now: impl FnOnce() -> Time,
    ) -> Result<(), Refusal> {
        debug_assert!(need.tokens <= 1);
        // The token comes first: room that was taken and given back for want of one would wake no
        // one.
        if need.tokens > 0
            && let Some(bucket) = &mut *lock(&self.rate)
        {
            bucket
                .take(1, now())
                .map_err(|until| Refusal::Rate { until })?;
        }
        let mut taken = Credit {
            tokens: need.tokens,
            ..Credit::default()
        };
        take_below(&self.messages, config.max_messages, need.messages)
            .map_err(Refusal::MaxMessages)
            .and_then(|()| {
                taken.messages = need.messages;
                take_below(&self.bytes, config.max_bytes, need.bytes).map_err(Refusal::MaxBytes)
            })
            .inspect_err(|_| self.give_back(taken))
    }

    /// Takes one of so many `shares` of what is free under each limit that `need` is held to.
    pub fn take_surplus(
        &self,
        config: &TopicConfig,
        need: Credit,
        shares: u64,
        now: Time,
    ) -> Credit {
        let take_share = |counter: &AtomicI64, limit: Option<u64>, most: u64| {
            let held = counter.load(SeqCst).max(0).cast_unsigned();
            let share = (limit?.saturating_sub(held) / shares).min(most);
            take_below(counter, limit, share).ok().map(|()| share)
        };
        let if_needed = |limit: Option<u64>, needed: u64| limit.filter(|_| needed > 0);
        let max_messages = if_needed(config.max_messages, need.messages);
        let max_bytes = if_needed(config.max_bytes, need.bytes);
        let mut rate = lock(&self.rate);
        let tokens = rate
            .as_mut()
            .filter(|_| need.tokens > 0)
            .and_then(|bucket| {
                let share = (bucket.tokens() / shares).min(MAX_SURPLUS.tokens);
                bucket.take(share as usize, now).ok()
            });
        Credit {
            messages: take_share(&self.messages, max_messages, MAX_SURPLUS.messages).unwrap_or(0),
            bytes: take_share(&self.bytes, max_bytes, MAX_SURPLUS.bytes).unwrap_or(0),
            tokens: tokens.unwrap_or(0) as u64,
        }
    }

    pub fn give_back(&self, credit: Credit) {
        self.replace(credit.load(), Load::default());
        if credit.tokens > 0
            && let Some(bucket) = &mut *lock(&self.rate)
        {
            bucket.refund(credit.tokens as usize);
        }
    }

    pub fn replace(&self, old: Load, new: Load) {
        let change = |counter: &AtomicI64, old: u64, new: u64| {
            if old != new {
                counter.fetch_add(new.cast_signed() - old.cast_signed(), SeqCst);
            }
        };
        change(&self.messages, old.messages, new.messages);
        change(&self.bytes, old.bytes, new.bytes);
    }
}

/// Adds `amount` to `counter`, or fails with the limit that it would pass.
fn take_below(counter: &AtomicI64, limit: Option<u64>, amount: u64) -> Result<(), u64> {
    if amount == 0 {
        return Ok(());
    }
    let limit = limit.unwrap_or(u64::MAX);
    let add = |held: i64| {
        Some(held + amount.cast_signed()).filter(|sum| i128::from(*sum) <= i128::from(limit))
    };
    counter
        .fetch_update(SeqCst, SeqCst, add)
        .map(drop)
        .map_err(|_| limit)
}
