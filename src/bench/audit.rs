//! Which messages arrived, and in what order.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Load;
use super::stamp::Stamp;

/// A bitset of the messages that were received from one producer.
#[derive(Clone, Default)]
pub struct SeenSet {
    words: Vec<u64>,
    highest: u64,
    pub duplicates: u64,
}

impl SeenSet {
    /// Returns whether the message came after a later one.
    #[inline]
    pub fn note(&mut self, sequence: u64) -> bool {
        let word = sequence as usize / 64;
        let bit = 1 << (sequence % 64);
        if word >= self.words.len() {
            self.words.resize(word + 1, 0);
        }
        self.duplicates += u64::from(self.words[word] & bit != 0);
        self.words[word] |= bit;
        self.highest = self.highest.max(sequence);
        sequence < self.highest
    }

    pub fn merge(&mut self, other: &Self) {
        self.words
            .resize(self.words.len().max(other.words.len()), 0);
        self.duplicates += other.duplicates;
        for (own, theirs) in self.words.iter_mut().zip(&other.words) {
            self.duplicates += u64::from((*own & theirs).count_ones());
            *own |= theirs;
        }
    }

    /// How many of the first `sent` messages were not seen.
    pub fn missing(&self, sent: u64) -> u64 {
        let is_seen = |sequence: &u64| {
            self.words
                .get(*sequence as usize / 64)
                .is_some_and(|word| word >> (sequence % 64) & 1 == 1)
        };
        sent - (0..sent).filter(is_seen).count() as u64
    }
}

/// The latest message of each key from each of its topic's producers, over all consumers.
pub struct KeyOrder {
    latest: Vec<AtomicU64>,
    topics: usize,
    producers_per_topic: usize,
}

impl KeyOrder {
    pub fn new(keys: usize, load: &Load) -> Self {
        let producers_per_topic = load.producers.div_ceil(load.topics);
        let latest = (0..keys.max(load.topics) * producers_per_topic)
            .map(|_| AtomicU64::new(0))
            .collect();
        Self {
            latest,
            topics: load.topics,
            producers_per_topic,
        }
    }

    /// Returns whether the message came after a later one of its key. It must be called before the
    /// ack.
    #[inline]
    pub fn note(&self, stamp: Stamp) -> bool {
        let slot =
            stamp.key as usize * self.producers_per_topic + stamp.producer as usize / self.topics;
        self.latest[slot].fetch_max(stamp.sequence, Relaxed) > stamp.sequence
    }
}
