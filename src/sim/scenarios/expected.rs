//! Which numbered messages a group must have, and which it must not.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::numbered::number_of;
use crate::sim::workloads::reading::peek_all;
use crate::{Delivery, Group, LeaseOptions, Result};

/// It is kept across crashes, so only what the broker has confirmed goes in. A message that is not
/// listed may be there or not.
#[derive(Default)]
pub struct Expected {
    is_present: RefCell<BTreeMap<u64, bool>>,
}

impl Expected {
    pub fn set(&self, numbers: impl IntoIterator<Item = u64>, is_present: bool) {
        let entries = numbers.into_iter().map(|number| (number, is_present));
        self.is_present.borrow_mut().extend(entries);
    }

    pub fn forget(&self, number: u64) {
        self.is_present.borrow_mut().remove(&number);
    }

    pub fn forget_all(&self) {
        self.is_present.take();
    }

    /// Checks the messages that the group has not settled, and returns their numbers.
    pub async fn check(&self, group: &Group) -> Result<BTreeSet<u64>> {
        let messages = peek_all(group).await?;
        let numbers = BTreeSet::from_iter(messages.iter().map(number_of));
        assert_eq!(
            numbers.len(),
            messages.len(),
            "{group:?} has a message twice"
        );
        for (number, is_present) in self.is_present.borrow().iter() {
            match (is_present, numbers.contains(number)) {
                (true, false) => panic!("{group:?} lacks message {number}"),
                (false, true) => panic!("{group:?} must not have message {number}"),
                _ => {}
            }
        }
        Ok(numbers)
    }

    /// Leases what is ready, and checks that the group may have it.
    pub async fn lease(&self, group: &Group, max_messages: usize) -> Result<Vec<Delivery>> {
        let options = LeaseOptions::new(max_messages);
        let deliveries = group.consumer()?.try_lease_async(options).await?;
        for number in deliveries.iter().map(|delivery| number_of(delivery)) {
            assert!(
                self.is_present.borrow().get(&number) != Some(&false),
                "{group:?} must not deliver message {number}"
            );
        }
        Ok(deliveries)
    }

    pub async fn ack(&self, deliveries: Vec<Delivery>) -> Result<()> {
        let mut confirms = Vec::new();
        for delivery in deliveries {
            let number = number_of(&delivery);
            self.forget(number);
            confirms.push((number, delivery.ack()));
        }
        let mut first_error = Ok(());
        for (number, confirm) in confirms {
            let outcome = async { confirm?.await }.await;
            first_error = first_error.and(outcome.map(|()| self.set([number], false)));
        }
        first_error
    }

    pub async fn lease_and_ack(&self, group: &Group, max_messages: usize) -> Result<()> {
        self.ack(self.lease(group, max_messages).await?).await
    }
}
