//! Reads which seeds to simulate, and with how many shards, from the environment.

use std::ops::Range;

/// `TOLVA_SEEDS` is one seed, a range such as `0..10000`, or a count such as `random:10000`, which
/// stands for that many seeds from a random first one.
pub fn seeds_from_env() -> Option<Range<u64>> {
    let text = std::env::var("TOLVA_SEEDS").ok()?;
    let seeds = parse_seeds(&text).filter(|seeds| !seeds.is_empty());
    Some(seeds.unwrap_or_else(|| {
        panic!("TOLVA_SEEDS is {text:?}; use a form such as 42, 0..10000 or random:10000")
    }))
}

fn parse_seeds(text: &str) -> Option<Range<u64>> {
    if let Some((first, end)) = text.split_once("..") {
        return Some(first.parse().ok()?..end.parse().ok()?);
    }
    if let Some(count) = text.strip_prefix("random:") {
        let first = fastrand::u64(..1 << 48);
        return Some(first..first.checked_add(count.parse().ok()?)?);
    }
    let seed: u64 = text.parse().ok()?;
    Some(seed..seed.checked_add(1)?)
}

/// `TOLVA_SHARDS` gives every broker that many shards.
pub fn shards_from_env() -> Option<usize> {
    count_from_env("TOLVA_SHARDS")
}

pub fn count_from_env(name: &str) -> Option<usize> {
    let text = std::env::var(name).ok()?;
    let count = text.parse().ok().filter(|count| *count > 0);
    Some(count.unwrap_or_else(|| panic!("{name} is {text:?}; use a number from 1 up")))
}

#[test]
fn seeds_are_one_seed_or_a_range_or_a_random_range() {
    assert_eq!(parse_seeds("42"), Some(42..43));
    assert_eq!(parse_seeds("5..9"), Some(5..9));
    assert_eq!(parse_seeds("random:7").map(Iterator::count), Some(7));
    assert_eq!(parse_seeds("random"), None);
}
