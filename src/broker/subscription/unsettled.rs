//! The leases that a subscription's client holds.

use hashbrown::HashMap;
use hashbrown::hash_map::{Entry, OccupiedEntry};

use crate::model::ids::{GroupId, Offset};
use crate::model::receipt::{Receipt, Token};
use crate::model::time::Time;

type Hasher = foldhash::fast::FixedState;

#[derive(Default)]
pub struct UnsettledLeases {
    leases: HashMap<MessageKey, HeldLease, Hasher>,
    /// Numbers the deliveries.
    delivered: u64,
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
    }

    /// Takes out all. Returns those that have not run out, oldest first.
    pub fn take_live(&mut self, group: GroupId, now: Time) -> Vec<Receipt> {
        self.remove_expired(now);
        let mut leases = Vec::from_iter(std::mem::take(&mut self.leases));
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
