//! A broker's shards, running on the simulator's executor.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::disk::SimDisk;
use super::executor::Sim;
use super::shard_executor::ShardExecutor;
use crate::runtime::Clock;
use crate::shard::{Budget, Shard, Shared, Tuning};
use crate::storage::Dir;

/// The shards run whether or not a broker has started on them.
pub struct Process {
    pub shared: Arc<Shared>,
    executors: Vec<Rc<ShardExecutor>>,
    #[cfg(feature = "cluster")]
    is_killed: std::cell::Cell<bool>,
}

impl Process {
    /// Each shard gets a random tuning.
    pub fn spawn(sim: &Sim, disk: Option<&SimDisk>, memory_bytes: usize, shards: usize) -> Self {
        Self::spawn_with_clock(sim, disk, memory_bytes, shards, sim.clock().clone())
    }

    pub fn spawn_with_clock(
        sim: &Sim,
        disk: Option<&SimDisk>,
        memory_bytes: usize,
        shards: usize,
        clock: Arc<dyn Clock>,
    ) -> Self {
        let ring_bytes = memory_bytes / 8 / shards;
        let tuning = |core| Tuning {
            is_spin_adaptive: false,
            core,
            spin: Duration::ZERO,
            batch_bytes: sim.pick(&[1, 32, 32, 256]) << 10,
            ring_bytes,
            journal_bytes: Some(sim.pick(&[64, 64, 256]) << 10),
        };
        let tunings = (0..shards).map(tuning).collect();
        let budget = Budget::new(memory_bytes, ring_bytes * shards, shards);
        let shared = Shared::new(tunings, clock, budget);
        let start = |index| {
            let dir = disk.map(|disk| Dir::new(Rc::new(disk.clone())));
            ShardExecutor::start(sim, |host| Shard::run(index, host, shared.clone(), dir))
        };
        let executors = (0..shards).map(start).collect();
        sim.log(format_args!("a process starts with {shards} shards"));
        Self {
            shared,
            executors,
            #[cfg(feature = "cluster")]
            is_killed: false.into(),
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.executors.iter().all(|it| it.has_exited())
    }
}

/// What happens to one process among several.
#[cfg(feature = "cluster")]
impl Process {
    pub fn set_name(&self, name: &str) {
        (self.executors.iter()).for_each(|it| it.set_process_name(name));
    }

    /// Its clients are told what those of a real one would learn from their lost connections.
    pub fn kill(&self) {
        self.is_killed.set(true);
        self.executors.iter().for_each(|it| it.exit());
        self.shared.end_epoch("it was killed");
    }

    pub fn is_killed(&self) -> bool {
        self.is_killed.get()
    }

    pub fn is_paused(&self) -> bool {
        self.executors[0].is_paused()
    }

    pub fn set_paused(&self, is_paused: bool) {
        (self.executors.iter()).for_each(|it| it.set_paused(is_paused));
    }
}
