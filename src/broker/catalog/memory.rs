//! Charges the catalog to the memory budget, and refuses to let it grow past its share.
//!
//! The sizes are estimates, a little above what the `catalog` scenario measures. A topic's first
//! partition and first group are not charged: the manual has operators allow for those beside the
//! budget.
//!
//! Invariant: no more than the share is ever charged, so a stored catalog that is too large still
//! leaves room for messages.

use std::sync::Arc;

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits::labels_bytes;
use crate::shard::Shared;
use crate::storage::{GroupRecord, TopicRecord};

/// This much is part of what the process takes beside its budget, so that a small catalog can
/// change however full the budget is.
const UNCHARGED_BYTES: usize = 4 << 20;
const PARTITION_BYTES: usize = 1024;
const GROUP_BYTES: usize = 1024;
const GROUP_IN_PARTITION_BYTES: usize = 1280;
/// The labels of an ordinary AMQP or SQS queue fit in this.
const UNCHARGED_LABELS_BYTES: usize = 512;
/// The catalog's writer runs on this shard.
const SHARD: usize = 0;

pub struct CatalogMemory {
    shared: Arc<Shared>,
    charged: usize,
}

/// What a topic takes beyond the allowance for a queue.
pub fn topic_bytes<'a>(
    topic: &TopicRecord,
    groups: impl IntoIterator<Item = &'a GroupRecord>,
) -> usize {
    let partitions = topic.config.partitions as usize;
    let group_bytes = |group: &GroupRecord| match group.is_position() {
        true => GROUP_BYTES,
        false => GROUP_BYTES + partitions * GROUP_IN_PARTITION_BYTES,
    };
    let groups: usize = groups.into_iter().map(group_bytes).sum();
    (partitions - 1) * PARTITION_BYTES
        + groups.saturating_sub(GROUP_BYTES + GROUP_IN_PARTITION_BYTES)
        + labels_bytes(&topic.config.labels).saturating_sub(UNCHARGED_LABELS_BYTES)
        + topic.schemas.memory_bytes()
}

impl CatalogMemory {
    /// Charges a catalog of `bytes` that a start has read.
    pub fn new(shared: &Arc<Shared>, bytes: usize) -> Self {
        let mut memory = Self {
            shared: shared.clone(),
            charged: 0,
        };
        memory.update(bytes);
        if bytes > UNCHARGED_BYTES + memory.charged {
            tracing::warn!(
                catalog_mib = bytes >> 20,
                "the catalog is too large for the memory budget, so it cannot grow; raise the \
                 budget by twice the size of the catalog"
            );
        }
        memory
    }

    /// Whether a catalog of `bytes` may grow by `growth`.
    pub fn check(&self, bytes: usize, growth: usize) -> Result<()> {
        check_growth(&self.shared, self.charged, bytes, growth)
    }

    /// Called when the catalog has become `bytes` large.
    pub fn update(&mut self, bytes: usize) {
        let budget = &self.shared.budget;
        let wanted = (bytes.saturating_sub(UNCHARGED_BYTES)).min(budget.catalog_share());
        let charged = std::mem::replace(&mut self.charged, wanted);
        if wanted > charged {
            budget.charge(SHARD, wanted - charged);
        } else if wanted < charged {
            budget.release(SHARD, charged - wanted);
        }
    }
}

/// Like [`CatalogMemory::check`], for whoever is not the catalog's writer.
#[cfg(feature = "server")]
pub fn check_memory(shared: &Shared, bytes: usize, growth: usize) -> Result<()> {
    check_growth(shared, bytes.saturating_sub(UNCHARGED_BYTES), bytes, growth)
}

fn check_growth(shared: &Shared, charged: usize, bytes: usize, growth: usize) -> Result<()> {
    let wanted = (bytes + growth).saturating_sub(UNCHARGED_BYTES);
    let budget = &shared.budget;
    let cause = if growth == 0 || wanted == 0 {
        return Ok(());
    } else if wanted > budget.catalog_share() {
        "partitions, groups, bindings and schemas already use their limit of half of the memory \
         budget"
    } else if !budget.has_room_for_catalog(wanted.saturating_sub(charged)) {
        "the memory budget is used up"
    } else {
        return Ok(());
    };
    let message = format!(
        "this change needs {} KiB, but {cause}; delete unused resources, or raise the budget",
        growth.div_ceil(1 << 10)
    );
    Err(Error::new(ErrorKind::Full, message))
}
