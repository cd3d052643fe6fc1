//! A disk that keeps no promise beyond those of POSIX.
//!
//! Until a sync covers it, any write may be dropped or torn by sector in a power loss, and any
//! change of a name may be dropped, in no order. A sync that fails leaves its writes readable, and
//! never makes them durable.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use super::executor::Sim;
use crate::storage::{ALIGNMENT, Disk, DiskFile, DiskSpace, Io, Open};

const SECTOR: usize = 512;
const PAGE: u64 = ALIGNMENT as u64;
const TOTAL_BYTES: u64 = 1 << 30;

type Page = Rc<[u8; ALIGNMENT]>;
type Inode = Rc<RefCell<Versions<Content, Change>>>;

/// What readers see, what a power loss is sure to leave, and the numbered changes between them.
#[derive(Default)]
struct Versions<State, Step> {
    current: State,
    durable: State,
    unsynced: Vec<(u64, Step)>,
    steps: u64,
}

trait Apply<Step> {
    fn apply(&mut self, step: &Step);
}

impl<State: Apply<Step>, Step> Versions<State, Step> {
    fn change(&mut self, step: Step) {
        self.current.apply(&step);
        self.unsynced.push((self.steps, step));
        self.steps += 1;
    }

    /// A sync covers only the changes that were made before it began.
    fn sync(&mut self, steps: Range<u64>, succeeds: bool) {
        let covered = self
            .unsynced
            .extract_if(.., |(number, _)| steps.contains(number));
        covered
            .filter(|_| succeeds)
            .for_each(|(_, step)| self.durable.apply(&step));
    }
}

#[derive(Clone, Default)]
struct Content {
    pages: BTreeMap<u64, Page>,
    length: u64,
}

#[derive(Default)]
enum Change {
    #[default]
    Empty,
    Grow(u64),
    Write(u64, Page),
}

impl Apply<Change> for Content {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Empty => *self = Self::default(),
            Change::Grow(length) => self.length = self.length.max(*length),
            Change::Write(number, page) => {
                self.pages.insert(*number, page.clone());
                self.length = self.length.max((number + 1) * PAGE);
            }
        }
    }
}

type Names = BTreeMap<String, Inode>;

/// A name goes, a name comes, or both at once.
#[derive(Default)]
struct Relink {
    from: Option<String>,
    to: Option<(String, Inode)>,
}

impl Apply<Relink> for Names {
    fn apply(&mut self, Relink { from, to }: &Relink) {
        from.iter().for_each(|name| drop(self.remove(name)));
        self.extend(to.clone());
    }
}

#[derive(Clone)]
pub struct SimDisk(Rc<Drive>);

pub struct Drive {
    sim: Sim,
    names: RefCell<Versions<Names, Relink>>,
    latency_us: u64,
    capacity: Cell<u64>,
    /// How many more operations finish before the process is to die.
    pub fuse: Cell<u64>,
    /// How many more syncs succeed before one fails.
    pub good_syncs: Cell<u64>,
    pub has_failed_a_sync: Cell<bool>,
    /// Counts the operations that changed anything.
    pub changes: Cell<u64>,
    pub operations: Cell<u64>,
}

impl std::ops::Deref for SimDisk {
    type Target = Drive;

    fn deref(&self) -> &Drive {
        &self.0
    }
}

/// A flipped byte, until it is fixed.
pub struct Flip {
    inode: Inode,
    number: u64,
    sound: Page,
    flipped: Page,
}

impl Flip {
    pub fn repair(self) {
        replace_page(&self.inode, self.number, &self.flipped, &self.sound);
    }
}

fn replace_page(inode: &Inode, number: u64, old: &Page, new: &Page) {
    let Versions {
        current, durable, ..
    } = &mut *inode.borrow_mut();
    let copies = [current, durable]
        .into_iter()
        .filter_map(|content| content.pages.get_mut(&number));
    copies
        .filter(|page| Rc::ptr_eq(page, old))
        .for_each(|page| *page = new.clone());
}

impl SimDisk {
    pub fn new(sim: &Sim) -> Self {
        let (names, has_failed_a_sync, changes, operations) = Default::default();
        let [capacity, fuse, good_syncs] = [TOTAL_BYTES, u64::MAX, u64::MAX].map(Cell::new);
        let (sim, latency_us) = (sim.clone(), sim.pick(&[20, 200, 1000]));
        Self(Rc::new(Drive {
            sim,
            names,
            latency_us,
            capacity,
            fuse,
            good_syncs,
            has_failed_a_sync,
            changes,
            operations,
        }))
    }
}

impl Drive {
    pub fn has_file(&self, suffix: &str) -> bool {
        self.names
            .borrow()
            .current
            .keys()
            .any(|name| name.ends_with(suffix))
    }

    fn used_bytes(&self) -> u64 {
        self.names
            .borrow()
            .current
            .values()
            .map(|inode| inode.borrow().current.length)
            .sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity.get().saturating_sub(self.used_bytes())
    }

