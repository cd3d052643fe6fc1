//! The shards' threads, and the lock on the data directory that is held for as long as they run.

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crate::blocking::lock;
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::{DirLock, UringDisk, spawn_executor};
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
        dir_lock: Option<Arc<DirLock>>,
    ) -> Result<Self> {
        let threads = Self {
            shared: shared.clone(),
            running: Mutex::default(),
            dir_lock,
        };
        for (index, core) in cores.iter().enumerate() {
            let thread = threads.spawn_shard(index, *core)?;
            lock(&threads.running).push(thread);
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

    fn spawn_shard(&self, index: usize, core: usize) -> Result<JoinHandle<()>> {
        let shared = self.shared.clone();
        let dir_lock = self.dir_lock.clone();
        let main = move |host| {
            let dir = dir_lock.map(|it| Dir::new(Rc::new(UringDisk(it))));
            Shard::run(index, host, shared, dir)
        };
        let shared = self.shared.clone();
        spawn_executor(core, main, move |panic| {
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
