//! Lists and counts the prepared transactions, which wait for their callers' decisions.

use std::sync::Arc;

use super::status::status_of;
use super::{coordinator, ownership};
use crate::broker::Broker;
use crate::model::error::Result;
use crate::model::transaction::TransactionStatus;
use crate::partition::{TransactionKey, TransactionKeyRef, TransactionRecord};
use crate::shard::{PartitionHandle, operation};

/// How many records a listing takes from a partition at a time.
const PAGE_RECORDS: usize = 256;

#[cfg(feature = "server")]
#[derive(Default)]
pub struct PreparedCount {
    pub count: u64,
    pub oldest_age: std::time::Duration,
}

/// Counts those of every namespace.
#[cfg(feature = "server")]
pub async fn count_prepared(broker: &Broker) -> Result<PreparedCount> {
    let mut sum = PreparedCount::default();
    for handle in coordinator::partitions(broker) {
        let (count, since) = handle.call(operation::CountPreparedTransactions {}).await?;
        sum.count += count;
        sum.oldest_age = sum.oldest_age.max(broker.shared().now() - since);
    }
    Ok(sum)
}

/// Those that the caller may see, with the next `limit` ids after `after`.
pub async fn list_prepared(
    broker: &Broker,
    after: &str,
    limit: usize,
) -> Result<Vec<TransactionStatus>> {
    let after = Arc::new(TransactionKey {
        namespace: broker.access().namespace().to_string(),
        id: after.to_owned(),
        owner: None,
    });
    let mut records = Vec::new();
    for handle in coordinator::partitions(broker) {
        records.extend(list_partition(broker, &handle, &after, limit).await?);
    }
    records.sort_unstable_by(|one, other| one.key.cmp(&other.key));
    let listed = by_id(&records).take(limit).flatten();
    Ok(listed.map(|record| status_of(record)).collect())
}

/// One partition's part of a listing. It has all the records of at least the first `limit` ids.
async fn list_partition(
    broker: &Broker,
    handle: &PartitionHandle,
    after: &TransactionKeyRef,
    limit: usize,
) -> Result<Vec<Arc<TransactionRecord>>> {
    let is_listed = |record: &Arc<TransactionRecord>| {
        record.key.id != after.id
            && ownership::is_prepared(record)
            && ownership::may_see(broker, record)
    };
    let mut listed = Vec::new();
    let mut next = Some(after.clone());
    while let Some(first) = next.filter(|_| by_id(&listed).count() <= limit) {
        // The extra record is where the next page starts.
        let limit = PAGE_RECORDS + 1;
        let listing = handle.call(operation::ListOpenTransactions { first, limit });
        let mut page = listing.await?;
        page.retain(|record| record.key.namespace == after.namespace);
        next = page.get(PAGE_RECORDS).map(|record| record.key.clone());
        listed.extend(page.into_iter().take(PAGE_RECORDS).filter(is_listed));
    }
    Ok(listed)
}

/// Groups sorted records. Several users may have one id.
fn by_id(records: &[Arc<TransactionRecord>]) -> impl Iterator<Item = &[Arc<TransactionRecord>]> {
    records.chunk_by(|one, next| one.key.id == next.key.id)
}
