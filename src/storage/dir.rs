//! A data directory: files by their typed names, with whole reads and writes and errors that say
//! where.
//!
//! Readers [report](Dir::report) the damage that they find. That ends a recovery, while a lenient
//! directory notes it and lets them go on, so the same readers serve a start, a check and a repair.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use rustix::io::Errno;

use super::disk::{Disk, DiskFile, DiskSpace, Open};
use super::frame::{ALIGNMENT, Identity};
use super::names::FileName;
use crate::model::error::{Error, ErrorKind, Result};

/// The most that one call to the disk moves, which bounds the buffers that it needs.
pub const IO_BYTES: usize = 1 << 20;

pub const MISSING: &str = "the file is missing";
pub const CUT_SHORT: &str = "the file is truncated";

#[derive(Clone)]
pub struct Dir {
    disk: Rc<dyn Disk>,
    salt: u64,
    /// Whether it belongs to a cluster's node, which is replaced and not repaired.
    is_member: Rc<Cell<bool>>,
    /// Only a lenient directory has them.
    faults: Option<Rc<RefCell<Vec<Fault>>>>,
}

/// Damage, and where it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub file: FileName,
    pub position: u64,
    pub what: String,
}

pub struct File {
    dir: Dir,
    name: FileName,
    identity: Identity,
    handle: Box<dyn DiskFile>,
}

impl Dir {
    pub fn new(disk: Rc<dyn Disk>) -> Self {
        Self {
            disk,
            salt: 0,
            is_member: Rc::default(),
            faults: None,
        }
    }

    /// It holds for every clone.
    pub fn mark_as_member(&self) {
        self.is_member.set(true);
    }

    pub fn path(&self) -> &std::path::Path {
        self.disk.path()
    }

    /// The same directory, with the salt from its catalog.
    pub fn salted(&self, salt: u64) -> Self {
        Self {
            salt,
            ..self.clone()
        }
    }

    /// The same directory, with a list of faults of its own that starts empty.
    pub fn lenient(&self) -> Self {
        Self {
            faults: Some(Rc::default()),
            ..self.clone()
        }
    }

    /// Fails, unless the directory is lenient.
    pub fn report(&self, file: FileName, position: u64, what: impl Display) -> Result<()> {
        let faults = self
            .faults
            .as_ref()
            .ok_or_else(|| self.damaged(file, position, &what))?;
        faults.borrow_mut().push(Fault {
            file,
            position,
            what: what.to_string(),
        });
        Ok(())
    }

    pub fn fault_count(&self) -> usize {
        self.faults
            .as_ref()
            .map_or(0, |faults| faults.borrow().len())
    }

    pub fn take_faults(&self) -> Vec<Fault> {
        self.faults
            .as_ref()
            .map(|faults| faults.take())
            .unwrap_or_default()
    }

    fn place(&self, name: impl Display) -> String {
        self.disk
            .path()
            .join(name.to_string())
            .display()
            .to_string()
    }

    pub fn damaged(&self, name: FileName, position: u64, what: impl Display) -> Error {
        let fix = match name {
            _ if self.is_member.get() => {
                "If the cluster's other nodes are healthy, empty this node's data directory and \
                 restart the node"
            }
            FileName::Segment { .. } => {
                "Replace the file with an undamaged copy, or stop the broker and run `tolva \
                 repair` to salvage the rest"
            }
            _ => "Restore a backup, or run `tolva repair` to salvage the rest",
        };
        let place = self.place(name);
        let message = format!("{place} is damaged at byte {position}: {what}. {fix}");
        Error::new(ErrorKind::Damaged, message)
    }

    pub fn too_new(&self, name: FileName, version: u16) -> Error {
        let message = format!(
            "{} has format version {version}, which is newer than this release supports; upgrade \
             Tolva",
            self.place(name)
        );
        Error::new(ErrorKind::Unsupported, message)
    }

    /// `DiskFull` and `Full` (no file descriptors left) are temporary, so the caller may retry.
    fn io_error(&self, action: &str, name: impl Display, error: &io::Error) -> Error {
        let kind = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::DiskFull,
            _ if matches!(
                Errno::from_io_error(error),
                Some(Errno::MFILE | Errno::NFILE)
            ) =>
            {
                ErrorKind::Full
            }
            _ => ErrorKind::Io,
        };
        Error::new(
            kind,
            format!("cannot {action} {}: {error}", self.place(name)),
        )
    }

    /// The kernel may have dropped the data that it failed to sync, so another try would prove
    /// nothing.
    fn sync_failed(&self, name: impl Display, error: &io::Error) -> Error {
        let place = self.place(name);
        let message = format!(
            "syncing {place} failed: {error}. No more writes will be confirmed; check the disk, \
             then restart the broker"
        );
        Error::new(ErrorKind::Failed, message)
    }

    pub async fn open(&self, name: FileName, how: Open) -> Result<File> {
        match self.disk.open(&name.to_string(), how).await {
            Ok(handle) => Ok(File {
                dir: self.clone(),
                name,
                identity: Identity::of(name, self.salt),
                handle,
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound && how != Open::Create => {
                Err(self.damaged(name, 0, MISSING))
            }
            Err(error) => Err(self.io_error("open", name, &error)),
        }
    }

    /// Opens a file for reading, or reports that it is missing.
    pub async fn find(&self, name: FileName) -> Result<Option<File>> {
        match self.open(name, Open::Read).await {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.report(name, 0, MISSING).map(|()| None)
            }
            opened => opened.map(Some),
        }
    }

    /// Tolva's own files, with their lengths.
    pub async fn list(&self) -> Result<BTreeMap<FileName, u64>> {
        let files = self
            .disk
            .list()
            .await
            .map_err(|error| self.io_error("list", "", &error))?;
        Ok(files
            .into_iter()
            .filter_map(|(name, length)| Some((FileName::parse(&name)?, length)))
            .collect())
    }

    pub async fn rename(&self, from: FileName, to: FileName) -> Result<()> {
        self.disk
            .rename(&from.to_string(), &to.to_string())
            .await
            .map_err(|error| self.io_error("rename", from, &error))
    }

    /// Succeeds also if the file is already gone.
    pub async fn remove(&self, name: FileName) -> Result<()> {
        match self.disk.remove(&name.to_string()).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(self.io_error("remove", name, &error))
            }
            _ => Ok(()),
        }
    }

    /// For a file that nothing needs. If it stays, it only takes space, and a start tries again.
    pub async fn remove_or_warn(&self, name: FileName) {
        if let Err(error) = self.remove(name).await {
            tracing::warn!(%error, "a file that is no longer needed could not be deleted");
        }
    }

    pub async fn sync_names(&self) -> Result<()> {
        self.disk
            .sync_names()
            .await
            .map_err(|error| self.sync_failed("", &error))
    }

    pub async fn space(&self) -> Result<DiskSpace> {
        self.disk
            .space()
            .await
            .map_err(|error| self.io_error("measure", "", &error))
    }
}

