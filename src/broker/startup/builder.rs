//! Describes a broker, and starts its threads.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::boot;
use super::threads::Threads;
use super::tuning::{CoreTuning, TuningOverrides, default_memory_bytes, most_default_shards};
use crate::blocking::block_on;
use crate::broker::Broker;
use crate::model::error::Result;
use crate::model::io::IoBackend;
use crate::model::limits;
use crate::model::random_u64;
use crate::runtime::cgroup::usable_memory_bytes;
use crate::runtime::{DirAccess, DirLock, SystemClock, check_cores, default_cores};
use crate::shard::{Budget, Shared, Tuning};

const MIN_MEMORY_BYTES: u64 = 1 << 20;

/// The settings of a broker that has not started yet.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BrokerBuilder {
    data_dir: Option<PathBuf>,
    cores: Option<Vec<usize>>,
    /// Which of the default cores the first shard gets.
    first_core: usize,
    memory_bytes: Option<u64>,
    io: Option<IoBackend>,
    tuning: TuningOverrides,
}

/// What a builder's settings come to on this machine.
pub(crate) struct Layout {
    pub cores: Vec<usize>,
    /// One for each core.
    pub tunings: Vec<Tuning>,
    pub memory_bytes: u64,
    pub io: Option<IoBackend>,
}

impl BrokerBuilder {
    /// Stores topics and messages in this directory. The directory is created if it does not exist.
    pub fn data_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(path.into());
        self
    }

    /// Runs one shard on each of these cores. By default, the broker uses every core that is
    /// available to the process, with two limits: the CPU quota of the process's cgroup, and one
    /// shard for each 64 MiB of memory.
    pub fn cores(mut self, cores: impl IntoIterator<Item = usize>) -> Self {
        self.cores = Some(cores.into_iter().collect());
        self
    }

    /// Sets the memory budget for messages and their indexes. The minimum is 1 MiB.
    ///
    /// The default is 512 MiB. With more than eight shards, the default grows to 64 MiB per shard,
    /// but does not grow beyond a quarter of the memory that the process may use. If the process
    /// may use less than 1 GiB, the default is at most half of that amount.
    pub fn memory_bytes(mut self, bytes: u64) -> Self {
        self.memory_bytes = Some(bytes);
        self
    }

    /// Selects the I/O back end. If that back end is unavailable, the broker fails to open. The
    /// default is io_uring if it can be set up, and epoll otherwise.
    pub fn io(mut self, backend: IoBackend) -> Self {
        self.io = Some(backend);
        self
    }

    /// Sets how long an idle shard polls for work before it sleeps. While it polls, the shard
    /// yields to any other thread that needs the core. A longer spin reduces latency, but uses more
    /// CPU under light load. The maximum is 10 ms.
    ///
    /// By default, a shard spins for 50 µs, and only while new work has usually been arriving
    /// within that time.
    pub fn spin(mut self, spin: Duration) -> Self {
        self.tuning.common.spin = Some(spin);
        self
    }

    /// Sets the maximum number of bytes that one partition accepts before the shard serves the next
    /// partition. The range is 1 KiB to 256 KiB, and the default is 32 KiB.
    ///
    /// Smaller batches reduce the latency of a quiet topic that shares a shard with a very busy
    /// topic. Larger batches reduce the cost per message.
    pub fn batch_bytes(mut self, bytes: u64) -> Self {
        self.tuning.common.batch_bytes = Some(bytes);
        self
    }

    /// Sets how many bytes of its newest durable messages each shard keeps in memory before it
    /// moves them to segments. The same size limits the shard's cache of messages that it has read
    /// back from segments.
    ///
    /// By default, the shards share an eighth of the memory budget. The total for all shards can be
    /// at most a quarter of the budget.
    pub fn ring_bytes(mut self, bytes: u64) -> Self {
        self.tuning.common.ring_bytes = Some(bytes);
        self
    }

    /// Sets the size of each journal file. A segment is four times this size. The default is
    /// 16 MiB, or less on a small file system. With larger files, checkpoints are less frequent but
    /// recovery takes longer.
    pub fn journal_bytes(mut self, bytes: u64) -> Self {
        self.tuning.common.journal_bytes = Some(bytes);
        self
    }

    /// Sets the tuning of the shard on `core`. These settings override the broker-wide settings,
    /// and the settings from any earlier call for the same core.
    pub fn tune_core(mut self, core: usize, tuning: CoreTuning) -> Self {
        self.tuning.per_core.push((core, tuning));
        self
    }

    /// Has the default cores start at the one in this place. Nodes that share a machine would
    /// otherwise all replicate a queue on the same core.
    #[cfg(all(feature = "cli", feature = "cluster"))]
    pub(crate) fn first_core(mut self, place: usize) -> Self {
        self.first_core = place;
        self
    }

    /// Checks the settings, and starts nothing.
    pub(crate) fn layout(&self) -> Result<Layout> {
        let usable_bytes = usable_memory_bytes();
        let cores = match &self.cores {
            Some(wanted) => check_cores(wanted)?,
            None => {
                let is_any_tuned = !self.tuning.per_core.is_empty();
                let mut cores = default_cores(most_default_shards(usable_bytes), is_any_tuned);
                let place = self.first_core % cores.len();
                cores.rotate_left(place);
                cores
            }
        };
        let memory_bytes = self
            .memory_bytes
            .unwrap_or_else(|| default_memory_bytes(cores.len(), usable_bytes));
        limits::check_range(
            "the memory budget in bytes",
            memory_bytes,
            MIN_MEMORY_BYTES,
            usize::MAX as u64,
        )?;
        Ok(Layout {
            tunings: self.tuning.resolve(&cores, memory_bytes)?,
            cores,
            memory_bytes,
            io: self.io,
        })
    }

    /// Starts the shards, and recovers the data that is stored in the data directory.
    pub fn open(self) -> Result<Broker> {
        let (shared, threads) = self.start_shards()?;
        let broker = block_on(boot::start(&shared, random_u64()))?;
        Ok(broker.with_threads(threads))
    }

    /// Locks the data directory, and starts shards that have read nothing yet.
    pub(crate) fn start_shards(&self) -> Result<(Arc<Shared>, Threads)> {
        let Layout {
            cores,
            tunings,
            memory_bytes,
            io,
        } = self.layout()?;
        let lock = self
            .data_dir
            .as_deref()
            .map(|path| DirLock::acquire(path, DirAccess::Write));
        let lock = lock.transpose()?.map(Arc::new);
        let cache_bytes = if lock.is_some() {
            tunings.iter().map(|it| it.ring_bytes).sum()
        } else {
            0
        };
        let budget = Budget::new(memory_bytes as usize, cache_bytes, cores.len());
        let shared = Shared::new(tunings, Arc::new(SystemClock::default()), budget);
        let threads = Threads::start(&shared, &cores, io, lock)?;
        Ok((shared, threads))
    }
}