    /// Has some other program take nearly all that is free.
    pub fn fill(&self) {
        self.capacity
            .set(self.used_bytes() + self.sim.pick(&[0, 1, 4, 40]) * PAGE);
    }

    pub fn make_room(&self) {
        self.capacity.set(TOTAL_BYTES);
    }

    pub fn is_memory_limited(&self) -> bool {
        self.capacity.get() < TOTAL_BYTES
    }

    pub fn lose_power(&self) {
        let (sim, names) = (&self.sim, &mut *self.names.borrow_mut());
        // Sometimes nearly everything survives, and sometimes nothing.
        let survival = sim.pick(&[0.0, 0.5, 0.9]);
        let survives = || sim.rng().f64() < survival;
        names
            .unsynced
            .drain(..)
            .filter(|_| survives())
            .for_each(|(_, relink)| names.durable.apply(&relink));
        names.current = names.durable.clone();
        for inode in names.current.values() {
            let Versions {
                current,
                durable,
                unsynced,
                ..
            } = &mut *inode.borrow_mut();
            for (_, mut change) in unsynced.drain(..).filter(|_| survives()) {
                if let Change::Write(number, page) = &mut change
                    && sim.one_in(4)
                {
                    let old = durable
                        .pages
                        .get(number)
                        .map_or([0; ALIGNMENT], |old| **old);
                    let sectors = Rc::make_mut(page)
                        .chunks_mut(SECTOR)
                        .zip(old.chunks(SECTOR));
                    sectors
                        .filter(|_| sim.one_in(2))
                        .for_each(|(new, old)| new.copy_from_slice(old));
                    sim.note("a torn write");
                }
                durable.apply(&change);
            }
            *current = durable.clone();
        }
    }

    /// Changes one byte of some file, mostly near the start of a page, where there is little
    /// padding.
    pub fn flip_a_byte(&self) -> Option<Flip> {
        let inode = self
            .sim
            .rng()
            .choice(self.names.borrow().current.values())?
            .clone();
        let (number, sound) = self
            .sim
            .rng()
            .choice(inode.borrow().current.pages.clone())?;
        let (mut flipped, within) = (sound.clone(), self.sim.pick(&[32, 256, ALIGNMENT]));
        let at = self.sim.rng().usize(..within);
        Rc::make_mut(&mut flipped)[at] ^= 1 << self.sim.rng().u32(..8);
        replace_page(&inode, number, &sound, &flipped);
        Some(Flip {
            inode,
            number,
            sound,
            flipped,
        })
    }

    /// Deletes some file, durably.
    pub fn lose_a_file(&self) {
        let names = &mut *self.names.borrow_mut();
        let name = self.sim.rng().choice(names.current.keys()).cloned();
        names.change(Relink {
            from: name,
            to: None,
        });
        names.sync(0..u64::MAX, true);
    }

    /// An operation takes effect at some moment between its start and its end.
    async fn operate<T>(&self, effect: impl FnOnce() -> T) -> T {
        self.sim.pause(self.latency_us).await;
        let output = effect();
        self.operations.update(|operations| operations + 1);
        self.fuse.update(|fuse| fuse.saturating_sub(1));
        self.sim.pause(self.latency_us).await;
        output
    }

    async fn modify<T>(&self, effect: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.operate(|| effect().inspect(|_| self.changes.update(|changes| changes + 1)))
            .await
    }

    fn try_sync(&self) -> io::Result<()> {
        if self
            .good_syncs
            .replace(self.good_syncs.get().wrapping_sub(1))
            > 0
        {
            return Ok(());
        }
        self.has_failed_a_sync.set(true);
        self.sim.note("a failed sync");
        Err(io::Error::other("the simulated disk failed"))
    }

    fn no_space(&self) -> io::Error {
        self.sim.note("a full disk");
        io::ErrorKind::StorageFull.into()
    }

    fn find(&self, name: &str) -> io::Result<Inode> {
        self.names
            .borrow()
            .current
            .get(name)
            .cloned()
            .ok_or(io::ErrorKind::NotFound.into())
    }

    fn create(&self, name: &str) -> Inode {
        let inode = self
            .find(name)
            .inspect(|inode| inode.borrow_mut().change(Change::Empty));
        inode.unwrap_or_else(|_| {
            let inode = Inode::default();
            self.names.borrow_mut().change(Relink {
                from: None,
                to: Some((name.to_owned(), inode.clone())),
            });
            inode
        })
    }

    fn relink(&self, from: &str, to: Option<&str>) -> io::Result<()> {
        let inode = self.find(from)?;
        self.names.borrow_mut().change(Relink {
            from: Some(from.to_owned()),
            to: to.map(|to| (to.to_owned(), inode)),
        });
        Ok(())
    }
}

impl Disk for SimDisk {
    fn path(&self) -> &Path {
        Path::new("sim")
    }

