//! The lock on a data directory.
//!
//! There are two locks, both `flock`. One is on the directory itself, so it cannot be lost by
//! deleting a file. The other is on a regular file that is open for writing, which is the only kind
//! that NFS shares between hosts. The kernel releases both when the process ends, however it ends.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::OtherOwner;
use crate::model::error::{Error, ErrorKind, Result};
use crate::storage::{DiskSpace, FileName, Open};

pub const LOCK_FILE: &str = "lock";

/// What the holder of a lock will do in the directory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DirAccess {
    /// Creates nothing, so it works on a read-only copy.
    #[cfg(any(feature = "cli", feature = "cluster"))]
    Read,
    Write,
}

pub struct DirLock {
    path: PathBuf,
    /// Kept open, so that syncing the directory never needs a new descriptor.
    directory: File,
    /// A reader has none if no writer has ever made the file.
    lock_file: Option<File>,
    other_owner: Option<OtherOwner>,
}

impl DirLock {
    /// Creates the directory if it is missing, and locks it.
    pub fn acquire(path: &Path, access: DirAccess) -> Result<Self> {
        Self::try_acquire(path, access).map_err(|error| match error {
            TryLockError::WouldBlock => {
                let advice = "stop that broker, or choose another directory";
                let message = format!(
                    "the data directory {} is locked by another broker; {advice}",
                    path.display()
                );
                Error::new(ErrorKind::Locked, message)
            }
            TryLockError::Error(error) => {
                let advice = "choose a directory that this user can write to";
                let message = format!(
                    "cannot use the data directory {}: {error}; {advice}",
                    path.display()
                );
                Error::new(ErrorKind::Io, message)
            }
        })
    }

    fn try_acquire(path: &Path, access: DirAccess) -> Result<Self, TryLockError> {
        let path = std::path::absolute(path).map_err(TryLockError::Error)?;
        let directory = create_directory(&path).map_err(TryLockError::Error)?;
        directory.try_lock()?;
        let other_owner = OtherOwner::of(&directory).map_err(TryLockError::Error)?;
        let lock_file = open_lock_file(&path, access, other_owner).map_err(TryLockError::Error)?;
        match &lock_file {
            Some(file) if access == DirAccess::Write => file.try_lock()?,
            Some(file) => file.try_lock_shared()?,
            None => {}
        }
        Ok(Self {
            path,
            directory,
            lock_file,
            other_owner,
        })
    }

    pub(super) fn has_other_owner(&self) -> bool {
        self.other_owner.is_some()
    }

    pub(super) fn flags(&self, how: Open) -> i32 {
        let mut flags = OFlags::empty();
        flags.set(OFlags::DSYNC, how == Open::WriteThrough);
        flags.set(
            OFlags::NOFOLLOW,
            how != Open::Read && self.has_other_owner(),
        );
        flags.bits().cast_signed()
    }

    /// It blocks.
    pub(super) fn open(&self, name: &str, how: Open, more_flags: OFlags) -> io::Result<File> {
        let path = self.path.join(name);
        let is_new = how == Open::Create;
        let file = File::options()
            .read(true)
            .write(how != Open::Read)
            .create(is_new)
            .truncate(is_new)
            .custom_flags(self.flags(how) | more_flags.bits().cast_signed())
            .mode(0o600)
            .open(&path)?;
        if let Some(owner) = self.other_owner.filter(|_| is_new) {
            owner.give(&file)?;
        }
        Ok(file)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            let length = match (entry.metadata(), FileName::parse(&name)) {
                // It counts as empty, so that the fault concerns only its own partition.
                (Err(_), Some(FileName::Segment { .. } | FileName::Index { .. })) => 0,
                (metadata, _) => metadata?.len(),
            };
            Ok((name, length))
        };
        fs::read_dir(&self.path)?
            .map(|entry| describe(entry?))
            .collect()
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    pub(super) fn space(&self) -> io::Result<DiskSpace> {
        let stats = rustix::fs::fstatvfs(&self.directory)?;
        Ok(DiskSpace {
            total_bytes: stats.f_blocks * stats.f_frsize,
            free_bytes: stats.f_bavail * stats.f_frsize,
        })
    }

    /// A child forked a moment ago shares the descriptors, and would hold the locks past a mere
    /// close.
    pub fn release(&self) {
        for file in self.lock_file.iter().chain([&self.directory]) {
            file.unlock().ok();
        }
    }
}

/// Opens the directory, and first creates it and its parents durably if they are missing.
fn create_directory(path: &Path) -> io::Result<File> {
    let missing = path
        .ancestors()
        .take_while(|ancestor| !ancestor.exists())
        .count();
    fs::create_dir_all(path)?;
    for parent in path.ancestors().skip(1).take(missing) {
        File::open(parent)?.sync_all()?;
    }
    File::open(path)
}

fn open_lock_file(
    directory: &Path,
    access: DirAccess,
    other_owner: Option<OtherOwner>,
) -> io::Result<Option<File>> {
    let is_writer = access == DirAccess::Write;
    let flags = other_owner.map_or(OFlags::empty(), |_| OFlags::NOFOLLOW);
    let opened = File::options()
        .read(true)
        .write(is_writer)
        .create(is_writer)
        .custom_flags(flags.bits().cast_signed())
        .mode(0o600)
        .open(directory.join(LOCK_FILE));
    match (opened, other_owner) {
        (Err(error), _) if !is_writer && error.kind() == io::ErrorKind::NotFound => Ok(None),
        (Ok(file), Some(owner)) if is_writer => owner.give(&file).map(|()| Some(file)),
        (opened, _) => opened.map(Some),
    }
}
