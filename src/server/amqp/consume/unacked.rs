//! Finds a channel's unacked deliveries by their delivery tags.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::broker::Broker;
use crate::broker::subscription::{Subscription, TableCharge};
use crate::model::receipt::Receipt;
use crate::model::time::Time;
use crate::server::amqp::fault::{Outcome, refused};
use crate::server::amqp::wire::method::Settle;

pub struct TaggedDelivery {
    pub tag: u64,
    pub subscription: Rc<Subscription>,
    /// `None` for a message of a stream, or of a group that delivers at most once.
    pub receipt: Option<Receipt>,
    /// When its channel is closed if it is still unacked.
    pub deadline: Time,
}

/// In order of tag. A delivery that is settled out of order leaves a gap, until gaps are half of
/// all slots.
pub struct Unacked {
    slots: VecDeque<Slot>,
    gaps: usize,
    charge: TableCharge,
}

enum Slot {
    Unacked(TaggedDelivery),
    Gap { tag: u64 },
}

impl Unacked {
    pub fn new(broker: &Broker) -> Self {
        Self {
            slots: VecDeque::new(),
            gaps: 0,
            charge: TableCharge::new(broker),
        }
    }

    #[inline]
    fn update_charge(&mut self) {
        self.charge.set(self.slots.capacity() * size_of::<Slot>());
    }

    #[inline]
    pub fn add(&mut self, delivery: TaggedDelivery) {
        self.slots.push_back(Slot::Unacked(delivery));
        self.update_charge();
    }

    /// Passes each delivery that `settle` covers to `taken`.
    #[inline]
    pub fn take(&mut self, settle: Settle, mut taken: impl FnMut(TaggedDelivery)) -> Outcome<()> {
        let tag = settle.tag;
        let last = match self.slots.front() {
            Some(Slot::Unacked(oldest)) if oldest.tag == tag => 0,
            _ if tag == 0 && settle.is_cumulative => {
                self.take_all().for_each(taken);
                return Ok(());
            }
            _ => match self.slots.binary_search_by_key(&tag, Slot::tag) {
                Ok(at) if !self.slots[at].is_gap() => at,
                _ => return refused(format!("unknown delivery tag {tag}")),
            },
        };
        let first = if settle.is_cumulative { 0 } else { last };
        for slot in self.slots.range_mut(first..=last) {
            let gap = Slot::Gap { tag: slot.tag() };
            if let Slot::Unacked(delivery) = std::mem::replace(slot, gap) {
                self.gaps += 1;
                taken(delivery);
            }
        }
        while self.slots.pop_front_if(|slot| slot.is_gap()).is_some() {
            self.gaps -= 1;
        }
        if self.gaps > self.slots.len() / 2 {
            self.slots.retain(|slot| !slot.is_gap());
            self.gaps = 0;
        }
        let smaller = TableCharge::smaller_capacity(self.slots.len(), self.slots.capacity());
        if let Some(capacity) = smaller {
            self.slots.shrink_to(capacity);
            self.update_charge();
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.gaps
    }

    pub fn first_deadline(&self) -> Time {
        let deadlines = self.slots.iter().filter_map(|slot| match slot {
            Slot::Unacked(delivery) => Some(delivery.deadline),
            Slot::Gap { .. } => None,
        });
        deadlines.min().unwrap_or(Time::NEVER)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = TaggedDelivery> + use<> {
        let slots = std::mem::take(&mut self.slots).into_iter();
        self.gaps = 0;
        self.update_charge();
        slots.filter_map(|slot| match slot {
            Slot::Unacked(delivery) => Some(delivery),
            Slot::Gap { .. } => None,
        })
    }

    /// Takes back those whose settlement has been rolled back.
    pub fn restore(&mut self, deliveries: impl Iterator<Item = TaggedDelivery>) {
        let mut all = Vec::from_iter(self.take_all().chain(deliveries));
        all.sort_unstable_by_key(|delivery| delivery.tag);
        self.slots = all.into_iter().map(Slot::Unacked).collect();
        self.update_charge();
    }
}

impl Slot {
    fn tag(&self) -> u64 {
        match self {
            Self::Unacked(delivery) => delivery.tag,
            Self::Gap { tag } => *tag,
        }
    }

    fn is_gap(&self) -> bool {
        matches!(self, Self::Gap { .. })
    }
}
