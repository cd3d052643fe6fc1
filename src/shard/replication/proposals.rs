//! The records that a primary's partitions have made, until they have committed.
//!
//! They gather in batches, as in the journal. A batch becomes one Raft entry for each stripe that
//! has a record in it, and has committed when all of those have. Only a few batches are under way at
//! once, so the slower commits are, the larger batches become.
//!
//! Invariant: `batches` has those after `committed`, in order, and the first `taken` of them have
//! been proposed.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::model::codec::Codec;
use crate::partition::Entry;
use crate::runtime::Signal;
use crate::shard::persistence::journal::{JournalBatchId, JournalRoom, MAX_PENDING_BATCHES};

const MAX_UNDER_WAY: usize = 4;

pub struct Proposals {
    stripes: u32,
    batches: RefCell<VecDeque<Batch>>,
    taken: Cell<usize>,
    newest: Cell<JournalBatchId>,
    committed: Cell<JournalBatchId>,
    is_paused: Cell<bool>,
    wake: Signal,
}

#[derive(Default)]
struct Batch {
    /// Each stripe's records. Once they are proposed, a stripe stays only until it has committed.
    parts: SmallVec<[(u32, Vec<u8>); 2]>,
    bytes: usize,
}

impl Proposals {
    pub fn new(stripes: u32) -> Self {
        Self {
            stripes,
            batches: RefCell::default(),
            taken: Cell::new(0),
            newest: Cell::default(),
            committed: Cell::default(),
            is_paused: Cell::new(false),
            wake: Signal::default(),
        }
    }

    pub fn newest(&self) -> JournalBatchId {
        self.newest.get()
    }

    /// Every batch up to this one has committed.
    #[inline]
    pub fn committed(&self) -> JournalBatchId {
        self.committed.get()
    }

    pub fn append(&self, entry: &Entry, batch_bytes: usize) -> JournalBatchId {
        let mut batches = self.batches.borrow_mut();
        let is_open = batches.len() > self.taken.get();
        if (batches.back()).is_none_or(|last| !is_open || last.bytes >= batch_bytes) {
            batches.push_back(Batch::default());
            self.newest.update(JournalBatchId::next);
            self.wake.raise();
        }
        let batch = batches.back_mut().expect("a batch is open");
        let stripe = entry.partition.stripe(self.stripes);
        let known = batch.parts.iter().position(|(it, _)| *it == stripe);
        let at = known.unwrap_or_else(|| {
            batch.parts.push((stripe, Vec::new()));
            batch.parts.len() - 1
        });
        let (_, records) = &mut batch.parts[at];
        let before = records.len();
        entry.put(records);
        batch.bytes += records.len() - before;
        self.newest.get()
    }

    pub fn room(&self) -> JournalRoom {
        match (self.batches.borrow().len() - self.taken.get()) / MAX_PENDING_BATCHES {
            0 => JournalRoom::All,
            1 => JournalRoom::Quiet,
            _ => JournalRoom::None,
        }
    }

    /// While it is paused, batches gather and none is proposed.
    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.set(is_paused);
        self.wake.raise();
    }

    pub fn has_any_under_way(&self) -> bool {
        self.taken.get() > 0
    }

    /// Waits for the next batch to propose, and returns each stripe's records. One task calls it.
    pub async fn take(&self) -> Vec<(u32, Bytes)> {
        loop {
            let taken = self.taken.get();
            if let Some(batch) = self.batches.borrow_mut().get_mut(taken)
                && taken < MAX_UNDER_WAY
                && !self.is_paused.get()
            {
                self.taken.set(taken + 1);
                let parts = batch.parts.iter_mut();
                let take = |(stripe, records): &mut (u32, _)| (*stripe, std::mem::take(records));
                let parts = parts.map(take);
                return Vec::from_iter(parts.map(|(it, records)| (it, Vec::into(records))));
            }
            self.wake.raised().await;
        }
    }

    /// Notes that a stripe's oldest proposal has committed. Returns whether a batch has with it.
    pub(super) fn commit(&self, stripe: u32) -> bool {
        let mut batches = self.batches.borrow_mut();
        let mut under_way = batches.iter_mut().take(self.taken.get());
        let batch = under_way.find(|batch| batch.parts.iter().any(|(it, _)| *it == stripe));
        let batch = batch.expect("only what was proposed commits");
        batch.parts.retain(|(it, _)| *it != stripe);
        let before = self.committed.get();
        while batches.pop_front_if(|it| it.parts.is_empty()).is_some() {
            self.taken.update(|taken| taken - 1);
            self.committed.update(JournalBatchId::next);
            self.wake.raise();
        }
        self.committed.get() > before
    }
}
