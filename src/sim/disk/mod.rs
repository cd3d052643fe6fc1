//! A simulated disk that guarantees no more than POSIX does.
//!
//! Until a sync covers it, a power loss may drop any write or tear it by sector, and may drop any
//! change to the directory, in no order. A sync that fails leaves its writes readable, and never
//! makes them durable.

mod buffered;
mod damage;
mod file;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::rc::Rc;

use self::buffered::{Buffered, ContentChange, Directory, DirectoryChange, Inode, PAGE_BYTES};
pub use self::damage::{BitFlip, LostSegment};
use self::file::SimFile;
use super::executor::Sim;
use crate::storage::{Disk, DiskFile, DiskSpace, Io, Open};

const TOTAL_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub struct SimDisk(Rc<DiskState>);

struct DiskState {
    sim: Sim,
    directory: RefCell<Buffered<Directory>>,
    latency_us: u64,
    extra_latency_us: Cell<u64>,
    is_hung: Cell<bool>,
    unhung: event_listener::Event,
    capacity_bytes: Cell<u64>,
    operations: Cell<u64>,
    /// Counts the operations that changed something.
    changes: Cell<u64>,
    /// The count of operations at which the process is to crash.
    crash_at: Cell<Option<u64>>,
    syncs_until_failure: Cell<Option<u64>>,
    has_failed_a_sync: Cell<bool>,
    /// How many of the next operations on segments and their indexes fail.
    segment_errors: Cell<u32>,
    /// The files that have been created since a segment was lost.
    created: RefCell<BTreeSet<String>>,
}

/// What the simulation can see and cause.
impl SimDisk {
    pub fn new(sim: &Sim) -> Self {
        Self(Rc::new(DiskState {
            sim: sim.clone(),
            directory: RefCell::default(),
            latency_us: sim.pick(&[20, 200, 1000]),
            extra_latency_us: Cell::new(0),
            is_hung: Cell::new(false),
            unhung: event_listener::Event::new(),
            capacity_bytes: Cell::new(TOTAL_BYTES),
            operations: Cell::new(0),
            changes: Cell::new(0),
            crash_at: Cell::new(None),
            syncs_until_failure: Cell::new(None),
            has_failed_a_sync: Cell::new(false),
            segment_errors: Cell::new(0),
            created: RefCell::default(),
        }))
    }

    pub fn operations(&self) -> u64 {
        self.0.operations.get()
    }

    pub fn changes(&self) -> u64 {
        self.0.changes.get()
    }

    pub fn has_file(&self, suffix: &str) -> bool {
        let directory = self.0.directory.borrow();
        directory.current.keys().any(|name| name.ends_with(suffix))
    }

    /// Schedules a crash after so many more operations, or cancels it.
    pub fn crash_after(&self, operations: Option<u64>) {
        let crash_at = operations.map(|more| self.operations() + more);
        self.0.crash_at.set(crash_at);
    }

    pub fn is_crash_due(&self) -> bool {
        let crash_at = self.0.crash_at.get();
        crash_at.is_some_and(|count| self.operations() >= count)
    }

    /// Schedules one failed sync after so many that succeed, or cancels it.
    pub fn fail_sync_after(&self, syncs: Option<u64>) {
        self.0.syncs_until_failure.set(syncs);
    }

    pub fn will_fail_a_sync(&self) -> bool {
        self.0.syncs_until_failure.get().is_some()
    }

    pub fn has_failed_a_sync(&self) -> bool {
        self.0.has_failed_a_sync.get()
    }

    /// Returns whether a sync has failed, and forgets it.
    pub fn take_failed_sync(&self) -> bool {
        self.0.has_failed_a_sync.take()
    }

    /// Acts as if another program had taken nearly all the free space.
    pub fn fill(&self) {
        let free_bytes = self.sim().pick(&[0, 1, 4, 40]) * PAGE_BYTES;
        self.0.capacity_bytes.set(self.used_bytes() + free_bytes);
    }

