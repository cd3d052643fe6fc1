//! The credit that a shard has borrowed from the home shards of topics with limits.
//!
//! This is the borrower's side of [`crate::shard::ingress::loan`]. What is left of a loan goes back
//! after a few milliseconds, so a lender never has to ask for it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use hashbrown::HashMap;

use super::Local;
use crate::model::ids::TopicId;
use crate::shard::ingress::capacity::Credit;
use crate::shard::ingress::loan::Loan;

/// Also the longest that a refusal is delayed while unused credit comes back.
const LOAN_TERM: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Allowances(RefCell<HashMap<TopicId, Credit, foldhash::fast::FixedState>>);

impl Local {
    /// Takes all of `need`, or nothing.
    #[inline]
    pub fn take_credit(&self, topic: TopicId, need: Credit) -> bool {
        let mut allowances = self.allowances.0.borrow_mut();
        allowances
            .get_mut(&topic)
            .and_then(|allowance| allowance.checked_sub(need).map(|left| *allowance = left))
            .is_some()
    }

    /// Takes back credit that was not used after all.
    pub fn return_credit(&self, topic: TopicId, credit: Credit) {
        match self.allowances.0.borrow_mut().get_mut(&topic) {
            Some(allowance) => *allowance += credit,
            None => Loan::exact(credit).repay(&self.shared, topic),
        }
    }

    pub fn accept_loan(self: &Rc<Self>, topic: TopicId, loan: Loan) {
        *self.allowances.0.borrow_mut().entry(topic).or_default() += loan.credit;
        let local = self.clone();
        self.spawn(Box::pin(async move {
            local.executor.sleep(LOAN_TERM).await;
            let left = local.allowances.0.borrow_mut().remove(&topic);
            let credit = left.unwrap_or_default();
            Loan { credit, ..loan }.repay(&local.shared, topic);
        }));
    }
}
