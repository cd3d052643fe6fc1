//! The way into a partition from any thread: batches of publishes, and named operations.
//!
//! The partition's own shard and library threads pack messages straight into its mailbox. Other
//! shards pack them into an outbox of their own, and the batches reach the mailbox over the
//! channel.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::admission::{Refusal, TopicAdmission};
use super::batch::{Batch, WholeBatch};
use super::capacity::Credit;
use super::early_confirm::EarlyConfirms;
use crate::blocking::{LockGuard, lock};
use crate::critical::CriticalSection;
use crate::model::error::Result;
use crate::model::ids::{Offset, PartitionId};
use crate::model::message::Numbering;
use crate::model::outcome::Appended;
use crate::model::packed::Packing;
use crate::model::stored::Published;
use crate::records::CompressedRecords;
use crate::shard::command::PartitionCommand;
use crate::shard::local::{self, PublisherId};
use crate::shard::operation::{PendingOperation, Request};
use crate::shard::promise::BatchEntry;

/// The most batches that may be begun in a mailbox and wait there. Other shards have a window each.
const MAILBOX_BATCHES: usize = 128;
/// A mailbox charges memory this much at a time.
const CHARGE_BYTES: usize = 8 << 10;

pub struct PartitionHandle {
    id: PartitionId,
    shard: usize,
    batch_bytes: usize,
    admission: Arc<TopicAdmission>,
    mailbox: Mutex<Mailbox>,
}

#[derive(Default)]
struct Mailbox {
    batches: VecDeque<Batch>,
    /// How many of them came from other shards.
    remote_batches: usize,
    /// An emptied buffer for the next batch.
    spare: Vec<u8>,
    /// Memory that is charged and not yet used.
    charged_bytes: usize,
    is_closed: bool,
    /// Only once a library thread has made a blocking publish.
    early: Option<Box<EarlyConfirms>>,
}

/// What a blocking publish has come to.
pub enum Posted {
    Confirmed(Published),
    Pending(BatchEntry<Appended>),
}

/// The batch that the shard would take next. It may still grow.
pub struct OldestBatch {
    pub publisher: PublisherId,
    pub bytes: usize,
    pub has_more: bool,
}

/// A batch that the shard has taken from the mailbox.
pub struct TakenBatch {
    pub batch: Batch,
    pub messages: Bytes,
    /// Its first offset, if its messages have been confirmed already.
    pub confirmed_from: Option<Offset>,
    pub has_more: bool,
}

