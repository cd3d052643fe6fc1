//! Restores a backup into a data directory. It needs no broker and no io_uring.

use std::fs;
use std::io::{BufReader, Read};
use std::path::Path;

use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::{DirAccess, LOCK_FILE, PlainDisk};
use crate::storage::{self, FileName, Omission, Progress};

/// Unpacks a [`Backup`](crate::Backup) into `data_dir`, then verifies and syncs the restored data.
/// The directory must be empty or must not exist.
///
/// If the restore fails, the directory is left as it was. If the process is killed during the
/// restore, no broker will start in that directory, and you can run the restore again.
///
/// If the backup has [omissions](crate::Backup::omissions), the affected segments are damaged in
/// the restored directory, as they were in the original broker. An error is logged for each of
/// these segments.
pub fn restore(
    archive: impl Read,
    data_dir: impl AsRef<Path>,
    progress: impl FnMut(Progress),
) -> Result<()> {
    for Omission { file, bytes } in restore_with_omissions(archive, data_dir.as_ref(), progress)? {
        tracing::error!(
            file,
            bytes,
            "part of a segment is missing from the backup; replace the file with an undamaged \
             copy, or run `tolva repair`"
        );
    }
    Ok(())
}

pub fn restore_with_omissions(
    archive: impl Read,
    path: &Path,
    progress: impl FnMut(Progress),
) -> Result<Vec<Omission>> {
    let is_new = !path.exists();
    let had_lock_file = path.join(LOCK_FILE).exists();
    let outcome = PlainDisk::run(path, DirAccess::Write, async |dir| {
        let restored = async {
            check_empty(path)?;
            storage::restore(dir, BufReader::new(archive), progress).await
        };
        restored.await.inspect_err(|_| {
            if !had_lock_file {
                fs::remove_file(path.join(LOCK_FILE)).ok();
            }
        })
    });
    if outcome.is_err() && is_new {
        fs::remove_dir(path).ok();
    }
    outcome
}

/// Fails unless the directory is empty. It ignores the lock file, `lost+found`, and the files of an
/// unfinished restore.
fn check_empty(path: &Path) -> Result<()> {
    let is_unfinished = path.join(FileName::RestoredCatalog.to_string()).exists();
    let counts = |name: &String| {
        name != "lost+found"
            && name != LOCK_FILE
            && !(is_unfinished && FileName::parse(name).is_some())
    };
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .find(counts)
        .map_or(Ok(()), |name| {
            let message = format!(
                "{} is not empty: it contains {name:?}. Restore into an empty or a new directory",
                path.display()
            );
            Err(Error::new(ErrorKind::Conflict, message))
        })
}
