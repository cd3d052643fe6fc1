//! A small directory in memory, whose every call has finished when it returns.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::ready;
use std::io;
use std::path::Path;
use std::rc::Rc;

use crate::storage::{Dir, Disk, DiskFile, DiskSpace, Io, Open};

/// A longer file finds the disk full.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub type Files = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Default)]
pub struct MemoryDisk(pub Rc<RefCell<Files>>);

/// A file is identified by its name, which works as long as no code uses a file after renaming it.
struct MemoryFile(MemoryDisk, String);

impl MemoryDisk {
    pub fn dir(&self) -> Dir {
        Dir::new(Rc::new(self.clone()))
    }

    fn with<T: 'static>(&self, work: impl FnOnce(&mut Files) -> Option<T>) -> Io<'static, T> {
        Box::pin(ready(
            work(&mut self.0.borrow_mut()).ok_or(io::ErrorKind::NotFound.into()),
        ))
    }
}

impl Disk for MemoryDisk {
    fn path(&self) -> &Path {
        Path::new("memory")
    }

    fn open<'a>(&'a self, name: &'a str, how: Open) -> Io<'a, Box<dyn DiskFile>> {
        self.with(|files| {
            files.extend((how == Open::Create).then(|| (name.to_owned(), Vec::new())));
            files
                .get(name)
                .map(|_| Box::new(MemoryFile(self.clone(), name.to_owned())) as Box<dyn DiskFile>)
        })
    }

    fn list(&self) -> Io<'_, Vec<(String, u64)>> {
        self.with(|files| {
            Some(
                files
                    .iter()
                    .map(|(name, bytes)| (name.clone(), bytes.len() as u64))
                    .collect(),
            )
        })
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        self.with(|files| {
            files
                .remove(from)
                .map(|bytes| drop(files.insert(to.to_owned(), bytes)))
        })
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        self.with(|files| files.remove(name).map(drop))
    }

    fn sync_names(&self) -> Io<'_, ()> {
        self.with(|_| Some(()))
    }

    fn space(&self) -> Io<'_, DiskSpace> {
        self.with(|_| {
            Some(DiskSpace {
                total_bytes: MAX_FILE_BYTES,
                free_bytes: MAX_FILE_BYTES,
            })
        })
    }
}

impl MemoryFile {
    /// Runs `work` on the file, once it is at least `length` bytes long.
    fn with_length<T: 'static>(
        &self,
        length: u64,
        work: impl FnOnce(&mut [u8]) -> T,
    ) -> Io<'static, T> {
        if length > MAX_FILE_BYTES {
            return Box::pin(ready(Err(io::ErrorKind::StorageFull.into())));
        }
        self.0.with(|files| {
            let bytes = files.get_mut(&self.1)?;
            bytes.resize(bytes.len().max(length as usize), 0);
            Some(work(bytes))
        })
    }
}

impl DiskFile for MemoryFile {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Vec<u8>> {
        self.with_length(0, |bytes| {
            let rest = bytes.get(position as usize..).unwrap_or_default();
            rest[..length.min(rest.len())].to_vec()
        })
    }

    fn write_at<'a>(&'a self, position: u64, parts: &'a [&'a [u8]]) -> Io<'a, usize> {
        let new = parts.concat();
        self.with_length(position + new.len() as u64, |bytes| {
            bytes[position as usize..][..new.len()].copy_from_slice(&new);
            new.len()
        })
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        self.with_length(length, |_| ())
    }

    fn length(&self) -> Io<'_, u64> {
        self.with_length(0, |bytes| bytes.len() as u64)
    }

    fn sync(&self) -> Io<'_, ()> {
        self.with_length(0, |_| ())
    }
}
