//! An offset set as it is stored: a count of entries, and the entries.
//!
//! Each starts with its distance in pages from the one before, and its kind. A partial page then has
//! a mask of its words that are not empty, a mask of those that are full, and the other words in
//! order. A run has its number of pages.

use super::OffsetSet;
use super::chunk::{Chunk, PAGE, WORDS};
use crate::model::codec::{Codec, Decoded, Malformed, Reader};
use crate::model::ids::Offset;

const FULL_PAGE: u8 = 0;
const PARTIAL_PAGE: u8 = 1;
/// Format 1 has none.
const RUN: u8 = 2;
/// So that a few damaged bytes cannot stand for a set that would take hours to go through.
const MAX_RUN_PAGES: u64 = u8::MAX as u64;

impl Codec for OffsetSet {
    fn put(&self, out: &mut Vec<u8>) {
        let pages_of = |chunk: &Chunk| (chunk.end() - chunk.start()) / PAGE;
        let entries = self
            .chunks
            .iter()
            .map(|it| pages_of(it).div_ceil(MAX_RUN_PAGES));
        entries.sum::<u64>().put(out);
        let mut expected = 0;
        for chunk in &self.chunks {
            let end = chunk.number() + pages_of(chunk);
            for number in (chunk.number()..end).step_by(MAX_RUN_PAGES as usize) {
                let pages = (end - number).min(MAX_RUN_PAGES);
                (number - expected).put(out);
                expected = number + pages;
                match pages {
                    _ if !chunk.is_run() => put_partial_page(chunk, out),
                    1 => FULL_PAGE.put(out),
                    _ => (RUN, pages as u8).put(out),
                }
            }
        }
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        const BAD_PAGE: Malformed = Malformed("a page of offsets is empty or out of range");
        let mut set = Self::default();
        let mut expected = 0_u64;
        for _ in 0..input.get::<u64>()? {
            let number = expected.saturating_add(input.get()?);
            let kind: u8 = input.get()?;
            let pages = match kind {
                FULL_PAGE | PARTIAL_PAGE => 1,
                RUN => input.get::<u8>()?.into(),
                _ => return Err(Malformed("a page of offsets is of an unknown kind")),
            };
            expected = number.saturating_add(pages);
            if expected > Offset::LIMIT.0 / PAGE {
                return Err(BAD_PAGE);
            }
            let before = set.len;
            match kind {
                PARTIAL_PAGE => set.insert_words(number, get_words(input)?.into_iter().enumerate()),
                _ => set.insert_range(Offset(number * PAGE)..Offset(expected * PAGE)),
            }
            if set.len == before {
                return Err(BAD_PAGE);
            }
        }
        Ok(set)
    }
}

fn put_partial_page(chunk: &Chunk, out: &mut Vec<u8>) {
    let page = chunk.page(chunk.number());
    let words = || (0..WORDS).map(|index| page.word(index));
    let mask_of = |test: fn(u64) -> bool| {
        let bits = words()
            .enumerate()
            .map(|(at, word)| u64::from(test(word)) << at);
        bits.sum::<u64>()
    };
    PARTIAL_PAGE.put(out);
    mask_of(|word| word != 0).put(out);
    mask_of(|word| word == u64::MAX).put(out);
    let mixed = words().filter(|word| ![0, u64::MAX].contains(word));
    out.extend(mixed.flat_map(u64::to_le_bytes));
}

fn get_words(input: &mut Reader<'_>) -> Decoded<[u64; WORDS]> {
    let used: u64 = input.get()?;
    let full: u64 = input.get()?;
    let mut words = [0; WORDS];
    for at in (0..WORDS).filter(|at| used >> at & 1 == 1) {
        words[at] = match full >> at & 1 {
            1 => u64::MAX,
            _ => u64::from_le_bytes(input.array()?),
        };
    }
    Ok(words)
}
