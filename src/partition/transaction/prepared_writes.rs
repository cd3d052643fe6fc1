//! A partition's part in a transaction. It promises to store some messages and ack some leases, and
//! can then no longer refuse: the messages are held out of sight, and the leases are pinned, so
//! that nothing else ends them.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;

use crate::model::codec::codec_struct;
use crate::model::ids::{Epoch, Offset};
use crate::model::outcome::Appended;
use crate::model::receipt::Receipt;
use crate::model::time::Time;
use crate::partition::group::ack_state::DeliveryState;
use crate::partition::log::block::Block;
use crate::partition::record::{Outcome, Record};
use crate::partition::{Partition, Stall};

/// What a prepared write costs beyond its messages and receipts.
const OVERHEAD_BYTES: usize = 192;
/// A prepared write's messages are stored in blocks of about this size, as other publishes are.
const BLOCK_BYTES: usize = 64 << 10;

/// One attempt at a transaction. It is never given out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TransactionAttemptId {
    pub epoch: Epoch,
    pub serial: u64,
}

#[derive(Debug, PartialEq)]
pub struct PreparedWrite {
    attempt: TransactionAttemptId,
    /// Their offsets and time stand for nothing yet.
    messages: Option<Block>,
    acks: Vec<Receipt>,
    /// Once it is committed, this is all that is left of it, for the coordinator to ask again after
    /// a crash.
    kept: Option<Placement>,
}

/// Where a prepared write's messages went, as [`Appended`] tells it.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    first: Offset,
    repeats: Vec<(u32, Option<Offset>)>,
}

/// What a partition's prepared writes take, of its topic's capacity and of the memory budget.
#[derive(Clone, Copy, Default)]
pub struct PreparedUsage {
    pub messages: u64,
    pub bytes: u64,
    pub memory: usize,
}

#[derive(Default)]
pub struct PreparedWrites {
    by_attempt: BTreeMap<TransactionAttemptId, Rc<PreparedWrite>>,
    total: PreparedUsage,
}

impl PreparedWrite {
    fn weight(&self) -> PreparedUsage {
        let (messages, bytes, memory) = self
            .messages
            .as_ref()
            .map_or((0, 0, 0), |it| (it.len(), it.size(), it.memory_bytes()));
        PreparedUsage {
            messages,
            bytes,
            memory: memory + size_of_val(&*self.acks) + OVERHEAD_BYTES,
        }
    }
}

impl PreparedWrites {
    pub fn all(&self) -> impl Iterator<Item = &Rc<PreparedWrite>> {
        self.by_attempt.values()
    }

    fn insert(&mut self, prepared_write: Rc<PreparedWrite>) {
        self.remove(prepared_write.attempt);
        let (total, more) = (&mut self.total, prepared_write.weight());
        (total.messages, total.bytes, total.memory) = (
            total.messages + more.messages,
            total.bytes + more.bytes,
            total.memory + more.memory,
        );
        self.by_attempt
            .insert(prepared_write.attempt, prepared_write);
    }

    fn remove(&mut self, attempt: TransactionAttemptId) -> Option<Rc<PreparedWrite>> {
        let prepared_write = self.by_attempt.remove(&attempt)?;
        let (total, less) = (&mut self.total, prepared_write.weight());
        (total.messages, total.bytes, total.memory) = (
            total.messages - less.messages,
            total.bytes - less.bytes,
            total.memory - less.memory,
        );
        Some(prepared_write)
    }
}

impl Partition {
    /// Prepares to store `packed` and to ack `acks`. If one of those is not a live lease's, it
    /// returns that one instead.
    pub fn prepare_write(
        &mut self,
        attempt: TransactionAttemptId,
        packed: Bytes,
        acks: &[Receipt],
        now: Time,
    ) -> Result<Option<Receipt>, Stall> {
        let mut lapsed = Vec::new();
        for receipt @ &Receipt {
            group,
            offset,
            token,
            ..
        } in acks
        {
            let Some(group) = self.find_group(group).map(|at| &self.groups[at]) else {
                return Ok(Some(*receipt));
            };
            match group.ack_state.current(offset, token) {
                Some(delivery) if delivery.is_leased() => {}
                // A receipt is good until its message is leased again.
                Some(&delivery) if group.is_first_of_key(offset, delivery) => {
                    group.check_not_offered(offset)?;
                    lapsed.push((group.id, offset, delivery));
                }
                _ => return Ok(Some(*receipt)),
            }
        }
        for (group, offset, delivery) in lapsed {
            self.group_mut(group)
                .lift(offset, delivery.schedule_position, delivery.phase);
            self.log(
                Record::Extend {
                    group,
                    offset,
                    until: now,
                },
                now,
            );
        }
        let messages = (!packed.is_empty()).then(|| {
            Block::new(Offset::ZERO, self.stamp(now), packed)
                .expect("transactions pack sound messages")
        });
        self.log(
            Record::PrepareWrite {
                prepared_write: Rc::new(PreparedWrite {
                    attempt,
                    messages,
                    acks: acks.to_vec(),
                    kept: None,
                }),
            },
            now,
        );
        Ok(None)
    }

