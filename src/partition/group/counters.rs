//! What has become of a group's messages, counted from its creation.

use crate::model::codec::{Codec, Decoded, Reader, cap_counts};
use crate::partition::record::Eviction;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub acked: u64,
    pub retries: u64,
    pub dead_lettered: u64,
    pub expired: u64,
    pub dropped: u64,
    pub purged: u64,
    /// Messages that expired, overflowed or were dead-lettered through an exchange, and that no
    /// queue took. It is only for a metric, and is not durable.
    pub lost: u64,
}

impl Counters {
    /// For messages that are not moved anywhere.
    pub fn count_evicted(&mut self, count: u64, cause: Eviction) {
        self.lost += count;
        match cause {
            Eviction::Expired => self.expired += count,
            Eviction::Overflow => self.dropped += count,
        }
    }

    fn durable(&mut self) -> [&mut u64; 6] {
        [
            &mut self.acked,
            &mut self.retries,
            &mut self.dead_lettered,
            &mut self.expired,
            &mut self.dropped,
            &mut self.purged,
        ]
    }
}

impl Codec for Counters {
    fn put(&self, out: &mut Vec<u8>) {
        let mut counters = *self;
        counters.durable().iter().for_each(|count| count.put(out));
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let mut counters = Self::default();
        for count in counters.durable() {
            *count = input.get()?;
        }
        cap_counts(counters.durable());
        Ok(counters)
    }
}
