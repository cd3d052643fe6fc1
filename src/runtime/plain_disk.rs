//! A real directory, read and written by ordinary blocking calls, for the tools that run without a
//! broker.

use std::fs::{self, File};
use std::future::ready;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

use futures_util::FutureExt;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::{DirAccess, DirLock};
use crate::model::error::Result;
use crate::storage::{ALIGNMENT, Dir, Disk, DiskFile, DiskSpace, Io, Open};

pub struct PlainDisk(DirLock);

impl PlainDisk {
    /// Locks the directory at `path`, which is made if it is missing, and runs `work` on it.
    pub fn run<T>(
        path: &Path,
        access: DirAccess,
        work: impl AsyncFnOnce(&Dir) -> Result<T>,
    ) -> Result<T> {
        let dir = Dir::new(Rc::new(Self(DirLock::acquire(path, access)?)));
        work(&dir)
            .now_or_never()
            .expect("every call to this disk has finished when it returns")
    }
}

impl Drop for PlainDisk {
    fn drop(&mut self) {
        self.0.release();
    }
}

fn done<'a, T: 'a>(outcome: io::Result<T>) -> Io<'a, T> {
    Box::pin(ready(outcome))
}

impl Disk for PlainDisk {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn open<'a>(&'a self, name: &'a str, how: Open) -> Io<'a, Box<dyn DiskFile>> {
        let file = self.0.open(name, how, OFlags::empty());
        done(file.map(|file| Box::new(file) as Box<dyn DiskFile>))
    }

    fn list(&self) -> Io<'_, Vec<(String, u64)>> {
        done(self.0.list())
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        done(fs::rename(self.path().join(from), self.path().join(to)))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        done(fs::remove_file(self.path().join(name)))
    }

    fn sync_names(&self) -> Io<'_, ()> {
        done(self.0.sync())
    }

    fn space(&self) -> Io<'_, DiskSpace> {
        done(self.0.space())
    }
}

impl DiskFile for File {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = match FileExt::read_at(self, &mut bytes, position) {
            // A page that the device cannot read is damage like any other: its zeros fail their
            // checksum.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => Ok(ALIGNMENT),
            read => read,
        };
        done(read.map(|count| {
            bytes.truncate(count);
            bytes
        }))
    }

    fn write_at<'a>(&'a self, position: u64, parts: &'a [&'a [u8]]) -> Io<'a, usize> {
        let bytes = parts.concat();
        done(self.write_all_at(&bytes, position).map(|()| bytes.len()))
    }

    /// The tools write a file once, so it needs its length but no promise of space.
    fn allocate(&self, length: u64) -> Io<'_, ()> {
        done(
            self.metadata()
                .and_then(|now| self.set_len(length.max(now.len()))),
        )
    }

    fn length(&self) -> Io<'_, u64> {
        done(self.metadata().map(|it| it.len()))
    }

    fn sync(&self) -> Io<'_, ()> {
        done(self.sync_data())
    }
}
