//! The few things that storage asks of a disk: one flat directory of files.
//!
//! Nothing is durable until it is synced: a file's bytes by [`DiskFile::sync`], and its name by
//! [`Disk::sync_names`].

use std::io;
use std::path::Path;

use futures_util::future::LocalBoxFuture;

pub type Io<'a, T> = LocalBoxFuture<'a, io::Result<T>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Read,
    Write,
    /// Each write is durable when it returns, though earlier ones through other handles need not
    /// be.
    WriteThrough,
    /// Makes the file, or empties it.
    Create,
}

#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

pub trait Disk {
    /// Where the directory is, for messages.
    fn path(&self) -> &Path;
    fn open<'a>(&'a self, name: &'a str, how: Open) -> Io<'a, Box<dyn DiskFile>>;
    /// Every file's name and length.
    fn list(&self) -> Io<'_, Vec<(String, u64)>>;
    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()>;
    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()>;
    fn sync_names(&self) -> Io<'_, ()>;
    fn space(&self) -> Io<'_, DiskSpace>;
}

/// Positions and lengths are multiples of [`ALIGNMENT`](super::ALIGNMENT), so that a disk can use
/// direct I/O.
pub trait DiskFile {
    /// May read less than asked. It reads nothing only at the end of the file.
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Vec<u8>>;
    /// Writes `parts` one after another. Only their total length is aligned. It may write less than
    /// asked, and returns how much.
    fn write_at<'a>(&'a self, position: u64, parts: &'a [&'a [u8]]) -> Io<'a, usize>;
    /// Takes space for the file's first `length` bytes.
    fn allocate(&self, length: u64) -> Io<'_, ()>;
    fn length(&self) -> Io<'_, u64>;
    fn sync(&self) -> Io<'_, ()>;
}
