//! The busiest ordering keys, in constant memory.
//!
//! This is the Misra-Gries summary: a key that has more than one in `COUNTERS + 1` of the recent
//! messages is sure to be in it, and its count is never too high.

use smallvec::SmallVec;

use crate::model::stats::HotKey;
use crate::model::time::Time;

const COUNTERS: usize = 16;
/// A longer key is kept and reported as this prefix. Its checksum covers the whole key.
const MAX_KEY_BYTES: usize = 255;
const HALF_LIFE_US: u64 = 60_000_000;

#[derive(Default)]
pub struct HotKeys {
    counters: Vec<Counter>,
    /// The half-life in which the counts were last brought up to date.
    period: u64,
}

struct Counter {
    /// Compared first, since it nearly always tells keys apart.
    checksum: u64,
    count: u64,
    key: SmallVec<[u8; 24]>,
}

impl HotKeys {
    pub const EMPTY: Self = Self {
        counters: Vec::new(),
        period: 0,
    };

    fn halvings(&self, now: Time) -> u64 {
        (now.0 / HALF_LIFE_US).saturating_sub(self.period).min(63)
    }

    pub fn observe<'a>(&mut self, keys: impl Iterator<Item = &'a [u8]>, now: Time) {
        let halvings = self.halvings(now);
        if halvings > 0 {
            self.period = now.0 / HALF_LIFE_US;
            self.lower(|count| count >> halvings);
        }
        for key in keys {
            let checksum =
                std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), key);
            let key = &key[..key.len().min(MAX_KEY_BYTES)];
            let has_room = self.counters.len() < COUNTERS;
            match self
                .counters
                .iter_mut()
                .find(|counter| counter.checksum == checksum && *counter.key == *key)
            {
                Some(counter) => counter.count += 1,
                None if has_room => self.counters.push(Counter {
                    checksum,
                    count: 1,
                    key: SmallVec::from_slice(key),
                }),
                None => self.lower(|count| count - 1),
            }
        }
    }

    fn lower(&mut self, to: impl Fn(u64) -> u64) {
        self.counters.retain_mut(|counter| {
            counter.count = to(counter.count);
            counter.count > 0
        });
    }

    pub fn report(&self, now: Time) -> Vec<HotKey> {
        let hot_key = |counter: &Counter| HotKey {
            key: String::from_utf8_lossy(&counter.key).into_owned(),
            messages: counter.count >> self.halvings(now),
        };
        self.counters
            .iter()
            .map(hot_key)
            .filter(|hot| hot.messages > 0)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_keys_are_counted_apart_and_kept_as_a_prefix() {
        let prefix = "k".repeat(60_000);
        let keys = ["a", "a", "b"].map(|end| format!("{prefix}{end}"));
        let mut hot_keys = HotKeys::EMPTY;
        hot_keys.observe(keys.iter().map(String::as_bytes), Time::ZERO);
        let report = hot_keys.report(Time::ZERO);
        let found = Vec::from_iter(report.iter().map(|it| (it.key.len(), it.messages)));
        assert_eq!(found, [(MAX_KEY_BYTES, 2), (MAX_KEY_BYTES, 1)]);
    }
}
