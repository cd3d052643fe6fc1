//! The dedupe keys seen within the window, oldest first.
//!
//! A key is kept as a 128-bit hash, so an entry's size does not depend on it. Entries are in chunks
//! that a checkpoint shares, and so does not copy.

use std::collections::VecDeque;
use std::rc::Rc;

use hashbrown::HashTable;
use siphasher::sip128::SipHasher13;

use crate::model::codec::{Codec, Decoded, Reader};
use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::{Stall, Turn};

const CHUNK: usize = 1024;
/// An expired key is ignored at once, so it can be removed later, together with others.
const CLEANUP_DELAY_MS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DedupeEntry {
    hash: [u8; 16],
    offset: Offset,
    at: Time,
}

pub type DedupeChunk = Rc<Vec<DedupeEntry>>;

#[derive(Default)]
pub struct Dedupe {
    /// All but the last are full.
    chunks: VecDeque<DedupeChunk>,
    /// The number of the first entry of the first chunk. Numbers wrap.
    base: u32,
    /// How many entries of the first chunk are forgotten.
    forgotten: usize,
    /// The number of each key's newest entry.
    table: HashTable<u32>,
}

/// The hash is part of the format on disk.
fn hash_of(key: &[u8]) -> [u8; 16] {
    SipHasher13::new().hash(key).as_bytes()
}

fn bucket(hash: &[u8; 16]) -> u64 {
    u128::from_le_bytes(*hash) as u64
}

fn entry(chunks: &VecDeque<DedupeChunk>, base: u32, number: u32) -> &DedupeEntry {
    let at = number.wrapping_sub(base) as usize;
    &chunks[at / CHUNK][at % CHUNK]
}

impl Dedupe {
    pub const EMPTY: Self = Self {
        chunks: VecDeque::new(),
        base: 0,
        forgotten: 0,
        table: HashTable::new(),
    };

    pub fn memory_bytes(&self) -> usize {
        let slots = self
            .chunks
            .back()
            .map_or(0, |last| (self.chunks.len() - 1) * CHUNK + last.capacity());
        slots * size_of::<DedupeEntry>() + self.table.allocation_size()
    }

    pub fn find(&self, key: &[u8]) -> Option<(Offset, Time)> {
        let hash = hash_of(key);
        let seen = |number: &u32| entry(&self.chunks, self.base, *number);
        self.table
            .find(bucket(&hash), |number| seen(number).hash == hash)
            .map(seen)
            .map(|it| (it.offset, it.at))
    }

    pub fn remember(&mut self, key: &[u8], offset: Offset, at: Time) {
        self.push(DedupeEntry {
            hash: hash_of(key),
            offset,
            at,
        });
    }

    pub fn push(&mut self, new: DedupeEntry) {
        if self.chunks.back().is_none_or(|last| last.len() == CHUNK) {
            self.chunks.push_back(Rc::default());
        }
        let full = self.chunks.len() - 1;
        let last = Rc::make_mut(&mut self.chunks[full]);
        let number = self.base.wrapping_add((full * CHUNK + last.len()) as u32);
        last.push(new);
        let hash = |number: &u32| &entry(&self.chunks, self.base, *number).hash;
        self.table
            .entry(
                bucket(&new.hash),
                |it| *hash(it) == new.hash,
                |it| bucket(hash(it)),
            )
            .insert(number);
    }

    fn oldest(&self) -> Option<&DedupeEntry> {
        self.chunks.front()?.get(self.forgotten)
    }

    pub fn next_deadline(&self, window_ms: u64) -> Time {
        self.oldest().map_or(Time::NEVER, |oldest| {
            oldest.at.plus_ms(window_ms).plus_ms(CLEANUP_DELAY_MS)
        })
    }

    pub fn forget_older_than(&mut self, window_ms: u64, turn: &mut Turn) -> Result<(), Stall> {
        while let Some(&oldest) = self
            .oldest()
            .filter(|oldest| oldest.at.plus_ms(window_ms) <= turn.now)
        {
            turn.spend()?;
            let number = self.base.wrapping_add(self.forgotten as u32);
            if let Ok(found) = self
                .table
                .find_entry(bucket(&oldest.hash), |it| *it == number)
            {
                found.remove();
            }
            self.forgotten += 1;
            if self.table.is_empty() {
                *self = Self::default();
            } else if self.forgotten == CHUNK {
                self.chunks.pop_front();
                self.base = number.wrapping_add(1);
                self.forgotten = 0;
            }
        }
        Ok(())
    }

    pub fn chunks(&self) -> Vec<DedupeChunk> {
        self.chunks.iter().cloned().collect()
    }
}

impl Codec for DedupeEntry {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.hash);
        (self.offset, self.at).put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(Self {
            hash: input.array()?,
            offset: input.get()?,
            at: input.get()?,
        })
    }
}