    fn open<'a>(&'a self, name: &'a str, how: Open) -> Io<'a, Box<dyn DiskFile>> {
        Box::pin(async move {
            let inode = match how {
                Open::Create => self.modify(|| Ok(self.create(name))).await?,
                Open::Read | Open::Write | Open::WriteThrough => {
                    self.operate(|| self.find(name)).await?
                }
            };
            Ok(Box::new(SimFile {
                disk: self.clone(),
                inode,
                how,
            }) as Box<dyn DiskFile>)
        })
    }

    fn list(&self) -> Io<'_, Vec<(String, u64)>> {
        let describe =
            |(name, inode): (&String, &Inode)| (name.clone(), inode.borrow().current.length);
        Box::pin(
            self.operate(move || Ok(self.names.borrow().current.iter().map(describe).collect())),
        )
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        Box::pin(self.modify(move || self.relink(from, Some(to))))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        Box::pin(self.modify(move || self.relink(name, None)))
    }

    fn sync_names(&self) -> Io<'_, ()> {
        let before = self.names.borrow().steps;
        Box::pin(self.operate(move || {
            self.try_sync()
                .map(|()| self.names.borrow_mut().sync(0..before, true))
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

struct SimFile {
    disk: SimDisk,
    inode: Inode,
    how: Open,
}

impl SimFile {
    fn length(&self) -> u64 {
        self.inode.borrow().current.length
    }

    async fn sync_steps(&self, steps: Range<u64>) -> io::Result<()> {
        let sync = move || {
            let outcome = self.disk.try_sync();
            let mut inode = self.inode.borrow_mut();
            // An earlier write of the same page has been replaced, and can no longer reach the
            // disk.
            let page = |change: &Change| {
                if let Change::Write(number, _) = change {
                    Some(*number)
                } else {
                    None
                }
            };
            let covered = inode
                .unsynced
                .iter()
                .filter(|(step, _)| steps.contains(step));
            let pages: BTreeSet<_> = covered.filter_map(|(_, change)| page(change)).collect();
            inode.unsynced.retain(|(step, it)| {
                *step >= steps.start || page(it).is_none_or(|it| !pages.contains(&it))
            });
            inode.sync(steps, outcome.is_ok());
            outcome
        };
        self.disk.operate(sync).await
    }

    /// All of `pages`, or now and then only some.
    fn transferred(&self, pages: usize, event: &'static str) -> usize {
        if pages < 2 || !self.disk.sim.one_in(30) {
            return pages;
        }
        self.disk.sim.note(event);
        self.disk.sim.rng().usize(1..pages)
    }
}

impl DiskFile for SimFile {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Vec<u8>> {
        Box::pin(self.disk.operate(move || {
            let there = (length as u64).min(self.length().saturating_sub(position)) / PAGE;
            let mut bytes = vec![0; self.transferred(there as usize, "a short read") * ALIGNMENT];
            let (first, content) = (position / PAGE, &self.inode.borrow().current);
            for (number, page) in content
                .pages
                .range(first..first + bytes.len() as u64 / PAGE)
            {
                bytes[((number - first) * PAGE) as usize..][..ALIGNMENT].copy_from_slice(&page[..]);
            }
            Ok(bytes)
        }))
    }

    fn write_at<'a>(&'a self, position: u64, bytes: &'a [u8]) -> Io<'a, usize> {
        assert!(
            position.is_multiple_of(PAGE) && bytes.len().is_multiple_of(ALIGNMENT),
            "direct I/O is aligned"
        );
        let write = self.disk.modify(move || {
            let first_step = self.inode.borrow().steps;
            let room = (self.length() + self.disk.free_bytes()).saturating_sub(position) / PAGE;
            let pages = self
                .transferred(bytes.len() / ALIGNMENT, "a short write")
                .min(room as usize);
            for (number, page) in (position / PAGE..).zip(&bytes.as_chunks().0[..pages]) {
                self.inode
                    .borrow_mut()
                    .change(Change::Write(number, Rc::new(*page)));
            }
            if pages == 0 {
                Err(self.disk.no_space())
            } else {
                Ok((first_step, pages))
            }
        });
        Box::pin(async move {
            let (first_step, pages) = write.await?;
            if self.how == Open::WriteThrough {
                self.sync_steps(first_step..first_step + pages as u64)
                    .await?;
            }
            Ok(pages * ALIGNMENT)
        })
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        Box::pin(self.disk.modify(move || {
            // One that fails keeps the space that it got, as on ext4.
            let granted = length.min(self.length() + self.disk.free_bytes());
            self.inode.borrow_mut().change(Change::Grow(granted));
            if granted < length {
                Err(self.disk.no_space())
            } else {
                Ok(())
            }
        }))
    }

    fn length(&self) -> Io<'_, u64> {
        Box::pin(self.disk.operate(|| Ok(self.length())))
    }

    fn sync(&self) -> Io<'_, ()> {
        let before = self.inode.borrow().steps;
        Box::pin(self.sync_steps(0..before))
    }
}
