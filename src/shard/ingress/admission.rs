//! Admission to a topic: its capacity, its publish rate, and its shares of memory and of the disk.
//!
//! Producers take credit here before they copy a message anywhere. Shards then replace that credit
//! with what the message really holds, and give it back when the message goes.
//!
//! The shard of the first partition is the topic's home, and owns its capacity and rate. Other
//! shards borrow from it. Memory is counted by each shard for itself, and summed only for stats and
//! when the budget runs short.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use event_listener::{Event, EventListener};

use super::capacity::{Capacity, Credit, Load};
use super::loan::Loan;
use crate::model::config::TopicConfig;
use crate::model::error::{Error, ErrorKind};
use crate::model::ids::{PartitionId, TopicId};
use crate::model::outcome::Appended;
use crate::model::stats::TopicStats;
use crate::model::time::Time;
use crate::partition::Room;
use crate::shard::command::PartitionCommand;
use crate::shard::local;
use crate::shard::operation::{Barrier, PendingOperation};
use crate::shard::persistence::disk_space::disk_full;
use crate::shard::promise::Promise;
use crate::shard::shared::Shared;
use crate::shard::sync::{AtomicBool, AtomicU64, AtomicUsize, SeqCst};

/// What a partition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub messages: u64,
    pub memory_bytes: usize,
    /// The part of that which indexes messages passed over.
    pub passed_over_bytes: usize,
    /// The size of its retained messages, if it is durable.
    pub disk_bytes: u64,
}

/// Why a message was not admitted.
#[derive(Clone, Debug)]
pub enum Refusal {
    MaxMessages(u64),
    MaxBytes(u64),
    Rate {
        until: Time,
    },
    Memory {
        bytes: usize,
    },
    /// The calling shard must borrow this much from the topic's home first.
    NoCredit(Credit),
    /// The partition has yet to store what it was given, of which this batch is the oldest.
    Backlog(Arc<Promise<Appended>>),
    /// Waiting would not help.
    Final(Error),
}

pub struct TopicAdmission {
    pub shared: Arc<Shared>,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    topic: TopicId,
    home: usize,
    is_closed: AtomicBool,

    capacity: Capacity,
    /// How many loans with a surplus have been made, and how many of them repaid.
    loans_made: AtomicU64,
    loans_repaid: AtomicU64,

    home_counts: ShardCounts,
    /// By shard. Only a topic with several partitions has them.
    other_counts: OnceLock<Box<[CachePadded<ShardCounts>]>>,

    /// The most that a producer has been refused since memory last came free, or 0.
    awaited_memory_bytes: AtomicUsize,
    blocked: AtomicU64,
    room: Event,

    fenced_partitions: AtomicU32,
    /// Whether its publishes are refused, to keep the last of the disk for smaller topics.
    is_disk_limited: AtomicBool,
}

/// The sum of [`Usage`] over one shard's partitions of the topic, with their mailboxes.
#[derive(Default)]
struct ShardCounts {
    messages: AtomicU64,
    memory_bytes: AtomicUsize,
    passed_over_bytes: AtomicUsize,
    disk_bytes: AtomicU64,
    /// Where the shard's next producer starts its round of the partitions.
    next_partition: AtomicU32,
}

/// Counts a producer as blocked for as long as it lives.
pub struct Blocked<'a>(&'a TopicAdmission);

impl TopicAdmission {
    pub fn new(
        shared: Arc<Shared>,
        topic: TopicId,
        namespace: Arc<str>,
        name: Arc<str>,
    ) -> Arc<Self> {
        Arc::new(Self {
            home: shared.shard_of(PartitionId::first_of(topic)),
            shared,
            namespace,
            name,
            topic,
            is_closed: AtomicBool::new(false),
            capacity: Capacity::default(),
            loans_made: AtomicU64::new(0),
            loans_repaid: AtomicU64::new(0),
            home_counts: ShardCounts::default(),
            other_counts: OnceLock::new(),
            awaited_memory_bytes: AtomicUsize::new(0),
            blocked: AtomicU64::new(0),
            room: Event::new(),
            fenced_partitions: AtomicU32::new(0),
            is_disk_limited: AtomicBool::new(false),
        })
    }

    pub fn topic(&self) -> TopicId {
        self.topic
    }

    /// To be called before the topic has more than one partition.
    pub fn count_by_shard(&self) {
        let shards = 0..self.shared.shard_count();
        self.other_counts
            .get_or_init(|| shards.map(|_| CachePadded::default()).collect());
    }