    /// Stores a prepared write's messages and acks its leases, once however often it is called. If
    /// it `remembers`, it gives the same answer until the prepared write is dropped. `None` if
    /// there is no such prepared write.
    pub fn commit_write(
        &mut self,
        attempt: TransactionAttemptId,
        remembers: bool,
        now: Time,
    ) -> Option<Appended> {
        let prepared_write = self
            .extras
            .as_ref()?
            .prepared_writes
            .by_attempt
            .get(&attempt)?
            .clone();
        let Placement { first, repeats } = prepared_write
            .kept
            .clone()
            .unwrap_or_else(|| self.keep(&prepared_write, remembers, now));
        Some(Appended {
            partition: self.id,
            first,
            repeats,
        })
    }

    fn keep(&mut self, prepared_write: &PreparedWrite, remembers: bool, now: Time) -> Placement {
        let batch = prepared_write
            .messages
            .as_ref()
            .and_then(|messages| messages.moved_to(self.end, self.stamp(now)));
        let placement = Placement {
            first: self.end,
            repeats: batch
                .map(|batch| self.look_over(&batch, None))
                .unwrap_or_default(),
        };
        let pinned = Vec::from_iter(
            prepared_write
                .acks
                .iter()
                .filter_map(|it| Some((*it, self.pinned(it)?))),
        );
        // One record, so that no crash can come between the messages and the acks.
        self.log(
            Record::CommitWrite {
                attempt: prepared_write.attempt,
                placement: placement.clone(),
                remembers,
            },
            now,
        );
        for (
            Receipt {
                group,
                offset,
                token,
                ..
            },
            delivery,
        ) in pinned
        {
            let group = self.group_mut(group);
            if delivery.is_contested {
                group.add_tombstone(offset, Some(token));
            }
            group.retire(offset, delivery.schedule_position, now);
        }
        placement
    }

    /// Lets go of a prepared write, committed or not. Leases that it had pinned run on.
    pub fn drop_write(&mut self, attempt: TransactionAttemptId, now: Time) {
        if self
            .extras
            .as_ref()
            .is_some_and(|extras| extras.prepared_writes.by_attempt.contains_key(&attempt))
        {
            self.log(Record::DropWrite { attempt }, now);
        }
    }

    pub fn prepared_usage(&self) -> PreparedUsage {
        self.extras
            .as_ref()
            .map(|extras| extras.prepared_writes.total)
            .unwrap_or_default()
    }

    pub fn prepared_attempts(&self) -> impl Iterator<Item = TransactionAttemptId> {
        self.extras
            .iter()
            .flat_map(|extras| extras.prepared_writes.by_attempt.keys().copied())
    }

    /// A purge or a seek may have taken the message since it was pinned.
    fn pinned(&self, receipt: &Receipt) -> Option<DeliveryState> {
        let delivery = self.groups[self.find_group(receipt.group)?]
            .ack_state
            .delivery(receipt.offset)?;
        (delivery.is_pinned && delivery.token == receipt.token).then_some(*delivery)
    }

    /// Also takes on one of a snapshot's `prepared_writes`.
    pub fn apply_prepare_write(&mut self, prepared_write: &Rc<PreparedWrite>) {
        prepared_write.acks.iter().for_each(|it| {
            self.with_ack_state(it.group, |ack_state| {
                ack_state.set_pinned(it.offset, it.token, true)
            })
        });
        self.extras
            .get_or_insert_default()
            .prepared_writes
            .insert(prepared_write.clone());
    }

    pub(in crate::partition) fn apply_drop_write(&mut self, attempt: TransactionAttemptId) {
        let Some(prepared_write) = self
            .extras
            .as_mut()
            .and_then(|extras| extras.prepared_writes.remove(attempt))
        else {
            return;
        };
        prepared_write.acks.iter().for_each(|it| {
            self.with_ack_state(it.group, |ack_state| {
                ack_state.set_pinned(it.offset, it.token, false)
            })
        });
    }

    pub(in crate::partition) fn apply_commit_write(
        &mut self,
        attempt: TransactionAttemptId,
        placement: &Placement,
        remembers: bool,
        at: Time,
    ) {
        let Some(prepared_write) = self
            .extras
            .as_mut()
            .and_then(|extras| extras.prepared_writes.remove(attempt))
        else {
            return;
        };
        // A repair may have found the messages in a segment already.
        let messages = prepared_write
            .messages
            .as_ref()
            .filter(|_| placement.first >= self.end);
        if let Some(batch) =
            messages.and_then(|messages| messages.moved_to(placement.first, self.stamp(at)))
        {
            let mut next = placement.first;
            for run in batch
                .runs_between(&placement.repeats)
                .flat_map(|run| batch.pieces(run, BLOCK_BYTES))
            {
                let mut block = batch.excerpt(run);
                (block.first, next) = (next, next + block.len());
                self.apply_append(&Rc::new(block), None);
            }
        }
        for receipt in &prepared_write.acks {
            if let Some(delivery) = self.pinned(receipt) {
                self.apply_settle(
                    receipt.group,
                    Outcome::Acked,
                    &[(receipt.offset, delivery.size)],
                );
            }
        }
        if remembers {
            self.apply_prepare_write(&Rc::new(PreparedWrite {
                attempt,
                messages: None,
                acks: Vec::new(),
                kept: Some(placement.clone()),
            }));
        }
    }
}

codec_struct!(TransactionAttemptId { epoch, serial });
codec_struct!(Placement { first, repeats });
codec_struct!(PreparedWrite {
    attempt,
    messages,
    acks,
    kept
});
