//! The shards' threads, and the lock on the data directory that is held for as long as they run.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crate::blocking::lock;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::io::{IoBackend, IoChoice};
use crate::runtime::{DirLock, open_disk, spawn_executor};
use crate::shard::{Shard, Shared};
use crate::storage::Dir;

/// Dropping it closes the broker.
pub struct Threads {
    shared: Arc<Shared>,
    running: Mutex<Vec<JoinHandle<()>>>,
    dir_lock: Option<Arc<DirLock>>,
}

impl Threads {
    /// Starts a shard on each of `cores`. After an error, those that have started are stopped.
    pub fn start(
        shared: &Arc<Shared>,
        cores: &[usize],
        backend: Option<IoBackend>,
        dir_lock: Option<Arc<DirLock>>,
    ) -> Result<Self> {
        let threads = Self {
            shared: shared.clone(),
            running: Mutex::default(),
            dir_lock,
        };
        let mut choices = Vec::new();
        for (index, core) in cores.iter().enumerate() {
            let (thread, choice) = threads.spawn_shard(index, *core, backend)?;
            lock(&threads.running).push(thread);
            choices.push(choice);
        }
        // A limit may leave room for only some shards' rings. The two kinds work together.
        let choice = choices
            .into_iter()
            .max_by_key(|it| it.backend == IoBackend::Epoll);
        let choice = shared.io.get_or_init(|| choice.expect("there is a shard"));
        if backend.is_none() && choice.backend == IoBackend::Epoll {
            tracing::info!("using epoll, because {}", choice.reason);
        }
        Ok(threads)
    }

    /// Closes the broker, and waits for the threads to end.
    pub fn stop(&self) {
        self.shared.close();
        let mut running = lock(&self.running);
        for thread in running.drain(..) {
            thread.join().ok();
        }
        if let Some(dir_lock) = &self.dir_lock {
            dir_lock.release();
        }
    }

    fn spawn_shard(
        &self,
        index: usize,
        core: usize,
        backend: Option<IoBackend>,
    ) -> Result<(JoinHandle<()>, IoChoice)> {
        let shared = self.shared.clone();
        let dir_lock = self.dir_lock.clone();
        let main = move |host| {
            let dir = dir_lock.map(|it| Dir::new(open_disk(it)));
            Shard::run(index, host, shared, dir)
        };
        let shared = self.shared.clone();
        spawn_executor(core, backend, main, move |panic| {
            let message = format!("a task on core {core} panicked: {panic}");
            shared.fail(&Error::new(ErrorKind::Failed, message));
        })
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}
