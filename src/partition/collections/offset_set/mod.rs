//! A set of offsets, as a paged bitmap with run-length encoding. A run of full pages needs no bits,
//! so a range of any length costs almost nothing.
//!
//! Invariant: the chunks are in rising order, none is empty, and no two runs touch. So equal sets
//! have equal chunks.

mod chunk;
mod encoding;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;

pub use self::chunk::PAGE;
use self::chunk::{Chunk, PageView, WORDS, masks};
use super::lazy::Blank;
use crate::model::ids::Offset;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetSet {
    chunks: VecDeque<Chunk>,
    len: u64,
}

impl Blank for OffsetSet {
    const BLANK: &'static Self = &Self::EMPTY;
}

/// Reading.
impl OffsetSet {
    pub const EMPTY: Self = Self {
        chunks: VecDeque::new(),
        len: 0,
    };

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many partial pages and runs of full ones it has. Work on the whole set is in proportion.
    pub fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    /// What it would take if no chunk were a run.
    pub fn max_memory_bytes(&self) -> usize {
        self.chunks.len() * (size_of::<Chunk>() + size_of::<[u64; WORDS]>())
    }

    /// The place of the chunk that covers `offset`, or where it would go.
    #[inline]
    fn locate(&self, offset: Offset) -> Result<usize, usize> {
        let number = offset.0 / PAGE;
        // Pages are nearly always consecutive, so the first guess is nearly always right.
        let first = self.chunks.front().map_or(0, Chunk::number);
        let guess = number.wrapping_sub(first) as usize;
        if (self.chunks.get(guess)).is_some_and(|chunk| chunk.number() == number) {
            return Ok(guess);
        }
        let at = self.chunks.partition_point(|chunk| chunk.end() <= offset);
        match self.chunks.get(at) {
            Some(chunk) if chunk.start() <= offset => Ok(at),
            _ => Err(at),
        }
    }

    fn chunks_from(&self, offset: Offset) -> impl Iterator<Item = &Chunk> {
        let (Ok(at) | Err(at)) = self.locate(offset);
        self.chunks.range(at..)
    }

    fn chunks_in(&self, range: &Range<Offset>) -> impl Iterator<Item = &Chunk> {
        self.chunks_from(range.start)
            .take_while(|chunk| chunk.start() < range.end)
    }

