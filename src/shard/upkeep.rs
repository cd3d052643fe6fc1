//! Keeping a slot in step with the catalog, the journal and the budget, within a visit or outside one.

use super::Shard;
use super::feed::Feed;
use super::gate::Usage;
use super::slot::{Awaiting, Resident, Slot, SlotSpec};
use crate::model::clock::Aging;
use crate::model::config::Overflow;
use crate::model::ids::{GroupId, Offset};

impl Shard {
    /// A partition remembers the last dead letter that it has had from each group, for as long as that group exists.
    pub fn forget_sources(&self, group_exists: impl Fn(GroupId) -> bool) {
        self.slots.borrow_mut().values_mut().for_each(|slot| slot.partition.forget_sources(&group_exists));
    }

    /// Changes how every partition measures ages.
    pub fn set_aging(&self, aging: Aging) {
        let is_serving = self.agenda.borrow().is_serving;
        for slot in self.slots.borrow_mut().values_mut() {
            if is_serving {
                let now = self.shared.now();
                slot.recall_offers(now);
                slot.partition.change_aging(&aging, now);
                self.journal_records(slot);
            } else {
                slot.partition.set_aging(&aging);
            }
            self.schedule(slot);
        }
        self.aging.replace(aging);
        self.wake.raise();
    }

    /// Gives a slot the catalog's settings and groups.
    pub(super) fn configure(&self, slot: &mut Slot, spec: SlotSpec) {
        let now = self.shared.now().max(slot.partition.logged_at());
        slot.recall_offers(now);
        let source = slot.partition.id().index;
        let (groups, mut queues): (Vec<_>, Vec<_>) = spec.groups.into_iter().unzip();
        let mut is_position = groups.iter().map(|group| group.is_position);
        queues.retain(|_| is_position.next() == Some(false));
        for gone in slot.feeds.extract_if(.., |feed| queues.iter().all(|queue| queue.group != feed.group())) {
            gone.queue.close();
            gone.queue.abandon(source);
        }
        slot.feeds.reserve_exact(queues.len() - slot.feeds.len());
        for queue in queues {
            if slot.feeds.iter().all(|feed| feed.group() != queue.group) {
                slot.feeds.push(Feed::new(queue));
            }
        }
        slot.siblings = spec.siblings;
        slot.tier = self.shared.tiers.find_or_add(&spec.config.tier);
        let had_messages = slot.partition.retained().len();
        if slot.partition.end() == Offset::ZERO {
            slot.partition.start_at(spec.first_offset, now);
        }
        slot.partition.set_aging(&self.aging.borrow());
        slot.partition.configure(spec.config, &groups, now);
        self.note_garbage(slot, had_messages);
        self.journal_records(slot);
        account(self, slot);
        if self.agenda.borrow().is_closing {
            slot.close_edges();
        }
        self.schedule(slot);
        self.wake.raise();
    }

    /// A change of groups or retention lets messages go outside any visit, so no visit would notice.
    fn note_garbage(&self, slot: &Slot, had_messages: u64) {
        if let Some(store) = self.store().filter(|_| slot.partition.retained().len() < had_messages) {
            store.untidy.borrow_mut().insert(slot.partition.id());
            store.chores.raise();
        }
    }

    pub(super) fn journal_records(&self, slot: &mut Slot) {
        for entry in slot.partition.drain_records() {
            if let Some(store) = self.store() {
                slot.ticket = store.journal.append(&entry);
            }
        }
    }

    /// Has a slot visited when the journal next gets on.
    pub(super) fn await_journal(&self, slot: &mut Slot) {
        if !std::mem::replace(&mut slot.is_on_journal, true) {
            self.agenda.borrow_mut().on_journal.push(slot.partition.id());
        }
    }

    pub(super) fn has_matured(&self, awaiting: &Awaiting) -> bool {
        self.store().is_none_or(|store| store.journal.has_reached(awaiting.ticket, awaiting.needs_sync))
    }

    /// Schedules the slots that the journal's progress lets go on.
    pub(super) fn journal_progressed(&self) {
        let waiting = std::mem::take(&mut self.agenda.borrow_mut().on_journal);
        let mut slots = self.slots.borrow_mut();
        for id in waiting {
            let Some(slot) = slots.get_mut(&id) else { continue };
            slot.is_on_journal = false;
            if slot.awaiting.front().is_none_or(|first| self.has_matured(first)) {
                self.schedule(slot);
            } else {
                self.await_journal(slot);
            }
        }
        self.wake.raise();
    }
}

/// Brings the gate's and the store's counts up to date.
pub fn account(shard: &Shard, slot: &mut Slot) {
    let partition = &slot.partition;
    // Pledged messages keep their room, but none is dropped for them until they are stored.
    let pledged =
        Some(partition.pledged()).filter(|_| partition.config().overflow != Overflow::DropOldest).unwrap_or_default();
    let (messages, bytes) = partition.load_on_capacity();
    let usage = Usage {
        messages: messages + pledged.messages,
        bytes: bytes + pledged.bytes,
        memory: partition.memory_bytes(),
        passed_over: partition.passed_over_bytes(),
    };
    shard.memory_bytes.update(|bytes| bytes + usage.memory - slot.usage.memory);
    slot.port.gate.replace(std::mem::replace(&mut slot.usage, usage), usage);
    if let Some(store) = shard.store().filter(|_| partition.config().is_durable()) {
        let resident =
            Resident { tail_bytes: partition.ring().tail_bytes(), cached_bytes: partition.ring().cached_bytes() };
        store.account(std::mem::replace(&mut slot.resident, resident), resident);
    }
}
