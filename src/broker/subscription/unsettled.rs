//! The leases that a subscription's client holds.

use hashbrown::HashMap;
use hashbrown::hash_map::{Entry, OccupiedEntry};

use super::table_charge::TableCharge;
use crate::broker::Broker;
use crate::model::ids::{GroupId, Offset};
use crate::model::receipt::{Receipt, Token};
use crate::model::time::Time;

type Hasher = foldhash::fast::FixedState;

pub struct UnsettledLeases {
    leases: HashMap<MessageKey, HeldLease, Hasher>,
    /// Numbers the deliveries.
    delivered: u64,
    charge: TableCharge,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct MessageKey {
    partition: u32,
    offset: Offset,
}

struct HeldLease {
    token: Token,
    until: Time,
    number: u64,
}

impl UnsettledLeases {
    pub fn new(broker: &Broker) -> Self {
        Self {
            leases: HashMap::default(),
            delivered: 0,
            charge: TableCharge::new(broker),
        }
    }

    /// To be called after a batch of inserts or removals.
    #[inline]
    pub fn update_charge(&mut self) {
        // Its `capacity` leaves out the slots that removals have marked.
        let slots = self.leases.allocation_size() / size_of::<(MessageKey, HeldLease)>();
        if let Some(capacity) = TableCharge::smaller_capacity(self.leases.len(), slots) {
            self.leases.shrink_to(capacity);
        }
        self.charge.set(self.leases.allocation_size());
    }

    pub fn len(&self) -> usize {
        self.leases.len()
    }

    /// It replaces any earlier lease of the same message, which must have ended.
    #[inline]
    pub fn insert(&mut self, receipt: Receipt, until: Time) {
        self.delivered += 1;
        let lease = HeldLease {
            token: receipt.token,
            until,
            number: self.delivered,
        };
        self.leases.insert(MessageKey::of(receipt), lease);
    }

    #[inline]
    pub fn remove(&mut self, receipt: Receipt) {
        self.find(receipt).map(OccupiedEntry::remove);
    }

    pub fn extend(&mut self, receipt: Receipt, until: Time) {
        if let Some(mut held) = self.find(receipt) {
            held.get_mut().until = until;
        }
    }

    pub fn remove_expired(&mut self, now: Time) {
        self.leases.retain(|_, lease| now < lease.until);
        self.update_charge();
    }

    /// Takes out all. Returns those that have not run out, oldest first.
    pub fn take_live(&mut self, group: GroupId, now: Time) -> Vec<Receipt> {
        self.remove_expired(now);
        let mut leases = Vec::from_iter(std::mem::take(&mut self.leases));
        self.update_charge();
        leases.sort_unstable_by_key(|(_, lease)| lease.number);
        let receipts = leases.into_iter().map(|(key, lease)| Receipt {
            group,
            partition: key.partition,
            offset: key.offset,
            token: lease.token,
        });
        receipts.collect()
    }

    #[inline]
    fn find(
        &mut self,
        receipt: Receipt,
    ) -> Option<OccupiedEntry<'_, MessageKey, HeldLease, Hasher>> {
        match self.leases.entry(MessageKey::of(receipt)) {
            Entry::Occupied(held) if held.get().token == receipt.token => Some(held),
            _ => None,
        }
    }
}

impl MessageKey {
    #[inline]
    fn of(receipt: Receipt) -> Self {
        Self {
            partition: receipt.partition,
            offset: receipt.offset,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_is_charged_as_it_grows_and_shrinks() {
        const LEASES: u64 = 200_000;
        let broker = Broker::builder().open().unwrap();
        let used_mib = || broker.shared().budget.used() >> 20;
        let receipts = (0..LEASES).map(|offset| Receipt {
            group: GroupId(1),
            partition: 0,
            offset: Offset(offset),
            token: Token::default(),
        });
        let before = used_mib();
        let mut table = UnsettledLeases::new(&broker);
        receipts
            .clone()
            .for_each(|it| table.insert(it, Time::NEVER));
        table.update_charge();
        assert!(used_mib() >= before + 7);
        receipts.for_each(|it| table.remove(it));
        table.update_charge();
        assert!(used_mib() <= before + 2);
    }
}