    fn pages_in(&self, range: &Range<Offset>) -> impl Iterator<Item = PageView<'_>> {
        self.chunks_in(range)
            .flat_map(|chunk| chunk.pages_in(range))
    }

    /// The page of this set that covers the same offsets as `page` of another.
    fn page_like(&self, page: PageView<'_>) -> Option<PageView<'_>> {
        let at = self.locate(page.offset(0)).ok()?;
        Some(self.chunks[at].page(page.number))
    }

    #[inline]
    pub fn contains(&self, offset: Offset) -> bool {
        self.locate(offset)
            .is_ok_and(|at| self.chunks[at].contains(offset))
    }

    pub fn first(&self) -> Option<Offset> {
        self.next_from(Offset::ZERO)
    }

    /// The lowest member at or above `from`.
    #[inline]
    pub fn next_from(&self, from: Offset) -> Option<Offset> {
        if self.contains(from) {
            return Some(from);
        }
        self.chunks_from(from)
            .find_map(|chunk| chunk.find(from, true))
    }

    /// The lowest member in `range` that is not a member of `other`.
    #[inline]
    pub fn first_outside(&self, other: &Self, range: Range<Offset>) -> Option<Offset> {
        if range.is_empty() {
            return None;
        }
        self.pages_in(&range).find_map(|page| {
            let excluded = other.page_like(page);
            if excluded.is_some_and(PageView::is_full) {
                return None;
            }
            masks(page.clip(&range)).find_map(|(index, mask)| {
                let found = mask & page.word(index) & !excluded.map_or(0, |it| it.word(index));
                (found != 0)
                    .then(|| page.offset(index as u64 * 64 + u64::from(found.trailing_zeros())))
            })
        })
    }

    /// How many members are also members of `other`.
    pub fn count_common(&self, other: &Self) -> u64 {
        let count = |chunk: &Chunk| {
            let page = chunk.page(chunk.number());
            if page.is_full() {
                return other.count_in(chunk.start()..chunk.end());
            }
            let Some(peer) = other.page_like(page) else {
                return 0;
            };
            let common = (0..WORDS).map(|index| page.word(index) & peer.word(index));
            common.map(|word| u64::from(word.count_ones())).sum()
        };
        self.chunks.iter().map(count).sum()
    }

    /// The highest member below `end`.
    pub fn last_below(&self, end: Offset) -> Option<Offset> {
        let below = self.chunks.partition_point(|chunk| chunk.start() < end);
        self.chunks.range(..below).rev().find_map(|chunk| {
            let candidates = (chunk.start().0..chunk.end().min(end).0).rev();
            candidates.map(Offset).find(|it| chunk.contains(*it))
        })
    }

    /// The lowest offset in `range` that is not a member, or the range's end.
    fn next_gap(&self, range: Range<Offset>) -> Offset {
        let mut at = range.start;
        for chunk in self.chunks_from(at) {
            if chunk.start() > at || at >= range.end {
                break;
            }
            at = chunk.find(at, false).unwrap_or(chunk.end());
        }
        at.min(range.end)
    }

    pub fn iter_from(&self, from: Offset) -> impl Iterator<Item = Offset> {
        std::iter::successors(self.next_from(from), |offset| self.next_from(offset.next()))
    }

    /// The unbroken runs of members within `range`.
    pub fn runs_in(&self, range: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        let run_from = move |from| {
            let start = self.next_from(from).filter(|start| *start < range.end)?;
            Some(start..self.next_gap(start..range.end))
        };
        std::iter::successors(run_from(range.start), move |run| run_from(run.end))
    }

    pub fn count_in(&self, range: Range<Offset>) -> u64 {
        let counts = self.chunks_in(&range).map(|chunk| chunk.count_in(&range));
        counts.sum()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut common = Self::default();
        common.insert_common(self, other, Offset::ZERO..Offset::LIMIT);
        common
    }

    /// The members that are at or above `from`.
    pub fn subset_from(&self, from: Offset) -> Self {
        let mut subset = Self::default();
        subset.extend_from(self, from);
        subset
    }

    #[cfg(test)]
    pub fn is_subset(&self, other: &Self) -> bool {
        self.count_common(other) == self.len
    }
}

/// Changing.
impl OffsetSet {
    pub fn insert_range(&mut self, range: Range<Offset>) {
        let mut from = range.start;
        while from < range.end {
            let whole_pages = (range.end - from) / PAGE;
            if from.0.is_multiple_of(PAGE) && whole_pages > 0 {
                let run = Chunk::run(from.0 / PAGE, whole_pages);
                from = run.end();
                self.insert_run(run);
            } else {
                let page_end = Offset((from.0 / PAGE + 1) * PAGE);
                let bits = from.0 % PAGE..PAGE - (page_end - page_end.min(range.end));
                self.insert_words(from.0 / PAGE, masks(bits));
                from = page_end;
            }
        }
    }

    /// Adds the offsets in `range` that are members of both `one` and `other`.
    pub fn insert_common(&mut self, one: &Self, other: &Self, range: Range<Offset>) {
        for source in one.pages_in(&range) {
            let Some(peer) = other.page_like(source) else {
                continue;
            };
            let common = masks(source.clip(&range))
                .map(|(index, mask)| (index, mask & source.word(index) & peer.word(index)));
            self.insert_words(source.number, common);
        }
    }

    /// Adds the members of `other` that are at or above `from`.
    pub fn extend_from(&mut self, other: &Self, from: Offset) {
        for chunk in other.chunks_from(from) {
            let page = chunk.page(chunk.number());
            let rest = from.max(chunk.start())..chunk.end();
            if page.is_full() {
                self.insert_range(rest);
            } else {
                let words = masks(page.clip(&rest)).map(|(at, mask)| (at, mask & page.word(at)));
                self.insert_words(page.number, words);
            }
        }
    }

