//! The way into a partition from any thread: a mailbox for publishes, and calls for everything
//! rare.
//!
//! A producer packs its message straight into the mailbox's open batch. That batch becomes a block
//! of the log as it is, and its messages share one promise.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::admission::{Refusal, TopicAdmission, Usage};
use super::overflow::Standing;
use crate::blocking::lock;
use crate::model::error::Result;
use crate::model::ids::PartitionId;
use crate::model::message::Numbering;
use crate::model::outcome::Appended;
use crate::model::packed::Packing;
use crate::model::time::Time;
use crate::shard::operation::{Operation, Reply, Request};
use crate::shard::promise::{Promise, Resolver};
use crate::shard::shared::Command;

/// The default. A batch is also a partition's share of one round of its shard.
pub const BATCH_BYTES: usize = 32 << 10;
pub const BATCH_MESSAGES: u32 = 512;
const MAILBOX_BATCHES: usize = 128;
/// Memory is taken from the budget this much at a time, so that producers rarely touch its counter.
const CREDIT_BYTES: usize = 8 << 10;

pub struct PartitionHandle {
    id: PartitionId,
    shard: usize,
    pub batch_bytes: usize,
    pub admission: Arc<TopicAdmission>,
    pub(in crate::shard) standing: Standing,
    mailbox: Mutex<Mailbox>,
}

#[derive(Default)]
struct Mailbox {
    batches: VecDeque<Batch>,
    /// An emptied buffer for the next batch.
    spare: Vec<u8>,
    /// Memory that is charged and not yet used.
    credit: usize,
    is_closed: bool,
}

pub struct Batch {
    packed: Vec<u8>,
    count: u32,
    pub numbering: Numbering,
    /// What admission control counts it as.
    pub usage: Usage,
    pub resolver: Resolver<Appended>,
    pub begun_at: Time,
}

/// An operation on its way to a partition, or stalled there.
pub struct PendingOperation {
    pub operation: Operation,
    pub reply: flume::Sender<Result<Reply>>,
    /// It has stalled on an offer. Offers are made again while it waits, so each try recalls them.
    pub has_met_offer: bool,
    pub has_stalled: bool,
}

