//! Offset sets against plain ones.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::model::codec::{Codec, Reader};
use crate::model::property;

/// Ranges within a word, across words and across pages.
fn any_range() -> impl Strategy<Value = Range<Offset>> {
    let pages = |most: u64| (0..most).prop_map(|pages: u64| pages * PAGE);
    let start = prop_oneof![3 => 0..5 * PAGE, 1 => pages(5)];
    let length = prop_oneof![2 => 0..3_u64, 2 => 0..200_u64, 2 => 0..3 * PAGE, 1 => pages(4)];
    (start, length).prop_map(|(start, length)| Offset(start)..Offset(start + length))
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
                assert_eq!(*set, decode(&encode(set)), "equal sets have other chunks");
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
            let mut difference = one.clone();
            assert_eq!(difference.subtract(&other), common.len() as u64);
            assert_eq!(members(&difference), &plain_one - &plain_other);
            let mut union = one.clone();
            union.extend_from(&other, range.start);
            let rest = BTreeSet::from_iter(plain_other.range(range.start..).copied());
            assert_eq!(members(&union), &plain_one | &rest);
            let last = plain_one.range(..range.end).next_back().copied();
            assert_eq!(one.last_below(range.end), last);
            one.remove_range(range);
            assert_eq!(members(&one), &plain_one - &within);
        },
    );
}

fn offsets(range: Range<Offset>) -> impl Iterator<Item = Offset> {
    (range.start.0..range.end.0).map(Offset)
}

fn encode(set: &OffsetSet) -> Vec<u8> {
    let mut bytes = Vec::new();
    set.put(&mut bytes);
    bytes
}

fn decode(bytes: &[u8]) -> OffsetSet {
    Reader(bytes).get().unwrap()
}

#[test]
fn a_long_range_takes_three_chunks_and_few_bytes() {
    let mut set = OffsetSet::default();
    for start in (5..10_000_005).step_by(1000) {
        set.insert_range(Offset(start)..Offset(start + 1000));
    }
    assert_eq!((set.len(), set.chunk_count()), (10_000_000, 3));
    assert!(encode(&set).len() < 100);
    assert_eq!(decode(&encode(&set)), set);
}
