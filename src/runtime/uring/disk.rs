//! A real directory, with its files read and written through io_uring.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::BufMut;
use glommio::io::{BufferedFile, DmaFile, OpenOptions};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::runtime::DirLock;
use crate::storage::{Disk, DiskFile, DiskSpace, Io, Open};

pub struct UringDisk(pub Arc<DirLock>);

impl UringDisk {
    /// Work on names goes to the executor's blocking thread.
    fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&DirLock) -> io::Result<T> + Send + 'static,
    ) -> Io<'_, T> {
        let dir = self.0.clone();
        Box::pin(glommio::executor().spawn_blocking(move || work(&dir)))
    }
}

/// Keeps the error number, which glommio's own conversion hides.
fn plain(error: glommio::GlommioError<()>) -> io::Error {
    error
        .raw_os_error()
        .map_or_else(|| error.into(), io::Error::from_raw_os_error)
}

impl Disk for UringDisk {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn open<'a>(&'a self, name: &'a str, how: Open) -> Io<'a, Box<dyn DiskFile>> {
        Box::pin(async move {
            let path = self.path().join(name);
            let mut options = OpenOptions::new();
            options
                .read(true)
                .write(how != Open::Read)
                .create(how == Open::Create)
                .truncate(how == Open::Create)
                .custom_flags(self.0.flags(how))
                .mode(0o600);
            if how == Open::Create && self.0.has_other_owner() {
                let name = name.to_owned();
                let create = move |dir: &DirLock| dir.open(&name, how, OFlags::empty()).map(drop);
                self.blocking(create).await?;
            }
            let file: Box<dyn DiskFile> = match options.dma_open(&path).await.map_err(plain) {
                Ok(file) => Box::new(file),
                // The file system has no direct I/O.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {
                    Box::new(options.buffered_open(&path).await.map_err(plain)?)
                }
                Err(error) => return Err(error),
            };
            Ok(file)
        })
    }

    fn list(&self) -> Io<'_, Vec<(String, u64)>> {
        self.blocking(DirLock::list)
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        let from = self.path().join(from);
        let to = self.path().join(to);
        self.blocking(|_| fs::rename(from, to))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        let path = self.path().join(name);
        self.blocking(|_| fs::remove_file(path))
    }

    fn sync_names(&self) -> Io<'_, ()> {
        self.blocking(DirLock::sync)
    }

    fn space(&self) -> Io<'_, DiskSpace> {
        self.blocking(DirLock::space)
    }
}

macro_rules! disk_file {
    ($file:ty, read: $read:ident, buffer: |$this:ident, $parts:ident| $buffer:expr) => {
        impl DiskFile for $file {
            fn read_at(&self, position: u64, length: usize) -> Io<'_, Vec<u8>> {
                Box::pin(async move {
                    Ok(<$file>::$read(self, position, length)
                        .await
                        .map_err(plain)?
                        .to_vec())
                })
            }

            fn write_at<'a>(&'a self, position: u64, $parts: &'a [&'a [u8]]) -> Io<'a, usize> {
                let $this = self;
                Box::pin(async move {
                    <$file>::write_at($this, $buffer, position)
                        .await
                        .map_err(plain)
                })
            }

            fn allocate(&self, length: u64) -> Io<'_, ()> {
                Box::pin(async move {
                    match self.pre_allocate(length, false).await.map_err(plain) {
                        // The file system cannot promise space, but the file can still have its
                        // length.
                        Err(error) if Errno::from_io_error(&error) == Some(Errno::OPNOTSUPP) => {
                            self.truncate(length).await.map_err(plain)
                        }
                        outcome => outcome,
                    }
                })
            }

            fn length(&self) -> Io<'_, u64> {
                Box::pin(async { self.file_size().await.map_err(plain) })
            }

            fn sync(&self) -> Io<'_, ()> {
                Box::pin(async { self.fdatasync().await.map_err(plain) })
            }
        }
    };
}

disk_file!(BufferedFile, read: read_at, buffer: |file, parts| parts.concat());
disk_file!(DmaFile, read: read_at_aligned, buffer: |file, parts| {
    let mut buffer = file.alloc_dma_buffer(parts.iter().map(|part| part.len()).sum());
    let mut unfilled = buffer.as_bytes_mut();
    parts.iter().for_each(|part| unfilled.put_slice(part));
    buffer
});
