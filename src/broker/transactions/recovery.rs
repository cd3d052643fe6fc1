//! Finishes, at a start, the transactions that a crash interrupted.

use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, join, join_all, select};

use super::coordinator::{self, Coordinator};
use super::{check_back, prepare, producers};
use crate::broker::Broker;
use crate::model::error::Result;
use crate::partition::{Stage, TransactionKeyRef};
use crate::runtime::Host;
use crate::shard::operation;

/// How long a start waits for decided transactions to take effect. Only a full disk makes them take
/// longer.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

/// Applies the decisions that were stored, drops the prepared writes that have no open record, and
/// starts the check-backs. It must run before any caller has the broker.
pub async fn recover(broker: &Broker, host: &Rc<dyn Host>) -> Result<()> {
    let mut open_attempts = BTreeSet::new();
    let mut finishing = Vec::new();
    for handle in coordinator::partitions(broker) {
        let list_all = operation::ListOpenTransactions {
            first: TransactionKeyRef::default(),
            limit: usize::MAX,
        };
        for record in handle.call(list_all).await? {
            open_attempts.insert(record.attempt);
            if matches!(record.stage, Stage::Decided { .. }) {
                let coordinator = Coordinator::for_key(broker, handle.clone(), record.key.clone());
                finishing
                    .push(coordinator.with_lock(async |it, _| it.apply_decision(record).await));
            }
        }
    }
    let shared = broker.shared();
    for index in 0..shared.shard_count() {
        let listing = shared.run(index, async |shard| Ok(shard.prepared_writes()));
        let mut writes = listing.await?;
        writes.retain(|(_, attempt)| !open_attempts.contains(attempt));
        let dropping = writes.iter();
        join_all(dropping.map(|(handle, attempt)| prepare::drop_write(handle, *attempt))).await;
    }
    let resuming = producers::recover(broker).await?;
    let all = join(join_all(finishing), join_all(resuming));
    match select(pin!(all), host.sleep(FINISH_TIMEOUT)).await {
        Either::Left(((finished, resumed), _)) => {
            let outcomes = finished.into_iter().map(|it| it.map(drop)).chain(resumed);
            for error in outcomes.filter_map(Result::err) {
                tracing::warn!(
                    %error,
                    "cannot apply the outcome of a transaction; it will be retried when the broker \
                     next starts"
                );
            }
        }
        Either::Right(_) => {
            tracing::warn!(
                "the outcomes of some transactions are still being applied; check whether the disk \
                 is full"
            );
        }
    }
    host.spawn(Box::pin(check_back::run(broker.clone(), host.clone())));
    Ok(())
}
