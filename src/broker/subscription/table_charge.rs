//! Charges a table of unsettled deliveries to the memory budget.
//!
//! It is never refused: the deliveries have been made, and settling them is what frees memory.
//! Publishers are held back instead, since less of the budget is left for them.

use crate::broker::Broker;
use crate::shard::current_shard;

/// What its consumer or channel is charged for being open covers a table of this size.
const COVERED_BYTES: usize = 1 << 10;
/// A table with no more room than this is not shrunk, so a steady consumer allocates nothing.
const KEPT_ENTRIES: usize = 2048;

/// It is made, changed and dropped on one shard.
pub struct TableCharge {
    broker: Broker,
    shard: usize,
    bytes: usize,
}

impl TableCharge {
    pub fn new(broker: &Broker) -> Self {
        Self {
            broker: broker.clone(),
            shard: current_shard().unwrap_or(0),
            bytes: 0,
        }
    }

    /// The capacity that a table should shrink to, if it is mostly empty.
    #[inline]
    pub fn smaller_capacity(entries: usize, capacity: usize) -> Option<usize> {
        let wanted = (2 * entries).max(KEPT_ENTRIES);
        (capacity > 4 * wanted).then_some(wanted)
    }

    /// Follows the size of the table's allocation.
    #[inline]
    pub fn set(&mut self, table_bytes: usize) {
        let bytes = table_bytes.saturating_sub(COVERED_BYTES);
        if bytes != self.bytes {
            let budget = &self.broker.shared().budget;
            match bytes > self.bytes {
                true => budget.charge(self.shard, bytes - self.bytes),
                false => budget.release(self.shard, self.bytes - bytes),
            }
            self.bytes = bytes;
        }
    }
}

impl Drop for TableCharge {
    fn drop(&mut self) {
        self.set(0);
    }
}