    /// Takes on new settings, on the home shard.
    pub(in crate::shard) fn configure(&self, config: &TopicConfig) {
        self.capacity().set_rate(config.publish_rate_per_sec);
        self.wake();
    }

    pub(in crate::shard) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.wake();
    }

    /// Fails once the topic is deleted or the broker has stopped.
    pub fn check_open(&self) -> Result<(), Error> {
        if self.is_closed.load(SeqCst) {
            return Err(self.end_reason());
        }
        Ok(())
    }

    pub fn is_deleted(&self) -> bool {
        self.is_closed.load(SeqCst) && !self.shared.is_stopping()
    }

    /// Why the topic is closed.
    pub fn end_reason(&self) -> Error {
        self.shared.end_reason(format_args!("{:?}", self.name))
    }

    /// The stats that no partition knows.
    pub fn stats(&self) -> TopicStats {
        TopicStats {
            memory_bytes: self.memory_bytes() as u64,
            blocked_producers: self.blocked.load(SeqCst),
            fenced_partitions: self.fenced_partitions.load(Relaxed).into(),
            disk_limited: self.is_disk_limited.load(Relaxed),
            ..TopicStats::default()
        }
    }

    /// Counts a partition that has just been fenced off, or has just ceased to be.
    pub(in crate::shard) fn note_fenced(&self, is_fenced: bool) {
        match is_fenced {
            true => self.fenced_partitions.fetch_add(1, Relaxed),
            false => self.fenced_partitions.fetch_sub(1, Relaxed),
        };
    }

    /// The calling shard's place in the round of the partitions.
    pub fn next_partition(&self) -> &AtomicU32 {
        &self
            .counts(local::current_index().unwrap_or(self.home))
            .next_partition
    }
}

/// Capacity and rate.
impl TopicAdmission {
    #[inline]
    fn capacity(&self) -> &Capacity {
        local::assert_access(self.home);
        &self.capacity
    }

    /// Takes all of `need`, or nothing.
    #[inline]
    pub fn reserve(&self, config: &TopicConfig, need: Credit) -> Result<Credit, Refusal> {
        if need.is_zero() {
            return Ok(need);
        }
        match local::if_remote(self.home) {
            Some(local) if local.take_credit(self.topic, need) => {}
            Some(_) => return Err(Refusal::NoCredit(need)),
            None => self.capacity().take(config, need, || self.shared.now())?,
        }
        Ok(need)
    }

    /// Has later publishes wait for messages that were admitted ahead of the rate. Only the topic's
    /// home shard may call this.
    pub fn overdraw_rate(&self, messages: usize) {
        self.capacity().overdraw_rate(messages);
    }

    /// Gives back credit after a refusal. It wakes no one, or a blocked producer would keep waking
    /// itself. The same thing blocks whoever was refused meanwhile, and its end wakes them all.
    pub fn unreserve(&self, reserved: Credit) {
        match local::if_remote(self.home) {
            _ if reserved.is_zero() => {}
            Some(local) => local.return_credit(self.topic, reserved),
            None => self.capacity().give_back(reserved),
        }
    }

    /// Replaces what some messages were counted as in the topic's capacity.
    pub(in crate::shard) fn replace_load(&self, old: Load, new: Load) {
        if old == new {
            return;
        }
        if local::if_remote(self.home).is_none() {
            return self.replace_load_now(old, new);
        }
        let change = PartitionCommand::LoadChanged { old, new };
        self.shared
            .send_to(PartitionId::first_of(self.topic), change);
    }

    /// Any shard may do this at a start or a change of settings, which must leave the counts exact.
    pub(in crate::shard) fn replace_load_now(&self, old: Load, new: Load) {
        self.capacity.replace(old, new);
        if new.messages < old.messages || new.bytes < old.bytes {
            self.wake();
        }
    }

    /// Half of what is free stays here even if every shard borrows. While a producer is blocked,
    /// all of it does, so that no room lies unused on another shard when that one tries again.
    pub(in crate::shard) fn lend(
        &self,
        config: &TopicConfig,
        need: Credit,
    ) -> Result<Loan, Refusal> {
        let now = self.shared.now();
        self.capacity().take(config, need, || now)?;
        let mut credit = self.lend_surplus(config, need, now);
        let has_surplus = !credit.is_zero();
        credit += need;
        Ok(Loan {
            credit,
            has_surplus,
        })
    }

