//! Latency by tier. Each shard records into histograms of its own, once for a batch, and a scrape
//! adds them up.

use std::ops::AddAssign;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::blocking::lock;

/// Tiers are named by users, and each costs every shard memory and every scrape series.
const MAX_TIERS: usize = 16;
/// Stands for the tiers beyond those.
const OTHER_TIER: &str = "other";
/// Two digits are exact to 1%, and take about 26 KiB.
const DIGITS: u8 = 2;
const LONGEST_US: u64 = 3_600_000_000;

/// The upper ends of a [`Distribution`]'s buckets.
#[rustfmt::skip]
pub const BUCKET_ENDS_US: [u64; 21] = [
    50, 100, 250, 500,
    1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000, 300_000_000, 1_800_000_000,
];

/// What is timed.
#[derive(Clone, Copy, Debug)]
pub enum Latency {
    /// From a batch's first message entering the mailbox, to its confirm.
    Publish,
    /// From a message being due, to its first lease.
    Lease,
    /// From an answer being ready but for the journal's sync, to that sync.
    Sync,
}

/// One of something for each [`Latency`].
pub type ByLatency<T> = [T; 3];

/// A place among the [`Tiers`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tier(u8);

/// The tiers that topics have had since the start. Only a change of settings and a scrape take its
/// lock.
#[derive(Default)]
pub struct Tiers(Mutex<Vec<Arc<str>>>);

impl Tiers {
    pub fn find_or_add(&self, name: &str) -> Tier {
        let mut names = lock(&self.0);
        let place =
            |names: &[Arc<str>], name: &str| names.iter().position(|known| **known == *name);
        let name = if names.len() < MAX_TIERS || place(&names, name).is_some() {
            name
        } else {
            OTHER_TIER
        };
        let at = place(&names, name).unwrap_or_else(|| {
            names.push(name.into());
            names.len() - 1
        });
        Tier(at as u8)
    }

    /// In the order of their places.
    pub fn names(&self) -> Vec<Arc<str>> {
        lock(&self.0).clone()
    }
}

/// One shard's histograms, by tier. Each is made when it is first needed.
#[derive(Default)]
pub struct Latencies([ByLatency<Option<Box<Samples>>>; MAX_TIERS + 1]);

struct Samples {
    histogram: Histogram<u64>,
    sum_seconds: f64,
}

/// Samples in the buckets that a scrape shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Distribution {
    /// How many lie in each bucket, and not in an earlier one.
    pub buckets: [u64; BUCKET_ENDS_US.len()],
    pub count: u64,
    pub sum_seconds: f64,
}

impl Latencies {
    /// Counts `count` things that each took `span`.
    pub fn record(&mut self, tier: Tier, latency: Latency, span: Duration, count: u64) {
        let samples = self.0[usize::from(tier.0)][latency as usize].get_or_insert_with(|| {
            let histogram =
                Histogram::new_with_max(LONGEST_US, DIGITS).expect("the bounds are sound");
            Box::new(Samples {
                histogram,
                sum_seconds: 0.0,
            })
        });
        samples
            .histogram
            .saturating_record_n(span.as_micros() as u64, count);
        samples.sum_seconds += span.as_secs_f64() * count as f64;
    }

    /// By the place of their tier.
    pub fn distributions(&self) -> Vec<ByLatency<Distribution>> {
        let distribution = |samples: &Option<Box<Samples>>| {
            samples
                .as_deref()
                .map(Samples::bucketed)
                .unwrap_or_default()
        };
        self.0
            .iter()
            .map(|tier| tier.each_ref().map(distribution))
            .collect()
    }
}

impl Samples {
    fn bucketed(&self) -> Distribution {
        let mut start = 0;
        let buckets = BUCKET_ENDS_US.map(|end| {
            let start = std::mem::replace(&mut start, self.histogram.next_non_equivalent(end));
            self.histogram.count_between(start, end)
        });
        Distribution {
            buckets,
            count: self.histogram.len(),
            sum_seconds: self.sum_seconds,
        }
    }
}

impl AddAssign for Distribution {
    fn add_assign(&mut self, more: Self) {
        self.buckets
            .iter_mut()
            .zip(more.buckets)
            .for_each(|(bucket, more)| *bucket += more);
        self.count += more.count;
        self.sum_seconds += more.sum_seconds;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sample_lies_in_one_bucket_or_beyond_them_all() {
        let mut latencies = Latencies::default();
        for end in BUCKET_ENDS_US {
            latencies.record(Tier(1), Latency::Lease, Duration::from_micros(end), 2);
            latencies.record(
                Tier(1),
                Latency::Lease,
                Duration::from_micros(end - end / 20),
                1,
            );
        }
        latencies.record(Tier(1), Latency::Lease, Duration::from_secs(86_400), 1);
        let [publish, lease, _] = latencies.distributions()[1];
        assert_eq!(
            (lease.buckets, lease.count, publish.count),
            ([3; _], 3 * BUCKET_ENDS_US.len() as u64 + 1, 0)
        );
        assert!(lease.sum_seconds > 86_400.0);
    }

    #[test]
    fn tiers_beyond_the_limit_share_one_place() {
        let tiers = Tiers::default();
        let places = Vec::from_iter((0..100).map(|number| tiers.find_or_add(&number.to_string())));
        assert!(
            places[MAX_TIERS..]
                .iter()
                .all(|place| *place == tiers.find_or_add(OTHER_TIER))
        );
        assert_eq!(
            (tiers.find_or_add("3"), tiers.names().len()),
            (Tier(3), MAX_TIERS + 1)
        );
    }
}