impl PartitionHandle {
    pub fn new(id: PartitionId, admission: Arc<TopicAdmission>) -> Arc<Self> {
        Arc::new(Self {
            id,
            shard: admission.shared.shard_of(id),
            batch_bytes: admission.shared.batch_bytes(id),
            admission,
            mailbox: Mutex::default(),
        })
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    /// The shard that owns the partition.
    pub fn shard(&self) -> usize {
        self.shard
    }

    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    pub fn admission(&self) -> &Arc<TopicAdmission> {
        &self.admission
    }

    /// Asks the shard to poll the partition.
    pub fn notify(&self) {
        self.admission
            .shared
            .send_to(self.id, PartitionCommand::Poll);
    }

    /// Sends a command behind all that the calling shard has gathered for the partition.
    pub(in crate::shard) fn send(&self, command: PartitionCommand) {
        if let Some(local) = local::if_remote(self.shard) {
            local.flush_partition(self.id);
        }
        self.admission.shared.send_to(self.id, command);
    }

    /// Only a topic's first partition takes these.
    #[cfg(feature = "server")]
    pub fn tell_subscribers(&self, command: crate::shard::subscribers::SubscriberCommand) {
        debug_assert_eq!(self.id.index, 0);
        self.send(PartitionCommand::Subscribers(Box::new(command)));
    }

    /// Sends an operation to the partition. It is sent at once, and takes effect whether or not its
    /// reply is awaited.
    pub fn call<R: Request>(
        &self,
        request: R,
    ) -> impl Future<Output = Result<R::Reply>> + Send + use<R> {
        let (pending, reply) = PendingOperation::new(request);
        if self.admission.is_deleted() {
            pending.refuse(self.admission.end_reason());
        } else {
            self.send(PartitionCommand::Call(Box::new(pending)));
        }
        reply
    }

    /// Adds a message for which room has been `reserved` in the topic.
    #[inline]
    pub fn post(
        &self,
        message: &Packing<'_>,
        reserved: Credit,
    ) -> Result<BatchEntry<Appended>, Refusal> {
        let bytes = message.packed_bytes();
        if bytes >= self.batch_bytes {
            return self.post_large(message, reserved);
        }
        if let Some(local) = local::if_remote(self.shard) {
            return local.post(self, message, reserved);
        }
        let mut mailbox = self.lock_mailbox();
        let was_empty = mailbox.batches.is_empty();
        mailbox.withdraw_early_confirms();
        let may_join = !mailbox.is_last_batch_confirmed();
        let batch = self.open_batch(&mut mailbox, bytes, may_join)?;
        let entry = batch.add(message, reserved);
        drop(mailbox);
        if was_empty {
            self.notify();
        }
        Ok(entry)
    }

    /// Like [`Self::post`], for a library thread that would otherwise sleep until the confirm. The
    /// message must be one that the partition is sure to append as it is.
    #[inline]
    pub fn post_and_confirm(
        &self,
        message: &Packing<'_>,
        reserved: Credit,
    ) -> Result<Posted, Refusal> {
        let bytes = message.packed_bytes();
        let mut mailbox = self.lock_mailbox();
        let was_empty = mailbox.batches.is_empty();
        let has_room = |open: &Batch| open.has_room(bytes, self.batch_bytes);
        let is_certain = mailbox.early.get_or_insert_default().can_confirm()
            && bytes < self.batch_bytes
            && mailbox.batches.back().is_none_or(has_room)
            && !self.admission.shared.is_stopping();
        if !is_certain {
            drop(mailbox);
            return self.post(message, reserved).map(Posted::Pending);
        }
        self.open_batch(&mut mailbox, bytes, true)?
            .push(message, reserved);
        debug_assert_eq!(mailbox.batches.len(), 1);
        let offset = mailbox.early.get_or_insert_default().confirm();
        drop(mailbox);
        if was_empty {
            self.notify();
        }
        Ok(Posted::Confirmed(Published::new(self.id, offset, false)))
    }

    /// Charges `bytes`, and returns the batch to add them to. That is a new one unless they
    /// `may_join` the last.
    #[inline]
    fn open_batch<'a>(
        &self,
        mailbox: &'a mut Mailbox,
        bytes: usize,
        may_join: bool,
    ) -> Result<&'a mut Batch, Refusal> {
        let has_room = |open: &Batch| open.has_room(bytes, self.batch_bytes);
        let needs_batch = !(may_join && mailbox.batches.back().is_some_and(has_room));
        if needs_batch || mailbox.is_closed {
            self.check_accepting(mailbox)?;
        }
        if mailbox.charged_bytes < bytes {
            mailbox.charged_bytes += [bytes.max(CHARGE_BYTES), bytes]
                .into_iter()
                .find(|amount| self.admission.try_charge(self.shard, *amount))
                .ok_or(Refusal::Memory { bytes })?;
        }
        mailbox.charged_bytes -= bytes;
        if needs_batch {
            let buffer = if mailbox.batches.is_empty() {
                std::mem::take(&mut mailbox.spare)
            } else {
                Vec::with_capacity(self.batch_bytes)
            };
            mailbox.push(Batch::open(buffer, self.admission.shared.now()));
        }
        Ok(mailbox.batches.back_mut().expect("a batch is open"))
    }

    fn post_large(
        &self,
        message: &Packing<'_>,
        reserved: Credit,
    ) -> Result<BatchEntry<Appended>, Refusal> {
        let whole = WholeBatch {
            bytes: message.packed_bytes(),
            numbering: Numbering::Whole,
            reserved,
        };
        self.post_whole(whole, || {
            let mut packed = Vec::new();
            message.write_to(&mut packed);
            packed
        })
    }

    /// Adds a batch that `pack` makes, once its memory is charged and with no lock held.
    pub fn post_whole(
        &self,
        whole: WholeBatch,
        pack: impl FnOnce() -> Vec<u8>,
    ) -> Result<BatchEntry<Appended>, Refusal> {
        self.post_compressed(whole, None, pack)
    }

    /// The same, for messages that may have come `compressed`. `whole` counts both forms.
    pub fn post_compressed(
        &self,
        whole: WholeBatch,
        compressed: Option<Arc<CompressedRecords>>,
        pack: impl FnOnce() -> Vec<u8>,
    ) -> Result<BatchEntry<Appended>, Refusal> {
        let _section = CriticalSection::enter();
        self.charge_whole(whole.bytes)?;
        self.post_charged(whole, pack(), compressed)
            .inspect_err(|_| self.release_whole(whole.bytes))
    }

    /// Charges the memory of a whole batch, if the partition takes one now.
    pub(super) fn charge_whole(&self, bytes: usize) -> Result<(), Refusal> {
        if let Some(local) = local::if_remote(self.shard) {
            return local.charge_whole(self, bytes);
        }
        self.check_accepting(&self.lock_mailbox())?;
        match self.admission.try_charge(self.shard, bytes) {
            true => Ok(()),
            false => Err(Refusal::Memory { bytes }),
        }
    }

    /// Undoes [`Self::charge_whole`].
    pub(super) fn release_whole(&self, bytes: usize) {
        match local::current_index().filter(|index| *index != self.shard) {
            Some(index) => self.admission.shared.budget.release(index, bytes),
            None => self.admission.release(self.shard, bytes),
        }
    }

    /// Adds a batch that has been charged. If it fails, the charge is still the caller's.
    pub(super) fn post_charged(
        &self,
        whole: WholeBatch,
        packed: Vec<u8>,
        compressed: Option<Arc<CompressedRecords>>,
    ) -> Result<BatchEntry<Appended>, Refusal> {
        let mut batch = Batch::whole(whole, packed, self.admission.shared.now());
        batch.compressed = compressed;
        let entry = batch.first_entry();
        if let Some(local) = local::if_remote(self.shard) {
            local.post_whole(self.id, batch);
            return Ok(entry);
        }
        let mut mailbox = self.lock_mailbox();
        if mailbox.is_closed {
            return Err(Refusal::Final(self.admission.end_reason()));
        }
        let was_empty = mailbox.batches.is_empty();
        mailbox.withdraw_early_confirms();
        mailbox.push(batch);
        drop(mailbox);
        if was_empty {
            self.notify();
        }
        Ok(entry)
    }

    #[inline]
    fn lock_mailbox(&self) -> LockGuard<'_, Mailbox> {
        local::assert_access(self.shard);
        lock(&self.mailbox)
    }

    fn check_accepting(&self, mailbox: &Mailbox) -> Result<(), Refusal> {
        if mailbox.is_closed {
            return Err(Refusal::Final(self.admission.end_reason()));
        }
        if mailbox.batches.len() - mailbox.remote_batches < MAILBOX_BATCHES {
            return Ok(());
        }
        let oldest = mailbox.batches.iter().find(|batch| !batch.is_remote);
        let oldest = oldest.expect("the mailbox is full of them");
        Err(Refusal::Backlog(oldest.resolver.promise()))
    }

    /// Takes in batches from another shard, which has charged their memory. They come back if the
    /// mailbox is closed.
    pub(in crate::shard) fn accept(&self, batches: Vec<Batch>) -> Result<(), Vec<Batch>> {
        let mut mailbox = self.lock_mailbox();
        if mailbox.is_closed {
            return Err(batches);
        }
        mailbox.withdraw_early_confirms();
        for mut batch in batches {
            self.admission.adopt_charge(self.shard, batch.memory_bytes);
            batch.is_remote = true;
            mailbox.remote_batches += 1;
            mailbox.push(batch);
        }
        Ok(())
    }

    /// Takes the oldest batch. Spent buffers go back to the mailbox through `spare`.
    pub(in crate::shard) fn take(&self, spare: &mut Vec<u8>) -> Option<TakenBatch> {
        let mut mailbox = self.lock_mailbox();
        let mut batch = mailbox.batches.pop_front()?;
        mailbox.remote_batches -= usize::from(batch.is_remote);
        let has_more = !mailbox.batches.is_empty();
        if !has_more {
            batch.memory_bytes += std::mem::take(&mut mailbox.charged_bytes);
        }
        if mailbox.spare.capacity() < spare.capacity() {
            std::mem::swap(&mut mailbox.spare, spare);
        }
        let confirmed_from = mailbox.early.as_mut().and_then(|it| it.take_waiting());
        drop(mailbox);
        Some(TakenBatch {
            messages: batch.take_messages(spare),
            confirmed_from,
            batch,
            has_more,
        })
    }

    pub(in crate::shard) fn peek(&self) -> Option<OldestBatch> {
        let mailbox = self.lock_mailbox();
        let batch = mailbox.batches.front()?;
        Some(OldestBatch {
            publisher: batch.publisher,
            bytes: batch.bytes(),
            has_more: mailbox.batches.len() > 1,
        })
    }

    /// Returns whether publishes may now be confirmed early, or one has been and is still here.
    pub(super) fn renew_early_confirms(&self, offsets: Range<Offset>) -> bool {
        let mailbox = &mut *self.lock_mailbox();
        mailbox.early.as_mut().is_some_and(|early| {
            early.renew(offsets, mailbox.batches.is_empty());
            early.can_confirm() || early.has_waiting()
        })
    }

    /// Returns whether the oldest batch has confirmed messages.
    pub(super) fn withdraw_early_confirms(&self) -> bool {
        let mut mailbox = self.lock_mailbox();
        mailbox.withdraw_early_confirms();
        mailbox.early.as_ref().is_some_and(|it| it.has_waiting())
    }

    /// Whether a message has been confirmed that the groups' last reports leave out.
    pub(in crate::shard) fn has_unserved_confirms(&self) -> bool {
        (self.lock_mailbox().early.as_ref()).is_some_and(|it| it.is_unserved())
    }

    pub(in crate::shard) fn shrink(&self) {
        let mut mailbox = self.lock_mailbox();
        mailbox.spare = Vec::new();
        mailbox.batches.shrink_to_fit();
    }

    /// Refuses new messages. Those already in the mailbox stay.
    pub(in crate::shard) fn close(&self) {
        self.lock_mailbox().is_closed = true;
        self.admission.close();
    }
}

impl Mailbox {
    fn is_last_batch_confirmed(&self) -> bool {
        self.batches.len() == 1 && self.early.as_ref().is_some_and(|it| it.has_waiting())
    }

    #[inline]
    fn withdraw_early_confirms(&mut self) {
        if let Some(early) = &mut self.early {
            early.withdraw();
        }
    }

    fn push(&mut self, batch: Batch) {
        if let Some(previous) = self.batches.back_mut() {
            previous.release_slack();
        }
        self.batches.push_back(batch);
    }
}
