//! An ordered set of small values, packed in chunks.
//!
//! Millions of messages may have an entry here each. A `BTreeSet` filled in
//! rising order leaves its nodes half empty, which would nearly double what they cost.

use std::collections::{BTreeMap, VecDeque};

const CHUNK: usize = 256;
/// A chunk grows by this many slots at a time, which bounds its slack.
const STEP: usize = 16;

pub struct SortedSet<T> {
    /// Each chunk is sorted and not empty, and lies under a key that is above the chunk before it
    /// and at most its own first value.
    chunks: BTreeMap<T, VecDeque<T>>,
    len: usize,
}

impl<T> Default for SortedSet<T> {
    fn default() -> Self {
        Self {
            chunks: BTreeMap::new(),
            len: 0,
        }
    }
}

impl<T: Ord + Copy> SortedSet<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn memory_bytes(&self) -> usize {
        (self.len + self.chunks.len() * (STEP + 4)) * size_of::<T>()
    }

    pub fn first(&self) -> Option<T> {
        self.chunks.first_key_value()?.1.front().copied()
    }

    pub fn last(&self) -> Option<T> {
        self.chunks.last_key_value()?.1.back().copied()
    }

    /// The lowest value at or above `from`.
    pub fn next_from(&self, from: T) -> Option<T> {
        let within = self.chunks.range(..=from).next_back();
        let within =
            within.and_then(|(_, chunk)| chunk.get(chunk.partition_point(|value| *value < from)));
        within
            .or_else(|| self.chunks.range(from..).next()?.1.front())
            .copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.chunks.values().flatten().copied()
    }

    /// Returns whether the value is new.
    pub fn insert(&mut self, value: T) -> bool {
        let Some((_, chunk)) = self.chunks.range_mut(..=value).next_back() else {
            let first = self
                .chunks
                .first_entry()
                .filter(|first| first.get().len() < CHUNK);
            let mut chunk = first.map(|first| first.remove()).unwrap_or_default();
            place(&mut chunk, 0, value);
            self.chunks.insert(value, chunk);
            self.len += 1;
            return true;
        };
        let Err(at) = chunk.binary_search(&value) else {
            return false;
        };
        self.len += 1;
        if chunk.len() < CHUNK {
            place(chunk, at, value);
            return true;
        }
        // Splitting where a rising run is being added leaves the chunks behind it full.
        let cut = at.max(CHUNK / 2);
        let mut upper = chunk.split_off(cut);
        if at < cut {
            place(chunk, at, value);
        } else {
            place(&mut upper, 0, value);
        }
        chunk.shrink_to_fit();
        self.chunks.insert(upper[0], upper);
        true
    }

    /// Returns whether the value was there.
    pub fn remove(&mut self, value: T) -> bool {
        let Some((&key, chunk)) = self.chunks.range_mut(..=value).next_back() else {
            return false;
        };
        let Ok(at) = chunk.binary_search(&value) else {
            return false;
        };
        chunk.remove(at);
        self.len -= 1;
        if chunk.is_empty() {
            self.chunks.remove(&key);
        } else if chunk.capacity() - chunk.len() > 4 * STEP {
            chunk.shrink_to_fit();
        }
        true
    }
}

fn place<T>(chunk: &mut VecDeque<T>, at: usize, value: T) {
    if chunk.len() == chunk.capacity() {
        chunk.reserve_exact(STEP);
    }
    chunk.insert(at, value);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;

    use super::*;
    use crate::model::property;

    const STEPS: u32 = 6000;

    /// Each step inserts the value that `value_at` makes of its number and a random value, then
    /// looks up and removes another random value.
    fn check_against_a_plain_set(value_at: fn(u32, u32) -> u32) {
        let steps = vec((0..STEPS / 2, 0..STEPS), 0..STEPS as usize);
        property::check(8, steps, |steps| {
            let mut set = SortedSet::default();
            let mut plain = BTreeSet::new();
            for (step, (random, probe)) in (0..).zip(steps) {
                let value = value_at(step, random);
                assert_eq!(set.insert(value), plain.insert(value));
                assert_eq!(set.next_from(probe), plain.range(probe..).next().copied());
                assert_eq!(set.remove(probe), plain.remove(&probe));
                assert_eq!(set.len(), plain.len());
                assert_eq!(set.first(), plain.first().copied());
                assert_eq!(set.last(), plain.last().copied());
            }
        });
    }

    #[test]
    fn agrees_with_a_plain_set_in_any_order_of_insertion() {
        check_against_a_plain_set(|_, random| random);
        check_against_a_plain_set(|step, _| step);
        check_against_a_plain_set(|step, _| STEPS - step);
    }
}