impl PartitionHandle {
    pub fn new(id: PartitionId, admission: Arc<TopicAdmission>) -> Arc<Self> {
        let shard = admission.shared.shard_of(id);
        Arc::new(Self {
            id,
            shard,
            batch_bytes: admission.shared.tunings[shard].batch_bytes,
            admission,
            standing: Standing::default(),
            mailbox: Mutex::default(),
        })
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn shard(&self) -> usize {
        self.shard
    }

    /// Asks the shard to poll the partition.
    pub fn notify(&self) {
        self.admission
            .shared
            .send(self.shard, Command::Poll(self.id));
    }

    /// Adds a message for which admission control has `reserved` room. Returns its batch's promise,
    /// and its place in the batch.
    #[inline]
    pub fn post(
        &self,
        message: &Packing<'_>,
        reserved: Usage,
    ) -> Result<(Arc<Promise<Appended>>, u32), Refusal> {
        let bytes = message.packed_bytes();
        if bytes >= self.batch_bytes {
            let pack = || {
                let mut packed = Vec::new();
                message.write_to(&mut packed);
                packed
            };
            return Ok((
                self.post_whole((bytes, Numbering::Whole), reserved, pack)?,
                0,
            ));
        }
        let mut mailbox = lock(&self.mailbox);
        let was_empty = mailbox.batches.is_empty();
        let fits = |open: &Batch| {
            open.numbering == Numbering::Open
                && open.count < BATCH_MESSAGES
                && open.packed.len() + bytes <= self.batch_bytes
        };
        let needs_batch = !mailbox.batches.back().is_some_and(fits);
        if needs_batch || mailbox.is_closed {
            self.check_open(&mailbox)?;
        }
        if mailbox.credit < bytes {
            let charged = [bytes.max(CREDIT_BYTES), bytes]
                .into_iter()
                .find(|amount| self.admission.try_charge(*amount));
            mailbox.credit += charged.ok_or(Refusal::Memory)?;
        }
        mailbox.credit -= bytes;
        if needs_batch {
            let packed = if was_empty {
                std::mem::take(&mut mailbox.spare)
            } else {
                Vec::with_capacity(self.batch_bytes)
            };
            self.begin_batch(&mut mailbox, packed);
        }
        let open = mailbox.batches.back_mut().expect("a batch is open");
        message.write_to(&mut open.packed);
        let batch_sequence = open.count_in(Usage {
            memory: bytes,
            ..reserved
        });
        drop(mailbox);
        if was_empty {
            self.notify();
        }
        Ok(batch_sequence)
    }

    /// Adds a batch of `bytes` that `pack` makes with no lock held: one large message, or messages
    /// that came packed. Returns its promise.
    pub fn post_whole(
        &self,
        (bytes, numbering): (usize, Numbering),
        reserved: Usage,
        pack: impl FnOnce() -> Vec<u8>,
    ) -> Result<Arc<Promise<Appended>>, Refusal> {
        self.check_open(&lock(&self.mailbox))?;
        if !self.admission.try_charge(bytes) {
            return Err(Refusal::Memory);
        }
        let packed = pack();
        let mut mailbox = lock(&self.mailbox);
        if mailbox.is_closed {
            self.admission.replace(
                Usage {
                    memory: bytes,
                    ..Usage::default()
                },
                Usage::default(),
            );
            return Err(Refusal::Final(self.admission.end_reason()));
        }
        let was_empty = mailbox.batches.is_empty();
        let batch = self.begin_batch(&mut mailbox, packed);
        (batch.numbering, batch.usage) = (
            numbering,
            Usage {
                memory: bytes,
                ..reserved
            },
        );
        let promise = batch.resolver.promise();
        drop(mailbox);
        if was_empty {
            self.notify();
        }
        Ok(promise)
    }

    /// Fails once the topic is deleted or the broker has stopped.
    pub fn check_exists(&self) -> Result<()> {
        if lock(&self.mailbox).is_closed {
            Err(self.admission.end_reason())
        } else {
            Ok(())
        }
    }

    fn check_open(&self, mailbox: &Mailbox) -> Result<(), Refusal> {
        if mailbox.is_closed {
            return Err(Refusal::Final(self.admission.end_reason()));
        }
        if mailbox.batches.len() < MAILBOX_BATCHES {
            Ok(())
        } else {
            Err(Refusal::Backlog)
        }
    }

    fn begin_batch<'a>(&self, mailbox: &'a mut Mailbox, packed: Vec<u8>) -> &'a mut Batch {
        if let Some(full) = mailbox.batches.back_mut().filter(|full| !full.is_snug()) {
            full.packed.shrink_to_fit();
        }
        let (resolver, begun_at) = (
            Resolver::new(self.admission.clone()),
            self.admission.shared.now(),
        );
        mailbox.batches.push_back_mut(Batch {
            packed,
            count: 0,
            numbering: Numbering::Open,
            usage: Usage::default(),
            resolver,
            begun_at,
        })
    }

    /// Takes the oldest batch and its messages, and says whether more wait. Spent `buffer`s go back
    /// through here.
    pub(in crate::shard) fn take(&self, buffer: &mut Vec<u8>) -> Option<(Batch, Bytes, bool)> {
        let mut mailbox = lock(&self.mailbox);
        let was_full = mailbox.batches.len() >= MAILBOX_BATCHES;
        let mut batch = mailbox.batches.pop_front()?;
        let has_more = !mailbox.batches.is_empty();
        if !has_more {
            batch.usage.memory += std::mem::take(&mut mailbox.credit);
        }
        if mailbox.spare.capacity() < buffer.capacity() {
            std::mem::swap(&mut mailbox.spare, buffer);
        }
        drop(mailbox);
        if was_full {
            self.admission.wake();
        }
        // A block keeps its allocation for as long as it lives, so one with much slack is copied.
        let messages = if batch.is_snug() {
            std::mem::take(&mut batch.packed).into()
        } else {
            Bytes::copy_from_slice(&batch.packed)
        };
        if batch.packed.capacity() > buffer.capacity() {
            *buffer = std::mem::take(&mut batch.packed);
            buffer.clear();
        }
        Some((batch, messages, has_more))
    }

    pub(in crate::shard) fn is_empty(&self) -> bool {
        lock(&self.mailbox).batches.is_empty()
    }

    pub(in crate::shard) fn shrink(&self) {
        let mut mailbox = lock(&self.mailbox);
        mailbox.spare = Vec::new();
        mailbox.batches.shrink_to_fit();
    }

    /// Refuses new messages. Those already in the mailbox stay.
    pub(in crate::shard) fn close(&self) {
        lock(&self.mailbox).is_closed = true;
        self.admission.wake();
    }

    /// Sends an operation to the partition. It is sent at once, and takes effect whether or not its
    /// reply is awaited.
    pub fn call<R: Request>(
        &self,
        request: R,
    ) -> impl Future<Output = Result<R::Reply>> + Send + use<R> {
        let (reply, replied) = flume::bounded(1);
        let pending = PendingOperation {
            operation: request.into(),
            reply,
            has_met_offer: false,
            has_stalled: false,
        };
        self.admission
            .shared
            .send(self.shard, Command::Call(self.id, Box::new(pending)));
        let admission = self.admission.clone();
        async move {
            let reply = replied.recv_async().await;
            reply
                .unwrap_or_else(|_| Err(admission.end_reason()))
                .map(R::unwrap_reply)
        }
    }
}

impl Batch {
    fn is_snug(&self) -> bool {
        self.packed.capacity() - self.packed.len() <= self.packed.len() / 32
    }

    #[inline]
    fn count_in(&mut self, usage: Usage) -> (Arc<Promise<Appended>>, u32) {
        self.usage += usage;
        self.count += 1;
        (self.resolver.promise(), self.count - 1)
    }
}
