//! One part of an offset set: a page with a bit for each offset, or a run of full pages.
//!
//! Invariant: a page that is full is a run.

use std::ops::Range;

use crate::model::ids::Offset;

pub const WORDS: usize = 64;
/// How many offsets a page covers.
pub const PAGE: u64 = WORDS as u64 * 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// Of its first page.
    number: u64,
    /// How many members it has.
    count: u64,
    /// `None` for a run.
    words: Option<Box<[u64; WORDS]>>,
}

/// One page of a chunk.
#[derive(Clone, Copy)]
pub struct PageView<'a> {
    pub number: u64,
    words: Option<&'a [u64; WORDS]>,
}

/// The words that `bits` touches, each with the mask of its part.
pub fn masks(bits: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
    let words = (bits.start / 64..bits.end.div_ceil(64)).filter(move |_| bits.start < bits.end);
    words.map(move |word| {
        let low = bits.start.saturating_sub(word * 64);
        let high = (bits.end - word * 64).min(64);
        (word as usize, (u64::MAX << low) & (u64::MAX >> (64 - high)))
    })
}

impl PageView<'_> {
    pub fn is_full(self) -> bool {
        self.words.is_none()
    }

    #[inline]
    pub fn word(self, index: usize) -> u64 {
        self.words.map_or(u64::MAX, |words| words[index])
    }

    pub fn offset(self, bit: u64) -> Offset {
        Offset(self.number * PAGE + bit)
    }

    /// The part of `range` that is in this page, as bits.
    pub fn clip(self, range: &Range<Offset>) -> Range<u64> {
        let bit = |offset: Offset| offset.0.saturating_sub(self.number * PAGE).min(PAGE);
        bit(range.start)..bit(range.end)
    }
}

impl Chunk {
    pub fn run(number: u64, pages: u64) -> Self {
        Self {
            number,
            count: pages * PAGE,
            words: None,
        }
    }

    pub fn empty_page(number: u64) -> Self {
        Self {
            number,
            count: 0,
            words: Some(Box::new([0; WORDS])),
        }
    }

    #[inline]
    pub fn number(&self) -> u64 {
        self.number
    }

    #[inline]
    pub fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub fn is_run(&self) -> bool {
        self.words.is_none()
    }

    #[inline]
    pub fn start(&self) -> Offset {
        Offset(self.number * PAGE)
    }

    #[inline]
    pub fn end(&self) -> Offset {
        self.start() + self.count.max(PAGE)
    }

    #[inline]
    pub fn page(&self, number: u64) -> PageView<'_> {
        let words = self.words.as_deref();
        PageView { number, words }
    }

    pub fn pages_in(&self, range: &Range<Offset>) -> impl Iterator<Item = PageView<'_>> + use<'_> {
        let first = self.start().max(range.start).0 / PAGE;
        let end = self.end().min(range.end).0.div_ceil(PAGE);
        (first..end).map(|number| self.page(number))
    }

    /// The chunk must cover `offset`.
    #[inline]
    pub fn contains(&self, offset: Offset) -> bool {
        let bit = offset.0 % PAGE;
        self.page(self.number).word(bit as usize / 64) >> (bit % 64) & 1 == 1
    }

    /// The first of its offsets at or after `from` that is a member, or that is not.
    pub fn find(&self, from: Offset, is_member: bool) -> Option<Offset> {
        let Some(words) = &self.words else {
            return is_member.then(|| from.max(self.start()));
        };
        let page = self.page(self.number);
        masks(page.clip(&(from..self.end()))).find_map(|(index, mask)| {
            let found = mask
                & if is_member {
                    words[index]
                } else {
                    !words[index]
                };
            (found != 0).then(|| page.offset(index as u64 * 64 + u64::from(found.trailing_zeros())))
        })
    }

    pub fn count_in(&self, range: &Range<Offset>) -> u64 {
        let part = self.start().max(range.start)..self.end().min(range.end);
        match &self.words {
            None => part.end.0.saturating_sub(part.start.0),
            Some(_) if part == (self.start()..self.end()) => self.count,
            Some(words) => masks(self.page(self.number).clip(range))
                .map(|(index, mask)| u64::from((words[index] & mask).count_ones()))
                .sum(),
        }
    }

    /// Sets bits of words, by their indexes. Returns how many are new.
    #[inline]
    pub fn insert(&mut self, added: impl Iterator<Item = (usize, u64)>) -> u64 {
        let Some(words) = &mut self.words else {
            return 0;
        };
        let before = self.count;
        for (index, bits) in added {
            self.count += u64::from((bits & !words[index]).count_ones());
            words[index] |= bits;
        }
        if self.count == PAGE {
            self.words = None;
        }
        self.count - before
    }

    /// Clears bits of a chunk that is one page. Returns how many were set.
    #[inline]
    pub fn remove(&mut self, removed: impl Iterator<Item = (usize, u64)>) -> u64 {
        debug_assert!(self.count <= PAGE);
        let words = (self.words).get_or_insert_with(|| Box::new([u64::MAX; WORDS]));
        let before = self.count;
        for (index, bits) in removed {
            self.count -= u64::from((bits & words[index]).count_ones());
            words[index] &= !bits;
        }
        before - self.count
    }

    /// Ends a run before page `number`, and returns the rest. `None` unless both parts have pages.
    pub fn split_off(&mut self, number: u64) -> Option<Self> {
        let end = self.end().0 / PAGE;
        (self.number < number && number < end).then(|| {
            self.count = (number - self.number) * PAGE;
            Self::run(number, end - number)
        })
    }

    pub fn is_continued_by(&self, next: &Self) -> bool {
        self.is_run() && next.is_run() && self.end() == next.start()
    }

    pub fn append(&mut self, next: &Self) {
        debug_assert!(self.is_continued_by(next));
        self.count += next.count;
    }
}
