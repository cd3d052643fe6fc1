//! Credit-based flow control: how many more messages a subscription may push to its client.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use crate::model::limits::MAX_BATCH_MESSAGES;
use crate::runtime::Signal;

#[derive(Clone, Copy)]
pub enum CreditLimit {
    None,
    /// This many in all, since the subscription began. The client raises it as it goes.
    Total(u64),
    /// This many unsettled at once.
    Unsettled(usize),
}

/// A limit on the unsettled deliveries of several subscriptions together.
#[derive(Default)]
pub struct SharedLimit {
    most: Cell<Option<usize>>,
    unsettled: Cell<usize>,
    pushed: Cell<usize>,
    members: RefCell<Vec<Weak<Signal>>>,
}

pub struct PushCredit {
    limit: Cell<CreditLimit>,
    shared: Option<Rc<SharedLimit>>,
    pushed: Cell<u64>,
    /// It is counted only under [`Limit::Unsettled`].
    unsettled: Cell<usize>,
    raised: Rc<Signal>,
}

impl PushCredit {
    pub fn new(limit: CreditLimit, shared: Option<Rc<SharedLimit>>) -> Self {
        let raised = Rc::default();
        if let Some(shared) = &shared {
            shared.add_member(&raised);
        }
        Self {
            limit: Cell::new(limit),
            shared,
            pushed: Cell::new(0),
            unsettled: Cell::new(0),
            raised,
        }
    }

    /// The new limit must be of the same kind as the old one.
    pub fn set_limit(&self, limit: CreditLimit) {
        let old = self.limit.replace(limit);
        debug_assert!(std::mem::discriminant(&old) == std::mem::discriminant(&limit));
        self.raised.raise();
    }

    /// At most one batch. A limit may have been lowered below what is out already.
    pub fn available(&self) -> usize {
        let own = match self.limit.get() {
            CreditLimit::None => u64::MAX,
            CreditLimit::Total(total) => total.saturating_sub(self.pushed.get()),
            CreditLimit::Unsettled(most) => most.saturating_sub(self.unsettled.get()) as u64,
        };
        let shared = self.shared.as_ref().and_then(|shared| shared.available());
        (own.min(MAX_BATCH_MESSAGES as u64) as usize).min(shared.unwrap_or(usize::MAX))
    }

    /// Waits until there may be more.
    pub async fn raised(&self) {
        self.raised.raised().await;
    }

    pub fn spend(&self, messages: usize) {
        self.pushed.update(|pushed| pushed + messages as u64);
        if let CreditLimit::Unsettled(_) = self.limit.get() {
            self.unsettled.update(|unsettled| unsettled + messages);
            if let Some(shared) = &self.shared {
                shared.unsettled.update(|unsettled| unsettled + messages);
                shared.pushed.update(|pushed| pushed.wrapping_add(messages));
            }
        }
    }

    /// Notes that this many have been settled.
    pub fn restore(&self, messages: usize) {
        if let CreditLimit::Unsettled(_) = self.limit.get() {
            self.unsettled.update(|unsettled| unsettled - messages);
            if let Some(shared) = &self.shared {
                shared.unsettled.update(|unsettled| unsettled - messages);
                if shared.most.get().is_some() {
                    return shared.wake_members();
                }
            }
            self.raised.raise();
        }
    }
}

impl Drop for PushCredit {
    fn drop(&mut self) {
        if self.unsettled.get() > 0 {
            self.restore(self.unsettled.get());
        }
    }
}

impl SharedLimit {
    /// `None` is no limit.
    pub fn set(&self, most: Option<usize>) {
        self.most.set(most);
        self.wake_members();
    }

    fn available(&self) -> Option<usize> {
        Some(self.most.get()?.saturating_sub(self.unsettled.get()))
    }

    fn add_member(&self, raised: &Rc<Signal>) {
        let mut members = self.members.borrow_mut();
        if members.len() == members.capacity() {
            members.retain(|member| member.strong_count() > 0);
        }
        members.push(Rc::downgrade(raised));
    }

    /// The first to be woken is likely to get the credit, so they take turns at being first.
    fn wake_members(&self) {
        let mut members = self.members.borrow_mut();
        members.retain(|member| member.strong_count() > 0);
        let (last, first) = members.split_at(self.pushed.get() % members.len().max(1));
        for member in first.iter().chain(last).filter_map(Weak::upgrade) {
            member.raise();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_limit_is_not_restored_by_settling() {
        let credit = PushCredit::new(CreditLimit::Total(5), None);
        credit.spend(3);
        credit.restore(3);
        assert_eq!(credit.available(), 2);
        credit.set_limit(CreditLimit::Total(1));
        assert_eq!(credit.available(), 0);
    }

    #[test]
    fn the_tighter_of_the_own_and_the_shared_limit_holds() {
        let shared = Rc::new(SharedLimit::default());
        let [one, other] =
            [(); 2].map(|()| PushCredit::new(CreditLimit::Unsettled(4), Some(shared.clone())));
        one.spend(4);
        assert_eq!([one.available(), other.available()], [0, 4]);
        shared.set(Some(5));
        assert_eq!(other.available(), 1);
        one.restore(2);
        assert_eq!([one.available(), other.available()], [2, 3]);
        drop(one);
        assert_eq!(other.available(), 4);
    }
}
