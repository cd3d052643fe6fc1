//! Reads the logs of a directory that leaves its cluster: a restored backup, or the last survivor.
//!
//! No other node can say what has committed, and any entry may have been confirmed. So all are
//! applied, up to one that needs a later catalog than the directory has.

use super::GroupLogs;
use crate::cluster::proposal::RaftGroupId;
use crate::model::codec::Decoded;
use crate::partition::Entry;
use crate::storage::{LogRecovery, MAX_STRIPES, read_batch};

pub struct DetachedLogs {
    logs: GroupLogs,
    catalog_index: u64,
}

impl DetachedLogs {
    pub fn new(catalog_index: u64) -> Self {
        let stripes = (0..MAX_STRIPES).map(RaftGroupId::Stripe);
        Self {
            logs: GroupLogs::new(stripes, 0),
            catalog_index,
        }
    }
}

impl LogRecovery for DetachedLogs {
    fn restore(&self, state: &[u8]) -> Decoded<()> {
        self.logs.restore(state)
    }

    fn replay(&self, batch: &[u8], apply: &mut dyn FnMut(Entry) -> Decoded<()>) -> Decoded<()> {
        self.logs.replay(batch, apply)
    }

    fn finish(&self, apply: &mut dyn FnMut(Entry) -> Decoded<()>) -> Decoded<()> {
        for group in self.logs.group_ids() {
            let mut saved = self.logs.log(group).save(group);
            let entries = saved.entries.iter();
            let proposals = entries.filter_map(|entry| saved.applied.advance(entry));
            for proposal in proposals.take_while(|it| it.catalog_index <= self.catalog_index) {
                read_batch(&proposal.records, &mut *apply)?;
            }
        }
        Ok(())
    }
}
