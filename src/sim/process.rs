//! A broker's shards, running on the simulator's executor.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::disk::SimDisk;
use super::executor::Sim;
use super::shard_executor::ShardExecutor;
use crate::shard::{Budget, Shard, Shared, Tuning};
use crate::storage::Dir;

/// The shards run whether or not a broker has started on them.
pub struct Process {
    pub shared: Arc<Shared>,
    running_shards: Rc<Cell<usize>>,
}

impl Process {
    /// Each shard gets a random tuning.
    pub fn spawn(sim: &Sim, disk: Option<&SimDisk>, memory_bytes: usize, shards: usize) -> Self {
        let ring_bytes = memory_bytes / 8 / shards;
        let tuning = |core| Tuning {
            core,
            spin: Duration::ZERO,
            batch_bytes: sim.pick(&[1, 32, 32, 256]) << 10,
            ring_bytes,
            journal_bytes: Some(sim.pick(&[64, 64, 256]) << 10),
        };
        let tunings = (0..shards).map(tuning).collect();
        let budget = Budget::new(memory_bytes, ring_bytes * shards, shards);
        let shared = Shared::new(tunings, sim.clock().clone(), budget);
        let running_shards = Rc::new(Cell::new(shards));
        for index in 0..shards {
            let dir = disk.map(|disk| Dir::new(Rc::new(disk.clone())));
            let running_shards = running_shards.clone();
            ShardExecutor::start(
                sim,
                |host| Shard::run(index, host, shared.clone(), dir),
                move || running_shards.update(|count| count - 1),
            );
        }
        sim.log(format_args!("a process starts with {shards} shards"));
        Self {
            shared,
            running_shards,
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.running_shards.get() == 0
    }
}