    /// Returns whether `offset` was a member.
    #[inline(always)]
    pub fn remove(&mut self, offset: Offset) -> bool {
        let Ok(at) = self.locate(offset) else {
            return false;
        };
        let is_member = self.chunks[at].contains(offset);
        if is_member {
            let word = ((offset.0 % PAGE) as usize / 64, 1 << (offset.0 % 64));
            self.remove_words(at, offset.0 / PAGE, [word].into_iter());
        }
        is_member
    }

    pub fn remove_range(&mut self, range: Range<Offset>) {
        let mut from = range.start;
        while let Some(member) = self.next_from(from).filter(|it| *it < range.end) {
            let number = member.0 / PAGE;
            let at = self.locate(member).expect("it is a member");
            let page = self.chunks[at].page(number);
            let bits = page.clip(&range);
            if page.is_full() && bits == (0..PAGE) {
                let end = self.chunks[at].end().min(range.end).0 / PAGE;
                let at = self.isolate(at, number..end);
                self.len -= self.chunks.remove(at).map_or(0, |run| run.count());
                from = Offset(end * PAGE);
            } else {
                self.remove_words(at, number, masks(bits));
                from = Offset((number + 1) * PAGE);
            }
        }
    }

    /// Removes the members of `other`. Returns how many of them were members.
    pub fn subtract(&mut self, other: &Self) -> u64 {
        let before = self.len;
        for chunk in &other.chunks {
            let page = chunk.page(chunk.number());
            if page.is_full() {
                self.remove_range(chunk.start()..chunk.end());
            } else if let Ok(at) = self.locate(chunk.start()) {
                let words = (0..WORDS).map(|index| (index, page.word(index)));
                self.remove_words(at, page.number, words);
            }
        }
        before - self.len
    }

    pub fn shrink(&mut self) {
        self.chunks.shrink_to_fit();
    }

    fn insert_run(&mut self, run: Chunk) {
        self.remove_range(run.start()..run.end());
        let (Ok(at) | Err(at)) = self.locate(run.start());
        self.len += run.count();
        self.chunks.insert(at, run);
        self.join_runs(at);
    }

    /// Sets bits of page `number`. Each item is a word's index and its bits.
    #[inline]
    fn insert_words(&mut self, number: u64, words: impl Iterator<Item = (usize, u64)>) {
        let mut words = words.filter(|(_, bits)| *bits != 0).peekable();
        if words.peek().is_none() {
            return;
        }
        let at = self.locate(Offset(number * PAGE)).unwrap_or_else(|at| {
            self.chunks.insert(at, Chunk::empty_page(number));
            at
        });
        self.len += self.chunks[at].insert(words);
        if self.chunks[at].is_run() {
            self.join_runs(at);
        }
    }

    /// Clears bits of page `number`, which the chunk at `at` covers. If that is a run, at least one
    /// bit must be given.
    #[inline]
    fn remove_words(&mut self, at: usize, number: u64, words: impl Iterator<Item = (usize, u64)>) {
        let at = match self.chunks[at].is_run() {
            true => self.isolate(at, number..number + 1),
            false => at,
        };
        self.len -= self.chunks[at].remove(words);
        if self.chunks[at].count() == 0 {
            self.chunks.remove(at);
        }
    }

    /// Splits the run at `at` so that `pages` are a chunk of their own. Returns its place.
    #[cold]
    fn isolate(&mut self, mut at: usize, pages: Range<u64>) -> usize {
        if let Some(after) = self.chunks[at].split_off(pages.end) {
            self.chunks.insert(at + 1, after);
        }
        if let Some(isolated) = self.chunks[at].split_off(pages.start) {
            at += 1;
            self.chunks.insert(at, isolated);
        }
        at
    }

    /// Joins the run at `at` with those that touch it.
    fn join_runs(&mut self, at: usize) {
        for later in [at + 1, at] {
            if later > 0
                && later < self.chunks.len()
                && self.chunks[later - 1].is_continued_by(&self.chunks[later])
                && let Some(run) = self.chunks.remove(later)
            {
                self.chunks[later - 1].append(&run);
            }
        }
    }
}
