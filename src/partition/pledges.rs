//! A partition's part in a transaction. It pledges to store some messages and ack some leases, and can then no longer
//! refuse: the messages are held out of sight, and the leases are pinned, so that nothing else ends them.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;

use super::block::Block;
use super::ledger::Try;
use super::record::{Outcome, Record};
use super::{Partition, Stall};
use crate::model::codec::codec_struct;
use crate::model::ids::{Epoch, Offset};
use crate::model::outcome::Appended;
use crate::model::receipt::Receipt;
use crate::model::time::Time;

/// What a pledge costs beyond its messages and receipts.
const OVERHEAD_BYTES: usize = 192;
/// A pledge's messages are stored in blocks of about this size, as other publishes are.
const BLOCK_BYTES: usize = 64 << 10;

/// One attempt at a transaction. It is never given out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt {
    pub epoch: Epoch,
    pub serial: u64,
}

#[derive(Debug, PartialEq)]
pub struct Pledge {
    attempt: Attempt,
    /// Their offsets and time stand for nothing yet.
    messages: Option<Block>,
    acks: Vec<Receipt>,
    /// Once it is kept, this is all that is left of it, for the coordinator to ask again after a crash.
    kept: Option<Placement>,
}

/// Where a pledge's messages went, as [`Appended`] tells it.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    first: Offset,
    repeats: Vec<(u32, Option<Offset>)>,
}

/// What a partition's pledges take, of its topic's capacity and of the memory budget.
#[derive(Clone, Copy, Default)]
pub struct Pledged {
    pub messages: u64,
    pub bytes: u64,
    pub memory: usize,
}

#[derive(Default)]
pub struct Pledges {
    by_attempt: BTreeMap<Attempt, Rc<Pledge>>,
    total: Pledged,
}

impl Pledge {
    fn weight(&self) -> Pledged {
        let (messages, bytes, memory) =
            self.messages.as_ref().map_or((0, 0, 0), |it| (it.len(), it.size(), it.memory_bytes()));
        Pledged { messages, bytes, memory: memory + size_of_val(&*self.acks) + OVERHEAD_BYTES }
    }
}

impl Pledges {
    pub fn all(&self) -> impl Iterator<Item = &Rc<Pledge>> {
        self.by_attempt.values()
    }

    fn insert(&mut self, pledge: Rc<Pledge>) {
        self.remove(pledge.attempt);
        let (total, more) = (&mut self.total, pledge.weight());
        (total.messages, total.bytes, total.memory) =
            (total.messages + more.messages, total.bytes + more.bytes, total.memory + more.memory);
        self.by_attempt.insert(pledge.attempt, pledge);
    }

    fn remove(&mut self, attempt: Attempt) -> Option<Rc<Pledge>> {
        let pledge = self.by_attempt.remove(&attempt)?;
        let (total, less) = (&mut self.total, pledge.weight());
        (total.messages, total.bytes, total.memory) =
            (total.messages - less.messages, total.bytes - less.bytes, total.memory - less.memory);
        Some(pledge)
    }
}

impl Partition {
    /// Pledges to store `packed` and to ack `acks`. If one of those is not a live lease's, it returns that one instead.
    pub fn pledge(
        &mut self,
        attempt: Attempt,
        packed: Bytes,
        acks: &[Receipt],
        now: Time,
    ) -> Result<Option<Receipt>, Stall> {
        let mut lapsed = Vec::new();
        for receipt @ &Receipt { group, offset, token, .. } in acks {
            let Some(group) = self.find_group(group).map(|at| &self.groups[at]) else { return Ok(Some(*receipt)) };
            match group.ledger.current(offset, token) {
                Some(tried) if tried.is_leased() => {}
                // A receipt is good until its message is leased again.
                Some(&tried) if group.is_first_of_key(offset, tried) => {
                    group.check_not_offered(offset)?;
                    lapsed.push((group.id, offset, tried));
                }
                _ => return Ok(Some(*receipt)),
            }
        }
        for (group, offset, tried) in lapsed {
            self.group_mut(group).lift(offset, tried.seat, tried.phase);
            self.log(Record::Extend { group, offset, until: now }, now);
        }
        let messages = (!packed.is_empty())
            .then(|| Block::new(Offset::ZERO, self.stamp(now), packed).expect("transactions pack sound messages"));
        self.log(
            Record::Pledge { pledge: Rc::new(Pledge { attempt, messages, acks: acks.to_vec(), kept: None }) },
            now,
        );
        Ok(None)
    }

