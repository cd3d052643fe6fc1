//! A set of offsets, as a paged bitmap. A full page needs no bits, so long ranges cost almost
//! nothing.

use std::collections::VecDeque;
use std::ops::Range;

use super::lazy::Blank;
use crate::model::codec::{Codec, Decoded, Malformed, Reader};
use crate::model::ids::Offset;

const WORDS: usize = 64;
/// How many offsets a page covers.
pub const PAGE: u64 = WORDS as u64 * 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetSet {
    /// In rising order, and none is empty.
    pages: VecDeque<BitmapPage>,
    len: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct BitmapPage {
    number: u64,
    count: u64,
    /// `None` exactly when the page is full.
    words: Option<Box<[u64; WORDS]>>,
}

/// The words that `bits` touches, each with the mask of its part.
fn masks(bits: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
    (bits.start / 64..bits.end.div_ceil(64)).map(move |word| {
        let low = bits.start.saturating_sub(word * 64);
        let high = (bits.end - word * 64).min(64);
        (word as usize, (u64::MAX << low) & (u64::MAX >> (64 - high)))
    })
}

impl BitmapPage {
    fn word(&self, index: usize) -> u64 {
        self.words.as_ref().map_or(u64::MAX, |words| words[index])
    }

    fn offset(&self, bit: u64) -> Offset {
        Offset(self.number * PAGE + bit)
    }

    /// The part of `range` that is in this page, as bits.
    fn clip(&self, range: &Range<Offset>) -> Range<u64> {
        let bit = |offset: Offset| offset.0.saturating_sub(self.number * PAGE).min(PAGE);
        bit(range.start)..bit(range.end)
    }

    /// The first bit at or after `from` that equals `wanted`.
    fn find(&self, from: u64, wanted: bool) -> Option<u64> {
        let Some(words) = &self.words else {
            return wanted.then_some(from);
        };
        masks(from..PAGE).find_map(|(index, mask)| {
            let found = mask & if wanted { words[index] } else { !words[index] };
            (found != 0).then(|| index as u64 * 64 + u64::from(found.trailing_zeros()))
        })
    }

    /// Returns how many of `bits` are new.
    fn add_to_word(&mut self, index: usize, bits: u64) -> u64 {
        let Some(words) = &mut self.words else {
            return 0;
        };
        let added = u64::from((bits & !words[index]).count_ones());
        words[index] |= bits;
        self.count += added;
        if self.count == PAGE {
            self.words = None;
        }
        added
    }

    fn fill(&mut self, bits: Range<u64>, value: bool) {
        let words = self
            .words
            .get_or_insert_with(|| Box::new([u64::MAX; WORDS]));
        for (index, mask) in masks(bits) {
            self.count -= u64::from((words[index] & mask).count_ones());
            words[index] &= !mask;
            if value {
                self.count += u64::from(mask.count_ones());
                words[index] |= mask;
            }
        }
        if self.count == PAGE {
            self.words = None;
        }
    }
}

impl Blank for OffsetSet {
    const BLANK: &'static Self = &Self::EMPTY;
}

impl OffsetSet {
    pub const EMPTY: Self = Self {
        pages: VecDeque::new(),
        len: 0,
    };

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What it would take if no page were full.
    pub fn max_memory_bytes(&self) -> usize {
        self.pages.len() * (size_of::<BitmapPage>() + size_of::<[u64; WORDS]>())
    }

    /// The place of the page that holds `offset`, or where it would go.
    #[inline]
    fn locate(&self, offset: Offset) -> Result<usize, usize> {
        let number = offset.0 / PAGE;
        // Pages are nearly always consecutive, so the first guess is nearly always right.
        let guess = self
            .pages
            .front()
            .map_or(0, |first| number.wrapping_sub(first.number) as usize);
        match self.pages.get(guess) {
            Some(page) if page.number == number => Ok(guess),
            _ => self.pages.binary_search_by_key(&number, |page| page.number),
        }
    }

    fn pages_from(&self, offset: Offset) -> impl Iterator<Item = &BitmapPage> {
        let (Ok(at) | Err(at)) = self.locate(offset);
        self.pages.range(at..)
    }

    #[inline]
    pub fn contains(&self, offset: Offset) -> bool {
        let bit = offset.0 % PAGE;
        self.locate(offset)
            .is_ok_and(|at| self.pages[at].word(bit as usize / 64) >> (bit % 64) & 1 == 1)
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
        let rest = from..Offset::LIMIT;
        self.pages_from(from)
            .find_map(|page| Some(page.offset(page.find(page.clip(&rest).start, true)?)))
    }

    /// The page of this set that covers the same offsets as `page` of another.
    fn page_like(&self, page: &BitmapPage) -> Option<&BitmapPage> {
        self.locate(page.offset(0)).ok().map(|at| &self.pages[at])
    }

    fn pages_in(&self, range: &Range<Offset>) -> impl Iterator<Item = &BitmapPage> {
        self.pages_from(range.start)
            .take_while(|page| page.offset(0) < range.end)
    }

    /// The lowest member in `range` that is not a member of `other`.
    #[inline]
    pub fn first_outside(&self, other: &Self, range: Range<Offset>) -> Option<Offset> {
        if range.is_empty() {
            return None;
        }
        self.pages_in(&range).find_map(|page| {
            let excluded = other.page_like(page);
            if excluded.is_some_and(|it| it.count == PAGE) {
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
        let count = |page: &BitmapPage| match other.page_like(page) {
            None => 0,
            Some(peer) if page.count.max(peer.count) == PAGE => page.count.min(peer.count),
            Some(peer) => (0..WORDS)
                .map(|index| u64::from((page.word(index) & peer.word(index)).count_ones()))
                .sum(),
        };
        self.pages.iter().map(count).sum()
    }

    /// The highest member below `end`.
    pub fn last_below(&self, end: Offset) -> Option<Offset> {
        self.pages.iter().rev().find_map(|page| {
            let is_member = |bit: &u64| page.word((bit / 64) as usize) >> (bit % 64) & 1 == 1;
            page.clip(&(Offset::ZERO..end))
                .rev()
                .find(is_member)
                .map(|bit| page.offset(bit))
        })
    }

    /// The lowest offset in `range` that is not a member, or the range's end.
    fn next_gap(&self, range: Range<Offset>) -> Offset {
        let mut at = range.start;
        for page in self.pages_from(at) {
            if page.number != at.0 / PAGE || at >= range.end {
                break;
            }
            at = page.offset(page.find(at.0 % PAGE, false).unwrap_or(PAGE));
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
        let count = |page: &BitmapPage| match page.clip(&range) {
            Range {
                start: 0,
                end: PAGE,
            } => page.count,
            bits => masks(bits)
                .map(|(index, mask)| u64::from((page.word(index) & mask).count_ones()))
                .sum(),
        };
        self.pages_in(&range).map(count).sum()
    }

    /// The place of the page that holds `offset`. The caller must leave that page with a member.
    #[inline]
    fn locate_or_add(&mut self, offset: Offset) -> usize {
        self.locate(offset).unwrap_or_else(|at| {
            let page = BitmapPage {
                number: offset.0 / PAGE,
                count: 0,
                words: Some(Box::new([0; WORDS])),
            };
            self.pages.insert(at, page);
            at
        })
    }

    /// Adds the offsets in `range` that are members of both `one` and `other`.
    pub fn insert_common(&mut self, one: &Self, other: &Self, range: Range<Offset>) {
        for source in one.pages_in(&range) {
            let Some(peer) = other.page_like(source) else {
                continue;
            };
            for (index, mask) in masks(source.clip(&range)) {
                let common = mask & source.word(index) & peer.word(index);
                if common != 0 {
                    let at = self.locate_or_add(source.offset(0));
                    self.len += self.pages[at].add_to_word(index, common);
                }
            }
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut common = Self::default();
        common.insert_common(self, other, Offset::ZERO..Offset::LIMIT);
        common
    }

    pub fn remove_range(&mut self, range: Range<Offset>) {
        let (Ok(mut at) | Err(mut at)) = self.locate(range.start);
        while let Some(page) = self.pages.get_mut(at)
            && page.offset(0) < range.end
        {
            self.len -= page.count;
            page.fill(page.clip(&range), false);
            self.len += page.count;
            if page.count == 0 {
                self.pages.remove(at);
            } else {
                at += 1;
            }
        }
    }

    pub fn insert_range(&mut self, range: Range<Offset>) {
        let mut from = range.start;
        while from < range.end {
            let at = self.locate_or_add(from);
            let page = &mut self.pages[at];
            self.len -= page.count;
            page.fill(page.clip(&range), true);
            self.len += page.count;
            from = page.offset(PAGE);
        }
    }

    /// Returns whether `offset` was a member.
    #[inline]
    pub fn remove(&mut self, offset: Offset) -> bool {
        let Ok(at) = self.locate(offset) else {
            return false;
        };
        let page = &mut self.pages[at];
        let index = (offset.0 % PAGE) as usize / 64;
        let mask = 1 << (offset.0 % 64);
        if page.word(index) & mask == 0 {
            return false;
        }
        page.words
            .get_or_insert_with(|| Box::new([u64::MAX; WORDS]))[index] &= !mask;
        page.count -= 1;
        self.len -= 1;
        if page.count == 0 {
            self.pages.remove(at);
        }
        true
    }

    /// Adds the members of `other` that are at or above `from`.
    pub fn extend_from(&mut self, other: &Self, from: Offset) {
        other
            .runs_in(from..Offset::LIMIT)
            .for_each(|run| self.insert_range(run));
    }

    /// The members that are at or above `from`.
    pub fn subset_from(&self, from: Offset) -> Self {
        let mut subset = Self::default();
        subset.extend_from(self, from);
        subset
    }

    /// The simulator calls this after every poll, so it compares whole words.
    #[cfg(test)]
    pub fn is_subset(&self, other: &Self) -> bool {
        self.pages.iter().all(|page| {
            other.locate(page.offset(0)).is_ok_and(|at| {
                let larger = &other.pages[at];
                page == larger || (0..WORDS).all(|it| page.word(it) & !larger.word(it) == 0)
            })
        })
    }

    pub fn shrink(&mut self) {
        self.pages.shrink_to_fit();
    }
}

/// Each page is stored as its distance from the one before, and whether it is partial. A partial
/// page then has a mask of its words that are not empty, a mask of those that are full, and the
/// other words in order.
impl Codec for OffsetSet {
    fn put(&self, out: &mut Vec<u8>) {
        (self.pages.len() as u64).put(out);
        let mut expected = 0;
        for page in &self.pages {
            (page.number - expected, page.words.is_some()).put(out);
            expected = page.number + 1;
            let Some(words) = &page.words else { continue };
            let mask_of = |test: fn(u64) -> bool| {
                (0..WORDS)
                    .map(|at| u64::from(test(words[at])) << at)
                    .sum::<u64>()
            };
            (mask_of(|word| word != 0), mask_of(|word| word == u64::MAX)).put(out);
            out.extend(
                words
                    .iter()
                    .filter(|word| ![0, u64::MAX].contains(word))
                    .flat_map(|word| word.to_le_bytes()),
            );
        }
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let mut set = Self::default();
        let mut expected = 0_u64;
        for _ in 0..input.get::<u64>()? {
            let gap: u64 = input.get()?;
            let is_partial: bool = input.get()?;
            let mut page = BitmapPage {
                number: expected.saturating_add(gap),
                count: PAGE,
                words: None,
            };
            if is_partial {
                let used: u64 = input.get()?;
                let full: u64 = input.get()?;
                let mut words = Box::new([0; WORDS]);
                for at in (0..WORDS).filter(|at| used >> at & 1 == 1) {
                    words[at] = if full >> at & 1 == 1 {
                        u64::MAX
                    } else {
                        u64::from_le_bytes(input.array()?)
                    };
                }
                page.count = words.iter().map(|word| u64::from(word.count_ones())).sum();
                page.words = (page.count < PAGE).then_some(words);
            }
            if page.count == 0 || page.number >= Offset::LIMIT.0 / PAGE {
                return Err(Malformed("a page of offsets is empty or out of range"));
            }
            expected = page.number + 1;
            set.len += page.count;
            set.pages.push_back(page);
        }
        Ok(set)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::model::property;

    /// Ranges within a word, across words and across pages.
    fn any_range() -> impl Strategy<Value = Range<Offset>> {
        let length = prop_oneof![0..3_u64, 0..200_u64, 0..2 * PAGE];
        (0..5 * PAGE, length).prop_map(|(start, length)| Offset(start)..Offset(start + length))
    }

    #[test]
    fn subset_has_no_offset_that_the_other_lacks() {
        let mut larger = OffsetSet::default();
        larger.insert_range(Offset(0)..Offset(PAGE + 100));
        for end in [0, PAGE, PAGE + 100, PAGE + 101, 3 * PAGE] {
            let mut set = OffsetSet::default();
            set.insert_range(Offset(end.saturating_sub(70))..Offset(end));
            assert_eq!(set.is_subset(&larger), end <= PAGE + 100);
        }
    }

    #[test]
    fn agrees_with_a_plain_set() {
        property::check(20, vec((any_range(), any::<bool>()), 0..120), |steps| {
            let mut set = OffsetSet::default();
            let mut plain = BTreeSet::new();
            for (range, is_insert) in steps {
                let expected = || plain.range(range.clone()).copied();
                assert_eq!(set.count_in(range.clone()), expected().count() as u64);
                let next = plain.range(range.start..).next().copied();
                assert_eq!(set.next_from(range.start), next);
                assert!(set.runs_in(range.clone()).flat_map(offsets).eq(expected()));
                if is_insert {
                    set.insert_range(range.clone());
                    plain.extend(offsets(range));
                } else {
                    for offset in offsets(range) {
                        assert_eq!(set.remove(offset), plain.remove(&offset));
                    }
                }
                assert_eq!(set.len(), plain.len() as u64);
            }
            let mut bytes = Vec::new();
            set.put(&mut bytes);
            assert_eq!(Reader(&bytes).get(), Ok(set));
        });
    }

    #[test]
    fn agrees_with_plain_sets_when_two_are_combined() {
        let ranges = || vec(any_range(), 0..12);
        property::check(
            60,
            (ranges(), ranges(), any_range()),
            |(ones, others, range)| {
                let [(mut one, plain_one), (other, plain_other)] = [ones, others].map(|ranges| {
                    let mut set = OffsetSet::default();
                    ranges.iter().for_each(|it| set.insert_range(it.clone()));
                    (
                        set,
                        BTreeSet::from_iter(ranges.into_iter().flat_map(offsets)),
                    )
                });
                let members = |set: &OffsetSet| {
                    let members = BTreeSet::from_iter(set.iter_from(Offset::ZERO));
                    assert_eq!(set.len(), members.len() as u64);
                    members
                };
                let common = &plain_one & &plain_other;
                assert_eq!(members(&one.intersection(&other)), common);
                assert_eq!(one.count_common(&other), common.len() as u64);
                let outside = (&plain_one - &plain_other)
                    .range(range.clone())
                    .next()
                    .copied();
                assert_eq!(one.first_outside(&other, range.clone()), outside);
                let within = BTreeSet::from_iter(offsets(range.clone()));
                let mut part = OffsetSet::default();
                part.insert_common(&one, &other, range.clone());
                assert_eq!(members(&part), &common & &within);
                one.remove_range(range);
                assert_eq!(members(&one), &plain_one - &within);
            },
        );
    }

    fn offsets(range: Range<Offset>) -> impl Iterator<Item = Offset> {
        (range.start.0..range.end.0).map(Offset)
    }
}
