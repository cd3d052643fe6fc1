//! A value that is changed in the page cache first, and made durable by a sync.
//!
//! A file's content is one such value, and the directory is another.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use crate::storage::ALIGNMENT;

pub const PAGE_BYTES: u64 = ALIGNMENT as u64;

pub type Page = Rc<[u8; ALIGNMENT]>;
pub type Inode = Rc<RefCell<Buffered<Content>>>;
pub type Directory = BTreeMap<String, Inode>;

pub trait Changeable: Default {
    type Change;

    fn apply(&mut self, change: &Self::Change);
}

pub struct Buffered<T: Changeable> {
    /// What readers see.
    pub current: T,
    /// What a power loss is sure to leave.
    pub durable: T,
    /// The changes between the two, each with its sequence number.
    pub unsynced: Vec<(u64, T::Change)>,
    pub next_sequence: u64,
}

impl<T: Changeable> Default for Buffered<T> {
    fn default() -> Self {
        Self {
            current: T::default(),
            durable: T::default(),
            unsynced: Vec::new(),
            next_sequence: 0,
        }
    }
}

impl<T: Changeable> Buffered<T> {
    pub fn change(&mut self, change: T::Change) {
        self.current.apply(&change);
        self.unsynced.push((self.next_sequence, change));
        self.next_sequence += 1;
    }

    /// Makes the changes with these sequence numbers durable.
    pub fn sync(&mut self, sequences: Range<u64>) {
        let is_covered = |(sequence, _): &mut (u64, _)| sequences.contains(sequence);
        for (_, change) in self.unsynced.extract_if(.., is_covered) {
            self.durable.apply(&change);
        }
    }

    /// After a failed sync, these changes stay readable and never become durable.
    pub fn fail_sync(&mut self, sequences: Range<u64>) {
        self.unsynced
            .retain(|(sequence, _)| !sequences.contains(sequence));
    }
}

#[derive(Clone, Default)]
pub struct Content {
    pub pages: BTreeMap<u64, Page>,
    pub length: u64,
}

pub enum ContentChange {
    Truncate,
    Grow { length: u64 },
    Write { number: u64, page: Page },
}

impl ContentChange {
    pub fn page_number(&self) -> Option<u64> {
        match self {
            Self::Write { number, .. } => Some(*number),
            Self::Truncate | Self::Grow { .. } => None,
        }
    }
}

impl Changeable for Content {
    type Change = ContentChange;

    fn apply(&mut self, change: &ContentChange) {
        match change {
            ContentChange::Truncate => *self = Self::default(),
            ContentChange::Grow { length } => self.length = self.length.max(*length),
            ContentChange::Write { number, page } => {
                self.pages.insert(*number, page.clone());
                self.length = self.length.max((number + 1) * PAGE_BYTES);
            }
        }
    }
}

/// Removes a name, adds one, or does both atomically.
pub struct DirectoryChange {
    pub unlink: Option<String>,
    pub link: Option<(String, Inode)>,
}

impl Changeable for Directory {
    type Change = DirectoryChange;

    fn apply(&mut self, change: &DirectoryChange) {
        if let Some(name) = &change.unlink {
            self.remove(name);
        }
        self.extend(change.link.clone());
    }
}