    fn lend_surplus(&self, config: &TopicConfig, need: Credit, now: Time) -> Credit {
        let is_anyone_blocked = || self.blocked.load(SeqCst) > 0;
        if is_anyone_blocked() {
            return Credit::default();
        }
        // A library thread that blocks from now on either is seen below, or sees this loan.
        self.loans_made.fetch_add(1, SeqCst);
        let shares = 2 * self.shared.shard_count() as u64;
        let surplus = match is_anyone_blocked() {
            true => Credit::default(),
            false => self.capacity().take_surplus(config, need, shares, now),
        };
        if surplus.is_zero() {
            self.loans_repaid.fetch_add(1, SeqCst);
            self.wake();
        }
        surplus
    }

    pub(in crate::shard) fn accept_repayment(&self, loan: Loan) {
        self.capacity().give_back(loan.credit);
        self.loans_repaid.fetch_add(loan.has_surplus.into(), SeqCst);
        self.wake();
    }

    /// Waits until the counts show all the room that was free when it was called: what other
    /// partitions have reported, and what other shards have borrowed and not used.
    pub(super) async fn reconcile(&self, config: &TopicConfig, blocked: &Blocked<'_>) {
        if config.partitions > 1 {
            let (barrier, reply) = PendingOperation::new(Barrier {});
            let barrier = PartitionCommand::Call(Box::new(barrier));
            self.shared
                .send_to(PartitionId::first_of(self.topic), barrier);
            reply.await.ok();
        }
        let is_owed = || {
            let is_repaid = self.loans_repaid.load(SeqCst) >= self.loans_made.load(SeqCst);
            !is_repaid && self.check_open().is_ok()
        };
        while is_owed() {
            let repayment = blocked.listen();
            if is_owed() {
                repayment.await;
            }
        }
    }
}

/// Memory. Each `shard` is one that has a partition of the topic.
impl TopicAdmission {
    fn counts(&self, shard: usize) -> &ShardCounts {
        match self.other_counts.get() {
            Some(others) if shard != self.home => &others[shard],
            _ => &self.home_counts,
        }
    }

    fn all_counts(&self) -> impl Iterator<Item = &ShardCounts> {
        let others = self.other_counts.get().into_iter().flatten();
        others.map(|counts| &**counts).chain([&self.home_counts])
    }

    pub fn messages(&self) -> u64 {
        self.all_counts().map(|it| it.messages.load(Relaxed)).sum()
    }

    pub fn memory_bytes(&self) -> usize {
        self.all_counts()
            .map(|it| it.memory_bytes.load(SeqCst))
            .sum()
    }

    pub fn has_memory_for(&self, bytes: usize) -> bool {
        self.shared.budget.has_room(|| self.memory_bytes(), bytes)
    }

    /// The shards of a topic each have an even part of its allowance for index entries.
    pub(in crate::shard) fn room_for_entries(&self, shard: usize, partitions: u32) -> Room {
        let shards = self.shared.shard_count().min(partitions as usize);
        let passed_over_bytes = self.counts(shard).passed_over_bytes.load(Relaxed);
        self.shared
            .budget
            .room_for_entries(|| self.memory_bytes(), passed_over_bytes * shards)
    }

    pub(super) fn try_charge(&self, shard: usize, bytes: usize) -> bool {
        let held = || self.memory_bytes();
        let is_charged = self.shared.budget.try_charge(shard, held, bytes);
        if is_charged {
            self.adopt_charge(shard, bytes);
        }
        is_charged
    }

    /// Counts memory that is charged to the budget already as the topic's.
    pub(super) fn adopt_charge(&self, shard: usize, bytes: usize) {
        local::assert_access(shard);
        self.counts(shard).memory_bytes.fetch_add(bytes, SeqCst);
    }

    pub(super) fn release(&self, shard: usize, bytes: usize) {
        self.counts(shard).memory_bytes.fetch_sub(bytes, SeqCst);
        self.shared.budget.release(shard, bytes);
    }

    /// Replaces what a partition was counted as with what it now holds.
    pub(in crate::shard) fn replace_usage(&self, shard: usize, old: Usage, new: Usage) {
        if old == new {
            return;
        }
        local::assert_access(shard);
        let counts = self.counts(shard);
        counts
            .messages
            .fetch_add(new.messages.wrapping_sub(old.messages), Relaxed);
        if new.disk_bytes != old.disk_bytes {
            let change = new.disk_bytes.wrapping_sub(old.disk_bytes);
            counts.disk_bytes.fetch_add(change, Relaxed);
        }
        if new.passed_over_bytes != old.passed_over_bytes {
            let change = new.passed_over_bytes.wrapping_sub(old.passed_over_bytes);
            counts.passed_over_bytes.fetch_add(change, Relaxed);
        }
        match new.memory_bytes.checked_sub(old.memory_bytes) {
            Some(grown) => {
                self.shared.budget.charge(shard, grown);
                self.adopt_charge(shard, grown);
            }
            None => self.release(shard, old.memory_bytes - new.memory_bytes),
        }
    }

