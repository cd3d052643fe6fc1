//! Lends a topic's capacity and publish rate to producers on other shards.
//!
//! A shard that has no credit asks the topic's home shard for what one publish needs. While the
//! topic is far from its limit, the loan has a surplus, and later publishes need no round trip.
//! Near the limit there is none, so each publish is admitted by the home shard itself.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_channel::oneshot;
use futures_util::future::{Either, select};

use super::admission::{Refusal, TopicAdmission};
use super::capacity::Credit;
use super::handle::PartitionHandle;
use super::waiter::{RoomWaiter, Wait};
use crate::model::error::Error;
use crate::model::ids::{PartitionId, TopicId};
use crate::shard::command::PartitionCommand;
use crate::shard::promise::{CancelSafe, unanswered};
use crate::shard::{Shard, ShardRef, Shared, local};

#[derive(Clone, Copy)]
pub struct Loan {
    pub credit: Credit,
    /// Whether it was made with more than was asked for. The lender counts such loans until they
    /// are repaid, even if nothing is left of them.
    pub has_surplus: bool,
}

pub struct LoanRequest {
    need: Credit,
    wait: Wait,
    reply: oneshot::Sender<Result<Loan, Refusal>>,
}

impl Loan {
    pub fn exact(credit: Credit) -> Self {
        Self {
            credit,
            has_surplus: false,
        }
    }

    pub fn repay(self, shared: &Shared, topic: TopicId) {
        if self.has_surplus || !self.credit.is_zero() {
            shared.send_to(PartitionId::first_of(topic), PartitionCommand::Repay(self));
        }
    }
}

/// Adds at least `need` to the calling shard's allowance.
pub async fn borrow(admission: &TopicAdmission, need: Credit, wait: Wait) -> Result<(), Refusal> {
    let topic = admission.topic();
    let (reply, answer) = oneshot::channel();
    let request = PartitionCommand::Borrow(LoanRequest { need, wait, reply });
    admission
        .shared
        .send_to(PartitionId::first_of(topic), request);
    let answer = CancelSafe {
        reply: answer,
        give_back: |answer: Result<Loan, Refusal>| {
            if let Ok(loan) = answer {
                loan.repay(&admission.shared, topic);
            }
        },
    };
    let stopped = || Refusal::Final(admission.check_open().err().unwrap_or_else(unanswered));
    let loan = answer.await.ok_or_else(stopped)??;
    local::current()
        .expect("only a shard runs out of credit")
        .accept_loan(topic, loan);
    Ok(())
}

impl LoanRequest {
    pub fn refuse(self, reason: Error) {
        self.reply.send(Err(Refusal::Final(reason))).ok();
    }

    /// Runs on the home shard, where it waits for room as a producer there would.
    pub async fn answer(mut self, shard: Rc<Shard>, home: Arc<PartitionHandle>) {
        let admission = home.admission();
        let lending = pin!(lend(&shard, admission, self.need, self.wait));
        if let Either::Left((answer, _)) = select(lending, self.reply.cancellation()).await
            && let Err(Ok(unwanted)) = self.reply.send(answer)
        {
            admission.accept_repayment(unwanted);
        }
    }
}

async fn lend(
    shard: &Shard,
    admission: &Arc<TopicAdmission>,
    need: Credit,
    wait: Wait,
) -> Result<Loan, Refusal> {
    let home = PartitionId::first_of(admission.topic());
    let mut waiter = RoomWaiter::new(admission, wait);
    loop {
        let config = shard
            .look_at(home, |partition, _| ShardRef::new(partition.config()))
            .ok_or_else(|| Refusal::Final(admission.end_reason()))?;
        // The limit has been lowered. With nothing lent, the borrower tries again and finds that.
        if config.max_bytes.is_some_and(|most| need.bytes > most) {
            return Ok(Loan::exact(Credit::default()));
        }
        match admission.lend(&config, need) {
            Ok(loan) => return Ok(loan),
            Err(refusal) => waiter.before_retry(refusal, &config).await?,
        }
    }
}
