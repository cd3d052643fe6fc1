//! Describes a broker, and starts its threads.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::blocking::block_on;
use super::{Broker, Threads, boot};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits;
use crate::runtime::{DirLock, SystemClock, UringDisk, choose_cores, spawn_executor};
use crate::shard::{Budget, Shard, Shared, Tuning};
use crate::storage::Dir;

const MIN_MEMORY_BYTES: u64 = 1 << 20;
const MAX_SPIN: Duration = Duration::from_millis(10);

/// The settings of a broker that has not started yet.
#[derive(Clone, Debug)]
#[must_use]
pub struct BrokerBuilder {
    data_dir: Option<PathBuf>,
    cores: Option<Vec<usize>>,
    memory_bytes: u64,
    tuning: Tuning,
}

impl Default for BrokerBuilder {
    fn default() -> Self {
        let tuning = Tuning { spin: Duration::from_micros(50), journal_bytes: None };
        Self { data_dir: None, cores: None, memory_bytes: 512 << 20, tuning }
    }
}

impl BrokerBuilder {
    /// Keeps topics and messages in this directory, which is made if it is missing.
    pub fn data_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(path.into());
        self
    }

    /// Runs one shard on each of these cores. The default is every core that the process may use.
    pub fn cores(mut self, cores: impl IntoIterator<Item = usize>) -> Self {
        self.cores = Some(cores.into_iter().collect());
        self
    }

    /// The memory budget for messages and their indexes. The default is 512 MiB, and the least is 1 MiB.
    pub fn memory_bytes(mut self, bytes: u64) -> Self {
        self.memory_bytes = bytes;
        self
    }

    /// How long a shard that has run out of work looks for more before it sleeps, giving way to any other thread that
    /// wants the core. Longer lowers latency and uses more CPU under light load. The default is 50 µs.
    pub fn spin(mut self, spin: Duration) -> Self {
        self.tuning.spin = spin;
        self
    }

    /// The length of each journal file; a segment is four times as long. The default is 16 MiB, or less on a small
    /// file system. Longer files mean fewer checkpoints, and a longer recovery.
    pub fn journal_bytes(mut self, bytes: u64) -> Self {
        self.tuning.journal_bytes = Some(bytes);
        self
    }

    /// Starts the shards, and recovers what the data directory holds.
    pub fn open(self) -> Result<Broker> {
        limits::check_range("the memory budget in bytes", self.memory_bytes, MIN_MEMORY_BYTES, usize::MAX as u64)?;
        limits::check_range(
            "the spin in microseconds",
            self.tuning.spin.as_micros() as u64,
            0,
            MAX_SPIN.as_micros() as u64,
        )?;
        if let Some(bytes) = self.tuning.journal_bytes {
            limits::check_range("the journal length in bytes", bytes, 64 << 10, 1 << 30)?;
        }
        let cores = choose_cores(self.cores.as_deref())?;
        let lock = self.data_dir.as_deref().map(DirLock::acquire).transpose()?.map(Arc::new);
        let budget = Budget::new(self.memory_bytes as usize, lock.is_some());
        let shared = Shared::new(cores.len(), Arc::new(SystemClock::default()), budget, self.tuning);
        // Made first, so that an error further on stops the threads that have started.
        let mut threads = Threads { shared: shared.clone(), running: Mutex::default(), lock: lock.clone() };
        for (index, core) in cores.into_iter().enumerate() {
            let thread = spawn_shard(index, core, shared.clone(), lock.clone())?;
            threads.running.get_mut().expect("no thread has had the lock").push(thread);
        }
        let broker = block_on(boot::start(&shared, RandomState::new().hash_one(0)))?;
        Ok(Broker { threads: Some(Arc::new(threads)), ..broker })
    }
}

fn spawn_shard(
    index: usize,
    core: usize,
    shared: Arc<Shared>,
    lock: Option<Arc<DirLock>>,
) -> Result<std::thread::JoinHandle<()>> {
    let watcher = shared.clone();
    let main = move |host| Shard::run(index, host, shared, lock.map(|lock| Dir::new(Rc::new(UringDisk(lock)))));
    spawn_executor(core, main, move |panic| {
        watcher.fail(&Error::new(ErrorKind::Failed, format!("a task on core {core} panicked: {panic}")));
    })
}
