//! A real directory, with its files read and written by blocking calls on helper threads.
//!
//! It uses direct I/O, as the main back end does. So a sync means the same, and the page cache does
//! not count against a container's memory.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{FallocateFlags, OFlags, fallocate};
use rustix::io::Errno;
use tokio::runtime::Handle;

use crate::runtime::DirLock;
use crate::storage::{ALIGNMENT, Disk, DiskFile, DiskSpace, Io, Open};

pub struct ThreadDisk(pub Arc<DirLock>);

/// `None` only while it is being dropped.
struct ThreadFile(Option<Arc<File>>);

/// Memory that direct I/O accepts: `bytes`, from `start` on.
struct AlignedBuffer {
    bytes: Vec<u8>,
    start: usize,
}

impl AlignedBuffer {
    fn with_capacity(length: usize) -> Self {
        let mut bytes = Vec::<u8>::with_capacity(length + ALIGNMENT);
        let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        bytes.resize(start, 0);
        Self { bytes, start }
    }
}

fn on_helper<'a, T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Io<'a, T> {
    Box::pin(async { tokio::task::spawn_blocking(work).await? })
}

impl ThreadDisk {
    fn with_dir<T: Send + 'static>(
        &self,
        work: impl FnOnce(&DirLock) -> io::Result<T> + Send + 'static,
    ) -> Io<'_, T> {
        let dir = self.0.clone();
        on_helper(move || work(&dir))
    }
}

impl Disk for ThreadDisk {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn open<'a>(&'a self, name: &'a str, how: Open) -> Io<'a, Box<dyn DiskFile>> {
        let name = name.to_owned();
        let opening = self.with_dir(move |dir| match dir.open(&name, how, OFlags::DIRECT) {
            // The file system has no direct I/O.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {
                dir.open(&name, how, OFlags::empty())
            }
            opened => opened,
        });
        Box::pin(async {
            Ok(Box::new(ThreadFile(Some(opening.await?.into()))) as Box<dyn DiskFile>)
        })
    }

    fn list(&self) -> Io<'_, Vec<(String, u64)>> {
        self.with_dir(DirLock::list)
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        let from = self.path().join(from);
        let to = self.path().join(to);
        on_helper(|| fs::rename(from, to))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        let path = self.path().join(name);
        on_helper(|| fs::remove_file(path))
    }

    fn sync_names(&self) -> Io<'_, ()> {
        self.with_dir(DirLock::sync)
    }

    fn space(&self) -> Io<'_, DiskSpace> {
        self.with_dir(DirLock::space)
    }
}

impl ThreadFile {
    fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> Io<'_, T> {
        let file = self.0.clone().expect("it has not been dropped");
        on_helper(move || work(&file))
    }
}

/// Closing a file that has been deleted frees its blocks, which takes time.
impl Drop for ThreadFile {
    fn drop(&mut self) {
        let file = self.0.take();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn_blocking(|| drop(file));
        }
    }
}

impl DiskFile for ThreadFile {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Vec<u8>> {
        let AlignedBuffer { mut bytes, start } = AlignedBuffer::with_capacity(length);
        self.with_file(move |file| {
            bytes.resize(start + length, 0);
            let count = FileExt::read_at(file, &mut bytes[start..], position)?;
            bytes.truncate(start + count);
            bytes.drain(..start);
            Ok(bytes)
        })
    }

    fn write_at<'a>(&'a self, position: u64, parts: &'a [&'a [u8]]) -> Io<'a, usize> {
        let length = parts.iter().map(|part| part.len()).sum();
        let AlignedBuffer { mut bytes, start } = AlignedBuffer::with_capacity(length);
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        self.with_file(move |file| FileExt::write_at(file, &bytes[start..], position))
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        self.with_file(
            move |file| match fallocate(file, FallocateFlags::empty(), 0, length) {
                // The file system cannot promise space, but the file can still have its length.
                Err(Errno::OPNOTSUPP) => file.set_len(length),
                outcome => Ok(outcome?),
            },
        )
    }

    fn length(&self) -> Io<'_, u64> {
        self.with_file(|file| Ok(file.metadata()?.len()))
    }

    fn sync(&self) -> Io<'_, ()> {
        self.with_file(File::sync_data)
    }
}
