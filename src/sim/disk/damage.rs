//! What a power loss, a flipped bit or a lost file does to stored data.

use std::rc::Rc;

use super::buffered::{
    Buffered, Changeable, Content, ContentChange, Directory, DirectoryChange, Inode, PAGE_BYTES,
    Page,
};
use crate::sim::executor::Sim;
use crate::storage::ALIGNMENT;

const SECTOR_BYTES: usize = 512;

/// Keeps a random part of the unsynced changes, and tears some of the writes that it keeps.
pub fn lose_power(sim: &Sim, directory: &mut Buffered<Directory>) {
    let survival_rate = sim.pick(&[0.0, 0.5, 0.9]);
    let survives = || sim.rng().f64() < survival_rate;
    for (_, change) in directory.unsynced.drain(..).filter(|_| survives()) {
        directory.durable.apply(&change);
    }
    directory.current = directory.durable.clone();
    for inode in directory.current.values() {
        let file = &mut *inode.borrow_mut();
        for (_, mut change) in file.unsynced.drain(..).filter(|_| survives()) {
            if let ContentChange::Write { number, page } = &mut change
                && sim.one_in(4)
            {
                tear(sim, page, file.durable.pages.get(number));
            }
            file.durable.apply(&change);
        }
        file.current = file.durable.clone();
    }
}

/// Puts the old content back in about half of the page's sectors.
fn tear(sim: &Sim, page: &mut Page, old_page: Option<&Page>) {
    let old_bytes = old_page.map_or([0; ALIGNMENT], |old| **old);
    let new_sectors = Rc::make_mut(page).chunks_mut(SECTOR_BYTES);
    for (new, old) in new_sectors.zip(old_bytes.chunks(SECTOR_BYTES)) {
        if sim.one_in(2) {
            new.copy_from_slice(old);
        }
    }
    sim.record("a torn write");
}

/// One flipped bit, which can be flipped back.
pub struct BitFlip {
    inode: Inode,
    number: u64,
    original: Page,
    flipped: Page,
}

impl BitFlip {
    /// The bit is mostly near the start of a page, where there is little padding.
    pub fn in_random_file(sim: &Sim, directory: &Directory) -> Option<Self> {
        let inode = sim.rng().choice(directory.values())?.clone();
        let pages = inode.borrow().current.pages.clone();
        let (number, original) = sim.rng().choice(pages)?;
        let mut flipped = original.clone();
        let range_bytes = sim.pick(&[32, 256, ALIGNMENT]);
        let index = sim.rng().usize(..range_bytes);
        Rc::make_mut(&mut flipped)[index] ^= 1 << sim.rng().u32(..8);
        replace_page(&mut inode.borrow_mut(), number, &original, &flipped);
        Some(Self {
            inode,
            number,
            original,
            flipped,
        })
    }

    pub fn undo(self) {
        let file = &mut self.inode.borrow_mut();
        replace_page(file, self.number, &self.flipped, &self.original);
    }
}

/// Leaves a page that has been overwritten as it is.
fn replace_page(file: &mut Buffered<Content>, number: u64, old: &Page, new: &Page) {
    for content in [&mut file.current, &mut file.durable] {
        if let Some(page) = content.pages.get_mut(&number)
            && Rc::ptr_eq(page, old)
        {
            *page = new.clone();
        }
    }
}

/// A segment that has been deleted or cut short, and a good copy of it.
pub struct LostSegment {
    pub(super) name: String,
    original: Inode,
    /// What is left of it, if it was cut short, and how many changes that had had.
    short: Option<(Inode, u64)>,
}

impl LostSegment {
    pub fn choose(sim: &Sim, directory: &mut Buffered<Directory>) -> Option<Self> {
        let files = directory.current.iter();
        let segments = Vec::from_iter(files.filter(|(name, _)| name.ends_with(".segment")));
        let (name, original) = sim.rng().choice(segments)?;
        let name = name.clone();
        let original = original.clone();
        sim.log(format_args!("{name} is lost"));
        let mut content = original.borrow().current.clone();
        let pages = sim.rng().u64(..(content.length / PAGE_BYTES).max(1));
        content.pages.split_off(&pages);
        content.length = pages * PAGE_BYTES;
        let short = Buffered {
            durable: content.clone(),
            current: content,
            ..Buffered::default()
        };
        let changes = short.next_sequence;
        let short: Option<Inode> = sim.one_in(2).then(|| Rc::new(short.into()));
        let lost = Self {
            name,
            original,
            short: short.clone().map(|inode| (inode, changes)),
        };
        lost.replace(directory, short);
        Some(lost)
    }

    /// A short file that the broker has appended to stays. That is right only if no more was cut
    /// off than an unfinished checkpoint had added, and otherwise a later read fails.
    pub fn put_back(self, directory: &mut Buffered<Directory>) {
        let short = self.short.as_ref();
        if short.is_none_or(|(inode, changes)| inode.borrow().next_sequence == *changes) {
            self.replace(directory, Some(self.original.clone()));
        }
    }

    fn replace(&self, directory: &mut Buffered<Directory>, inode: Option<Inode>) {
        let change = DirectoryChange {
            unlink: Some(self.name.clone()),
            link: inode.map(|inode| (self.name.clone(), inode)),
        };
        directory.current.apply(&change);
        directory.durable.apply(&change);
    }
}
