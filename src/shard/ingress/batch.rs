//! Messages on their way to a partition. A batch becomes a block of the log as it is, and its
//! messages share one promise.

use std::sync::Arc;

use bytes::Bytes;

use super::capacity::Credit;
use crate::model::message::Numbering;
use crate::model::outcome::Appended;
use crate::model::packed::Packing;
use crate::model::time::Time;
use crate::records::CompressedRecords;
use crate::shard::local::PublisherId;
use crate::shard::promise::{BatchEntry, Resolver};

/// The default. A batch is also a partition's share of one round of its shard.
pub const BATCH_BYTES: usize = 32 << 10;
pub const BATCH_MESSAGES: u32 = 512;

pub struct Batch {
    packed: Vec<u8>,
    /// How many messages have been added one by one.
    count: u32,
    pub numbering: Numbering,
    /// The same messages as their producer compressed them.
    pub compressed: Option<Arc<CompressedRecords>>,
    /// What its messages have taken of the topic's capacity, and of the memory budget.
    pub reserved: Credit,
    pub memory_bytes: usize,
    pub resolver: Resolver<Appended>,
    pub begun_at: Time,
    /// Who began it.
    pub publisher: PublisherId,
    /// Whether it came from another shard's outbox.
    pub is_remote: bool,
}

/// Describes a batch that is packed in one go: one large message, or messages that came packed.
#[derive(Clone, Copy)]
pub struct WholeBatch {
    pub bytes: usize,
    pub numbering: Numbering,
    pub reserved: Credit,
}

impl Batch {
    /// An empty batch, which messages can be added to.
    pub fn open(buffer: Vec<u8>, now: Time) -> Self {
        let empty = WholeBatch {
            bytes: 0,
            numbering: Numbering::Open,
            reserved: Credit::default(),
        };
        Self::whole(empty, buffer, now)
    }

    pub fn whole(whole: WholeBatch, packed: Vec<u8>, now: Time) -> Self {
        Self {
            packed,
            count: 0,
            numbering: whole.numbering,
            compressed: None,
            reserved: whole.reserved,
            memory_bytes: whole.bytes,
            resolver: Resolver::default(),
            begun_at: now,
            publisher: PublisherId::current(),
            is_remote: false,
        }
    }

    #[inline]
    pub fn has_room(&self, bytes: usize, batch_bytes: usize) -> bool {
        self.numbering == Numbering::Open
            && !self.is_remote
            && self.count < BATCH_MESSAGES
            && self.packed.len() + bytes <= batch_bytes
    }

    /// Adds a message whose memory has been charged.
    #[inline(always)]
    pub fn add(&mut self, message: &Packing<'_>, reserved: Credit) -> BatchEntry<Appended> {
        self.push(message, reserved);
        BatchEntry {
            batch: self.resolver.promise(),
            place: self.count - 1,
        }
    }

    /// The same, for a message whose producer does not wait for the batch.
    #[inline(always)]
    pub fn push(&mut self, message: &Packing<'_>, reserved: Credit) {
        message.write_to(&mut self.packed);
        self.reserved += reserved;
        self.memory_bytes += message.packed_bytes();
        self.count += 1;
    }

    pub fn bytes(&self) -> usize {
        self.packed.len()
    }

    pub fn first_entry(&self) -> BatchEntry<Appended> {
        BatchEntry {
            batch: self.resolver.promise(),
            place: 0,
        }
    }

    /// For a batch that will not grow, and may have to wait.
    pub fn release_slack(&mut self) {
        if self.has_slack() {
            self.packed.shrink_to_fit();
        }
    }

    /// Takes the messages out. A block keeps its allocation for as long as it lives, so a buffer
    /// with much slack is copied, and replaces `spare` if it is the larger.
    pub fn take_messages(&mut self, spare: &mut Vec<u8>) -> Bytes {
        if !self.has_slack() {
            return std::mem::take(&mut self.packed).into();
        }
        let messages = Bytes::copy_from_slice(&self.packed);
        if self.packed.capacity() > spare.capacity() {
            *spare = std::mem::take(&mut self.packed);
            spare.clear();
        }
        messages
    }

    fn has_slack(&self) -> bool {
        self.packed.capacity() - self.packed.len() > self.packed.len() / 32
    }
}
