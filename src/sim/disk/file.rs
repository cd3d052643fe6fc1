//! An open file on the simulated disk. Some of its reads and writes are short.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use super::SimDisk;
use super::buffered::{ContentChange, Inode, PAGE_BYTES};
use crate::storage::{ALIGNMENT, DiskFile, Io, Open};

pub struct SimFile {
    pub disk: SimDisk,
    pub name: String,
    pub inode: Inode,
    pub mode: Open,
}

impl SimFile {
    fn length(&self) -> u64 {
        self.inode.borrow().current.length
    }

    async fn sync_changes(&self, sequences: Range<u64>) -> io::Result<()> {
        let sync = move || {
            let outcome = self.disk.try_sync();
            let mut file = self.inode.borrow_mut();
            // An earlier write of one of these pages has been overwritten in the page cache, and
            // can no longer reach the disk.
            let unsynced = file.unsynced.iter();
            let pages: BTreeSet<_> = unsynced
                .filter(|(sequence, _)| sequences.contains(sequence))
                .filter_map(|(_, change)| change.page_number())
                .collect();
            file.unsynced.retain(|(sequence, change)| {
                let is_same_page = change.page_number().is_some_and(|it| pages.contains(&it));
                *sequence >= sequences.start || !is_same_page
            });
            match outcome {
                Ok(()) => file.sync(sequences),
                Err(_) => file.fail_sync(sequences),
            }
            outcome
        };
        self.disk.operate(sync).await
    }

    /// Returns how many of `pages` are transferred, which is usually all of them.
    fn maybe_shorten(&self, pages: usize, event: &'static str) -> usize {
        let sim = self.disk.sim();
        if pages < 2 || !sim.one_in(30) {
            return pages;
        }
        sim.record(event);
        sim.rng().usize(1..pages)
    }
}

impl DiskFile for SimFile {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Vec<u8>> {
        Box::pin(self.disk.operate(move || {
            self.disk.try_access(&self.name)?;
            let available_bytes = (length as u64).min(self.length().saturating_sub(position));
            let pages = self.maybe_shorten(available_bytes as usize / ALIGNMENT, "a short read");
            let mut bytes = vec![0; pages * ALIGNMENT];
            let first = position / PAGE_BYTES;
            let content = &self.inode.borrow().current;
            for (number, page) in content.pages.range(first..first + pages as u64) {
                let start = (number - first) as usize * ALIGNMENT;
                bytes[start..start + ALIGNMENT].copy_from_slice(&page[..]);
            }
            Ok(bytes)
        }))
    }

    fn write_at<'a>(&'a self, position: u64, parts: &'a [&'a [u8]]) -> Io<'a, usize> {
        let bytes = parts.concat();
        assert!(
            position.is_multiple_of(PAGE_BYTES) && bytes.len().is_multiple_of(ALIGNMENT),
            "direct I/O is aligned"
        );
        // Returns the sequence numbers of the pages that it has written.
        let write = self.disk.modify(move || {
            self.disk.try_access(&self.name)?;
            let room_bytes = (self.length() + self.disk.free_bytes()).saturating_sub(position);
            let pages = self
                .maybe_shorten(bytes.len() / ALIGNMENT, "a short write")
                .min(room_bytes as usize / ALIGNMENT);
            if pages == 0 {
                return Err(self.disk.no_space());
            }
            let mut file = self.inode.borrow_mut();
            let first_sequence = file.next_sequence;
            for (number, page) in (position / PAGE_BYTES..).zip(&bytes.as_chunks().0[..pages]) {
                let page = Rc::new(*page);
                file.change(ContentChange::Write { number, page });
            }
            Ok(first_sequence..file.next_sequence)
        });
        Box::pin(async move {
            let sequences = write.await?;
            let pages = (sequences.end - sequences.start) as usize;
            if self.mode == Open::WriteThrough {
                self.sync_changes(sequences).await?;
            }
            Ok(pages * ALIGNMENT)
        })
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        Box::pin(self.disk.modify(move || {
            // An allocation that fails keeps the space that it got, as on ext4.
            let granted = length.min(self.length() + self.disk.free_bytes());
            let change = ContentChange::Grow { length: granted };
            self.inode.borrow_mut().change(change);
            if granted < length {
                return Err(self.disk.no_space());
            }
            Ok(())
        }))
    }

    fn length(&self) -> Io<'_, u64> {
        Box::pin(self.disk.operate(|| Ok(self.length())))
    }

    /// A sync covers only the changes that were made before it began.
    fn sync(&self) -> Io<'_, ()> {
        let end = self.inode.borrow().next_sequence;
        Box::pin(self.sync_changes(0..end))
    }
}
