//! The registry as threads share it: a snapshot that is read with no lock, and that only the
//! catalog's writer replaces.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use futures_util::lock::{Mutex, MutexGuard};

use super::{Registry, RegistryRecord};
use crate::model::error::{Error, ErrorKind, Result};

pub struct SharedRegistry {
    current: ArcSwap<Registry>,
    turn: Mutex<()>,
}

/// Records that were planned against the snapshot `after`.
pub struct RegistryChange {
    pub after: Arc<Registry>,
    pub records: Vec<RegistryRecord>,
}

impl SharedRegistry {
    pub fn new(registry: Registry) -> Self {
        Self {
            current: ArcSwap::from_pointee(registry),
            turn: Mutex::new(()),
        }
    }

    /// A brief look, which must not be held across an await.
    pub fn load(&self) -> Guard<Arc<Registry>> {
        self.current.load()
    }

    pub fn load_full(&self) -> Arc<Registry> {
        self.current.load_full()
    }

    pub fn store(&self, registry: Registry) {
        self.current.store(Arc::new(registry));
    }

    /// Held from a plan to its commit, so that concurrent changes do not make each other stale.
    pub async fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }
}

impl RegistryChange {
    /// It is `Stale` unless `current` is the snapshot that it was planned against.
    pub fn applied_to(&self, current: &Arc<Registry>) -> Result<Registry> {
        if !Arc::ptr_eq(&self.after, current) {
            let message = "the registry was changed by another request; try again";
            return Err(Error::new(ErrorKind::Stale, message));
        }
        let mut next = Registry::clone(current);
        self.records.iter().for_each(|it| next.apply(it.clone()));
        Ok(next)
    }
}