    /// How much memory a producer is waiting for, or 0.
    pub fn awaited_memory_bytes(&self) -> usize {
        self.awaited_memory_bytes.load(SeqCst)
    }

    /// Asks to be woken when memory comes free. The topic's partitions free what they can, by a
    /// checkpoint or by dropping their oldest messages.
    pub(super) fn ask_for_memory(self: &Arc<Self>, config: &TopicConfig, bytes: usize) {
        if self.awaited_memory_bytes.fetch_max(bytes, SeqCst) > 0 {
            return;
        }
        self.shared.budget.note_starved(self);
        for index in 0..config.partitions {
            let topic = self.topic;
            self.shared
                .send_to(PartitionId { topic, index }, PartitionCommand::Poll);
        }
    }

    /// Wakes starved producers if there is memory for the topic. Returns whether there is.
    pub(in crate::shard) fn wake_if_has_memory(&self) -> bool {
        let has_room = self.has_memory_for(0);
        if has_room {
            self.awaited_memory_bytes.store(0, SeqCst);
            self.wake();
        }
        has_room
    }
}

/// Disk space.
impl TopicAdmission {
    pub(in crate::shard) fn disk_bytes(&self) -> u64 {
        let counts = self.all_counts();
        counts.map(|it| it.disk_bytes.load(Relaxed)).sum()
    }

    /// Returns whether that is a change.
    pub(in crate::shard) fn set_disk_limited(&self, is_limited: bool) -> bool {
        let is_change = self.is_disk_limited.swap(is_limited, SeqCst) != is_limited;
        if is_change {
            let change = if is_limited { 1 } else { usize::MAX };
            self.shared.disk_limited_topics.fetch_add(change, SeqCst);
        }
        is_change
    }

    /// Fails if a durable topic can take no message for want of disk space.
    #[inline]
    pub fn check_disk_space(&self) -> Result<(), Error> {
        let is_any_limited = self.shared.disk_limited_topics.load(Relaxed) != 0;
        if self.shared.is_disk_full() || (is_any_limited && self.is_disk_limited.load(Relaxed)) {
            return Err(self.explain_disk_refusal());
        }
        Ok(())
    }

    #[cold]
    fn explain_disk_refusal(&self) -> Error {
        if self.shared.is_disk_full() {
            return disk_full();
        }
        let message = format!(
            "the data directory's file system is nearly full, and {:?} uses {:.1} MiB of it, so \
             the remaining space is reserved for smaller topics; to resume publishing, consume or \
             purge its messages, or free disk space",
            self.name,
            self.disk_bytes() as f64 / f64::from(1 << 20)
        );
        Error::new(ErrorKind::DiskFull, message)
    }
}

/// Blocked producers.
impl TopicAdmission {
    pub fn wake(&self) {
        if self.blocked.load(SeqCst) > 0 {
            self.room.notify(usize::MAX);
        }
    }

    pub(super) fn block(&self) -> Blocked<'_> {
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

impl Refusal {
    /// The error for a producer that does not wait.
    pub fn explain(self, admission: &TopicAdmission) -> Error {
        let name = &admission.name;
        let why = match self {
            Self::Final(error) => return error,
            Self::Rate { .. } => {
                let message = format!(
                    "{name:?} has reached its publishRatePerSec; publish more slowly, or raise the \
                     limit"
                );
                return Error::new(ErrorKind::RateLimited, message);
            }
            Self::MaxMessages(most) => {
                format!("it holds {most} messages; consume some, or raise maxMessages")
            }
            Self::MaxBytes(most) => {
                format!("it holds at most {most} bytes; consume some, or raise maxBytes")
            }
            Self::Memory { .. } => format!(
                "it has reached its share of the {} MiB memory budget; consume some messages, or \
                 raise the budget",
                admission.shared.budget.total() >> 20
            ),
            Self::Backlog(_) | Self::NoCredit(_) => {
                "it is still storing earlier messages; try again shortly".to_owned()
            }
        };
        Error::new(ErrorKind::Full, format!("{name:?} is full: {why}"))
    }
}
