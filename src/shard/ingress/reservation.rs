//! Room in a topic for messages that reach a partition inside an operation, as those of a
//! transaction and dead letters do.

use std::sync::Arc;

use super::admission::{Refusal, TopicAdmission};
use super::capacity::{Credit, Load};
use crate::model::config::TopicConfig;
use crate::shard::local::{self, ShardRef};

/// It is dropped once the partition counts the messages itself, or has refused them.
pub struct Reservation {
    admission: ShardRef<TopicAdmission>,
    /// The shard whose account of the budget it uses.
    shard: usize,
    load: Load,
    memory_bytes: usize,
}

impl Reservation {
    pub fn new(admission: &Arc<TopicAdmission>) -> Self {
        Self {
            admission: ShardRef::new(admission),
            shard: local::current_index().unwrap_or(0),
            load: Load::default(),
            memory_bytes: 0,
        }
    }

    /// Takes `need` and `bytes` of memory, or neither.
    pub fn add(&mut self, config: &TopicConfig, need: Credit, bytes: usize) -> Result<(), Refusal> {
        let admission = &*self.admission;
        let reserved = admission.reserve(config, need)?;
        let held = || admission.memory_bytes() + self.memory_bytes;
        if !admission.shared.budget.try_charge(self.shard, held, bytes) {
            admission.unreserve(reserved);
            return Err(Refusal::Memory { bytes });
        }
        self.load += reserved.load();
        self.memory_bytes += bytes;
        Ok(())
    }

    /// Takes `bytes` of memory, even beyond the budget.
    pub fn overdraw(&mut self, bytes: usize) {
        self.admission.shared.budget.charge(self.shard, bytes);
        self.memory_bytes += bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.admission.replace_load(self.load, Load::default());
        let budget = &self.admission.shared.budget;
        budget.release(self.shard, self.memory_bytes);
    }
}
