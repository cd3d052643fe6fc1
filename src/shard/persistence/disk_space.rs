//! What the broker does when the disk is full.
//!
//! A reserve file holds back space. The first write that finds the disk full deletes it and has
//! publishes refused, so that leases, acks and the checkpoints that free space can go on.
//! Publishing resumes once the reserve fits again.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::model::error::{Error, ErrorKind, Result};
use crate::shard::Shard;
use crate::storage::{FileName, Open};

const WRITE_RETRY: Duration = Duration::from_millis(100);
const RESERVE_RETRY: Duration = Duration::from_millis(500);
/// How many times a write is tried while the broker starts or closes, when no one can wait for
/// space.
const TRIES_WHILE_NOT_SERVING: usize = 3;

pub fn disk_full() -> Error {
    let message = "the data directory's file system is full; to resume publishing, consume or \
                   purge messages, or free disk space";
    Error::new(ErrorKind::DiskFull, message)
}

/// Whether `error` says that the disk is full, or that the process has no file descriptor left.
pub fn is_lack_of_room(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::DiskFull | ErrorKind::Full)
}

/// Runs `write` until the disk has room for it and the process has a descriptor.
pub async fn retry_when_full<T>(
    shard: &Rc<Shard>,
    mut write: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let mut tries = 0;
    loop {
        let error = match write().await {
            Err(error) if is_lack_of_room(&error) => error,
            outcome => return outcome,
        };
        tries += 1;
        if let Some(store) = shard.store() {
            store.postponement.set_allowed(store, false);
        }
        let can_wait = shard.is_running.get() && !shard.shared.is_stopping();
        if tries >= TRIES_WHILE_NOT_SERVING && !can_wait {
            return Err(error);
        }
        let has_made_room =
            error.kind() == ErrorKind::DiskFull && release_reserve(shard, &error).await?;
        if !has_made_room {
            shard.host.sleep(WRITE_RETRY).await;
        }
    }
}

/// Has publishes refused, and deletes the reserve. Returns false if that had been done already.
pub async fn release_reserve(shard: &Rc<Shard>, cause: &Error) -> Result<bool> {
    if shard.shared.is_disk_full.swap(true, SeqCst) {
        return Ok(false);
    }
    tracing::warn!(%cause, "the disk is full: publishes are refused until space is freed");
    shard.expect_store().dir.remove(FileName::Reserve).await?;
    shard.host.spawn(Box::pin(await_room(shard.clone())));
    Ok(true)
}

pub async fn create_reserve(shard: &Shard) -> Result<()> {
    let store = shard.expect_store();
    let file = store.dir.open(FileName::Reserve, Open::Create).await?;
    let allocated = file.allocate(store.sizes.reserve_bytes).await;
    drop(file);
    if allocated.is_err() {
        store.dir.remove(FileName::Reserve).await?;
    }
    allocated
}

/// Resumes publishing once the disk has room for the reserve, and for some messages beyond it.
async fn await_room(shard: Rc<Shard>) {
    let store = shard.expect_store();
    let wanted_bytes = store.sizes.reserve_bytes + store.sizes.reserve_bytes / 4;
    loop {
        shard.host.sleep(RESERVE_RETRY).await;
        if shard.is_running.get()
            && let Ok(space) = store.dir.space().await
            && space.free_bytes >= wanted_bytes
            && create_reserve(&shard).await.is_ok()
        {
            break;
        }
    }
    shard.shared.is_disk_full.store(false, SeqCst);
    tracing::info!("the disk has free space again: publishing resumes");
}