    /// Undoes [`fill`](Self::fill).
    pub fn free_space(&self) {
        self.0.capacity_bytes.set(TOTAL_BYTES);
    }

    pub fn is_nearly_full(&self) -> bool {
        self.0.capacity_bytes.get() < TOTAL_BYTES
    }

    pub fn set_extra_latency_us(&self, latency_us: u64) {
        self.0.extra_latency_us.set(latency_us);
    }

    pub fn lose_power(&self) {
        damage::lose_power(self.sim(), &mut self.0.directory.borrow_mut());
    }

    pub fn flip_a_bit(&self) -> Option<BitFlip> {
        BitFlip::in_random_file(self.sim(), &self.0.directory.borrow().current)
    }

    /// Has the next `count` operations on segments and their indexes fail, other than syncs.
    pub fn fail_segment_operations(&self, count: u32) {
        self.0.segment_errors.set(count);
    }

    pub fn will_fail_segment_operations(&self) -> bool {
        self.0.segment_errors.get() > 0
    }

    pub fn lose_a_segment(&self) -> Option<LostSegment> {
        self.0.created.take();
        LostSegment::choose(self.sim(), &mut self.0.directory.borrow_mut())
    }

    /// It may have been what a failed start left, whose name the next start has used again.
    pub fn put_back(&self, segment: LostSegment) {
        if !self.0.created.borrow().contains(&segment.name) {
            segment.put_back(&mut self.0.directory.borrow_mut());
        }
    }

    /// Deletes a random file, durably.
    pub fn lose_a_file(&self) {
        let mut directory = self.0.directory.borrow_mut();
        let unlink = self.sim().rng().choice(directory.current.keys()).cloned();
        directory.change(DirectoryChange { unlink, link: None });
        directory.sync(0..u64::MAX);
    }
}

/// What only a cluster can survive.
#[cfg(feature = "cluster")]
impl SimDisk {
    /// No operation ends while it is hung.
    pub fn set_hung(&self, is_hung: bool) {
        self.0.is_hung.set(is_hung);
        self.0.unhung.notify(usize::MAX);
    }

    /// Another disk with the files as they are now.
    pub fn copy(&self) -> Self {
        let copy = Self::new(self.sim());
        for (name, inode) in &self.0.directory.borrow().current {
            let content = &inode.borrow().current;
            copy.create(name).replace(Buffered {
                current: content.clone(),
                durable: content.clone(),
                ..Buffered::default()
            });
        }
        copy.0.directory.borrow_mut().sync(0..u64::MAX);
        copy
    }
}

/// What the broker's operations are made of.
impl SimDisk {
    fn sim(&self) -> &Sim {
        &self.0.sim
    }

    fn used_bytes(&self) -> u64 {
        let directory = self.0.directory.borrow();
        let inodes = directory.current.values();
        inodes.map(|inode| inode.borrow().current.length).sum()
    }

    fn free_bytes(&self) -> u64 {
        let capacity_bytes = self.0.capacity_bytes.get();
        capacity_bytes.saturating_sub(self.used_bytes())
    }

    /// An operation takes effect at some moment between its start and its end.
    async fn operate<T>(&self, effect: impl FnOnce() -> T) -> T {
        let latency_us = self.0.latency_us + self.0.extra_latency_us.get();
        self.sim().sleep_up_to(latency_us).await;
        while self.0.is_hung.get() {
            self.0.unhung.listen().await;
        }
        let output = effect();
        self.0.operations.update(|count| count + 1);
        self.sim().sleep_up_to(self.0.latency_us).await;
        output
    }

    async fn modify<T>(&self, effect: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let counted = || effect().inspect(|_| self.0.changes.update(|count| count + 1));
        self.operate(counted).await
    }