    /// Stores a pledge's messages and acks its leases, once however often it is called. If it `remembers`, it gives the
    /// same answer until the pledge is dropped. `None` if there is no such pledge.
    pub fn keep_pledge(&mut self, attempt: Attempt, remembers: bool, now: Time) -> Option<Appended> {
        let pledge = self.extras.as_ref()?.pledges.by_attempt.get(&attempt)?.clone();
        let Placement { first, repeats } = pledge.kept.clone().unwrap_or_else(|| self.keep(&pledge, remembers, now));
        Some(Appended { partition: self.id, first, repeats })
    }

    fn keep(&mut self, pledge: &Pledge, remembers: bool, now: Time) -> Placement {
        let batch = pledge.messages.as_ref().and_then(|messages| messages.moved_to(self.end, self.stamp(now)));
        let placement =
            Placement { first: self.end, repeats: batch.map(|batch| self.look_over(&batch, None)).unwrap_or_default() };
        let pinned = Vec::from_iter(pledge.acks.iter().filter_map(|it| Some((*it, self.pinned(it)?))));
        // One record, so that no crash can come between the messages and the acks.
        self.log(Record::KeepPledge { attempt: pledge.attempt, placement: placement.clone(), remembers }, now);
        for (Receipt { group, offset, token, .. }, tried) in pinned {
            let group = self.group_mut(group);
            if tried.is_contested {
                group.bury(offset, Some(token));
            }
            group.retire(offset, tried.seat, now);
        }
        placement
    }

    /// Lets go of a pledge, be it kept or not. Leases that it had pinned run on.
    pub fn drop_pledge(&mut self, attempt: Attempt, now: Time) {
        if self.extras.as_ref().is_some_and(|extras| extras.pledges.by_attempt.contains_key(&attempt)) {
            self.log(Record::DropPledge { attempt }, now);
        }
    }

    pub fn pledged(&self) -> Pledged {
        self.extras.as_ref().map(|extras| extras.pledges.total).unwrap_or_default()
    }

    pub fn pledged_attempts(&self) -> impl Iterator<Item = Attempt> {
        self.extras.iter().flat_map(|extras| extras.pledges.by_attempt.keys().copied())
    }

    /// A purge or a seek may have taken the message since it was pinned.
    fn pinned(&self, receipt: &Receipt) -> Option<Try> {
        let tried = self.groups[self.find_group(receipt.group)?].ledger.tried(receipt.offset)?;
        (tried.is_pinned && tried.token == receipt.token).then_some(*tried)
    }

    /// Also takes on one of a snapshot's `pledges`.
    pub fn apply_pledge(&mut self, pledge: &Rc<Pledge>) {
        pledge
            .acks
            .iter()
            .for_each(|it| self.in_ledger(it.group, |ledger| ledger.set_pinned(it.offset, it.token, true)));
        self.extras.get_or_insert_default().pledges.insert(pledge.clone());
    }

    pub(super) fn apply_drop_pledge(&mut self, attempt: Attempt) {
        let Some(pledge) = self.extras.as_mut().and_then(|extras| extras.pledges.remove(attempt)) else { return };
        pledge
            .acks
            .iter()
            .for_each(|it| self.in_ledger(it.group, |ledger| ledger.set_pinned(it.offset, it.token, false)));
    }

    pub(super) fn apply_keep_pledge(&mut self, attempt: Attempt, placement: &Placement, remembers: bool, at: Time) {
        let Some(pledge) = self.extras.as_mut().and_then(|extras| extras.pledges.remove(attempt)) else { return };
        // A repair may have found the messages in a segment already.
        let messages = pledge.messages.as_ref().filter(|_| placement.first >= self.end);
        if let Some(batch) = messages.and_then(|messages| messages.moved_to(placement.first, self.stamp(at))) {
            let mut next = placement.first;
            for run in batch.runs_between(&placement.repeats).flat_map(|run| batch.pieces(run, BLOCK_BYTES)) {
                let mut block = batch.excerpt(run);
                (block.first, next) = (next, next + block.len());
                self.apply_append(&Rc::new(block), None);
            }
        }
        for receipt in &pledge.acks {
            if let Some(tried) = self.pinned(receipt) {
                self.apply_settle(receipt.group, Outcome::Acked, &[(receipt.offset, tried.size)]);
            }
        }
        if remembers {
            self.apply_pledge(&Rc::new(Pledge {
                attempt,
                messages: None,
                acks: Vec::new(),
                kept: Some(placement.clone()),
            }));
        }
    }
}

codec_struct!(Attempt { epoch, serial });
codec_struct!(Placement { first, repeats });
codec_struct!(Pledge { attempt, messages, acks, kept });