/// What lies within `range`, of the bytes that `parts` make up.
fn slice_parts<'a>(parts: &[&'a [u8]], range: Range<usize>) -> Vec<&'a [u8]> {
    let mut position = 0;
    let slices = parts.iter().map(|part| {
        let within = |at: usize| at.saturating_sub(position).min(part.len());
        let slice = &part[within(range.start)..within(range.end)];
        position += part.len();
        slice
    });
    slices.filter(|slice| !slice.is_empty()).collect()
}

impl File {
    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    pub fn name(&self) -> FileName {
        self.name
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn damaged(&self, position: u64, what: impl Display) -> Error {
        self.dir.damaged(self.name, position, what)
    }

    pub fn report(&self, position: u64, what: impl Display) -> Result<()> {
        self.dir.report(self.name, position, what)
    }

    /// Reads `length` bytes, or as many as the file has.
    pub async fn read(&self, position: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < length && bytes.len().is_multiple_of(ALIGNMENT) {
            let part = self
                .handle
                .read_at(
                    position + bytes.len() as u64,
                    (length - bytes.len()).min(IO_BYTES),
                )
                .await;
            match part.map_err(|error| self.dir.io_error("read", self.name, &error))? {
                part if part.is_empty() => break,
                part if bytes.is_empty() => bytes = part,
                part => {
                    bytes.reserve_exact(length - bytes.len());
                    bytes.extend_from_slice(&part);
                }
            }
        }
        Ok(bytes)
    }

    /// Reads a page at a time, with zeros for each page that the disk fails to read. It is slow,
    /// and is for salvaging what surrounds a bad sector. It leaves the last error in `failure`.
    pub async fn read_around_errors(
        &self,
        position: u64,
        length: usize,
        failure: &mut Option<Error>,
    ) -> Vec<u8> {
        let mut bytes = Vec::new();
        for position in (position..position + length as u64).step_by(ALIGNMENT) {
            let page = self.read(position, ALIGNMENT).await;
            let page = page.unwrap_or_else(|error| {
                *failure = Some(error);
                vec![0; ALIGNMENT]
            });
            bytes.extend_from_slice(&page);
            if page.len() < ALIGNMENT {
                break;
            }
        }
        bytes
    }

    pub async fn write(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.write_parts(position, &[bytes]).await
    }

    /// Writes bytes that lie in several places. They are copied once, into the disk's own buffer.
    pub async fn write_parts(&self, position: u64, parts: &[&[u8]]) -> Result<()> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let io_error = |error: io::Error| self.dir.io_error("write", self.name, &error);
        let mut done = 0;
        while done < length {
            let next = slice_parts(parts, done..done + IO_BYTES);
            let writing = self.handle.write_at(position + done as u64, &next);
            match writing.await.map_err(io_error)? {
                ..ALIGNMENT => return Err(io_error(io::ErrorKind::StorageFull.into())),
                written => done += written - written % ALIGNMENT,
            }
        }
        Ok(())
    }

    pub async fn allocate(&self, length: u64) -> Result<()> {
        self.handle
            .allocate(length)
            .await
            .map_err(|error| self.dir.io_error("allocate space for", self.name, &error))
    }

    pub async fn length(&self) -> Result<u64> {
        self.handle
            .length()
            .await
            .map_err(|error| self.dir.io_error("measure", self.name, &error))
    }

    pub async fn sync(&self) -> Result<()> {
        self.handle
            .sync()
            .await
            .map_err(|error| self.dir.sync_failed(self.name, &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slice_of_parts_is_that_of_their_concatenation() {
        let parts: [&[u8]; 4] = [b"abc", b"", b"d", b"efgh"];
        let whole = parts.concat();
        for start in 0..=whole.len() {
            for end in start..whole.len() + 2 {
                let expected = &whole[start..end.min(whole.len())];
                assert_eq!(slice_parts(&parts, start..end).concat(), expected);
            }
        }
    }
}