    fn try_sync(&self) -> io::Result<()> {
        let syncs_left = self.0.syncs_until_failure.get();
        self.fail_sync_after(syncs_left.and_then(|count| count.checked_sub(1)));
        if syncs_left != Some(0) {
            return Ok(());
        }
        self.0.has_failed_a_sync.set(true);
        self.sim().record("a failed sync");
        Err(io::Error::other("the simulated disk failed"))
    }

    fn try_access(&self, name: &str) -> io::Result<()> {
        let is_segment = name.ends_with(".segment") || name.ends_with(".index");
        if !is_segment || self.0.segment_errors.get() == 0 {
            return Ok(());
        }
        self.0.segment_errors.update(|count| count - 1);
        self.sim().log(format_args!("{name} fails"));
        self.sim().record("an I/O error on a segment");
        Err(io::Error::other("the simulated disk failed"))
    }

    fn no_space(&self) -> io::Error {
        self.sim().record("a full disk");
        io::ErrorKind::StorageFull.into()
    }

    fn find(&self, name: &str) -> io::Result<Inode> {
        let inode = self.0.directory.borrow().current.get(name).cloned();
        inode.ok_or(io::ErrorKind::NotFound.into())
    }

    fn create(&self, name: &str) -> Inode {
        self.sim().log(format_args!("{name} is created"));
        self.0.created.borrow_mut().insert(name.to_owned());
        if let Ok(inode) = self.find(name) {
            inode.borrow_mut().change(ContentChange::Truncate);
            return inode;
        }
        let inode = Inode::default();
        self.0.directory.borrow_mut().change(DirectoryChange {
            unlink: None,
            link: Some((name.to_owned(), inode.clone())),
        });
        inode
    }

    fn unlink(&self, name: &str, new_name: Option<&str>) -> io::Result<()> {
        let inode = self.find(name)?;
        self.sim().log(format_args!("{name} becomes {new_name:?}"));
        self.0.directory.borrow_mut().change(DirectoryChange {
            unlink: Some(name.to_owned()),
            link: new_name.map(|new_name| (new_name.to_owned(), inode)),
        });
        Ok(())
    }
}

impl Disk for SimDisk {
    fn path(&self) -> &Path {
        Path::new("sim")
    }

    fn open<'a>(&'a self, name: &'a str, mode: Open) -> Io<'a, Box<dyn DiskFile>> {
        Box::pin(async move {
            let inode = match mode {
                Open::Create => self.modify(|| Ok(self.create(name))).await?,
                Open::Read | Open::Write | Open::WriteThrough => {
                    self.operate(|| self.find(name)).await?
                }
            };
            if self.sim().one_in(3) {
                self.try_access(name)?;
            }
            let disk = self.clone();
            let name = name.to_owned();
            Ok(Box::new(SimFile {
                disk,
                name,
                inode,
                mode,
            }) as Box<dyn DiskFile>)
        })
    }

    fn list(&self) -> Io<'_, Vec<(String, u64)>> {
        Box::pin(self.operate(|| {
            let directory = self.0.directory.borrow();
            let files = directory.current.iter();
            Ok(files
                .map(|(name, inode)| (name.clone(), inode.borrow().current.length))
                .collect())
        }))
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        Box::pin(self.modify(move || self.unlink(from, Some(to))))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        Box::pin(self.modify(move || {
            self.try_access(name)?;
            self.unlink(name, None)
        }))
    }

    fn sync_names(&self) -> Io<'_, ()> {
        let end = self.0.directory.borrow().next_sequence;
        Box::pin(self.operate(move || {
            self.try_sync()?;
            self.0.directory.borrow_mut().sync(0..end);
            Ok(())
        }))
    }

    fn space(&self) -> Io<'_, DiskSpace> {
        Box::pin(self.operate(|| {
            Ok(DiskSpace {
                total_bytes: TOTAL_BYTES,
                free_bytes: self.free_bytes(),
            })
        }))
    }
}
