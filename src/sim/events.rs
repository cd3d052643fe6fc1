//! Counts the faults and rare situations that a batch of seeds has covered.

use std::collections::BTreeMap;
use std::fmt;

/// Each of these must happen at least once in a batch, or the checks that depend on it never ran.
const REQUIRED: &[&str] = &[
    "a backup during a move",
    "a backup that outlived its segments",
    "a clean stop",
    "a clock jump",
    "a close during the start of a backup",
    "a committed transaction",
    "a crash during a checkpoint",
    "a crash during a move",
    "a crash during a repair",
    "a crash during a restore",
    "a crash during recovery",
    "a delayed message that expired",
    "a delayed message that was dropped",
    "a deleted subscription",
    "a delivery held back by the rate",
    #[cfg(feature = "server")]
    "a drop after the grace period",
    #[cfg(feature = "server")]
    "a drop behind a subscriber with no credit",
    "a failed sync",
    "a full disk",
    "a leap of the clock back",
    "a leap of the clock forward",
    "a message dropped for room",
    #[cfg(feature = "server")]
    "a message kept for a ready consumer",
    "a message kept until its expiry",
    "a message routed to an alternate",
    "a message routed to several queues",
    "a power loss",
    "a publish after a restore",
    "a publish refused by a full disk",
    "a publish refused by a full queue",
    "a publish refused by the rate",
    "a purge of a group",
    "a purge of a topic",
    "a queue filled exactly to its limit",
    "a replayed dead letter",
    "a resend that was a duplicate",
    "a seek back",
    "a compacted key",
    "a tombstone that has gone",
    "a producer's commit",
    "a producer's transaction that was taken up again",
    "a producer's transaction that timed out",
    "a seek forward",
    "a short read",
    "a short write",
    "a start refused for damage",
    "a start with a lost segment",
    "a start with segments",
    "a subscription from the earliest message",
    "a subscription from the latest message",
    "a torn write",
    "a transaction into a queue with a limit",
    "a transaction with a stale receipt",
    #[cfg(feature = "server")]
    "a turn as the single active subscriber",
    "an I/O error on a segment",
    "an abandoned backup",
    "an ack by a saved receipt",
    "an answered check-back",
    "an at-most-once delivery",
    "an expired message",
    "an extended lease",
    "an incomplete backup",
];

/// Required unless every broker has one shard.
const REQUIRED_ACROSS_SHARDS: &[&str] = &[
    "a cross-shard ack",
    "a cross-shard delivery",
    "a cross-shard extension",
    "a cross-shard nack",
    "a cross-shard publish",
    #[cfg(feature = "server")]
    "a cross-shard subscription",
    "a cross-shard transaction",
    "a publish on a borrowed rate",
    "a publish on a new loan",
    "a publish on the surplus of a loan",
];

/// Required unless the number of shards is fixed.
const REQUIRED_OF_SHARD_COUNTS: &[&str] = &[
    "a change of cores",
    "a crash during a change of cores",
    "a run with 16 shards",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventCounts(BTreeMap<&'static str, u64>);

impl EventCounts {
    pub fn record(&mut self, event: &'static str) {
        *self.0.entry(event).or_default() += 1;
    }

    pub fn add(&mut self, more: &Self) {
        for (event, count) in &more.0 {
            *self.0.entry(event).or_default() += count;
        }
    }

    #[cfg(feature = "cluster")]
    pub fn count(&self, event: &str) -> u64 {
        self.0.get(event).copied().unwrap_or(0)
    }

    /// The required events that have not happened.
    pub fn missing(&self, fixed_shards: Option<usize>) -> Vec<&'static str> {
        let mut required = match fixed_shards {
            None => [REQUIRED, REQUIRED_ACROSS_SHARDS, REQUIRED_OF_SHARD_COUNTS].concat(),
            Some(1) => REQUIRED.to_vec(),
            Some(_) => [REQUIRED, REQUIRED_ACROSS_SHARDS].concat(),
        };
        required.retain(|event| !self.0.contains_key(event));
        required
    }

    pub fn assert_complete(&self, fixed_shards: Option<usize>) {
        self.assert_has(&self.missing(fixed_shards));
    }

    pub fn assert_has(&self, events: &[&str]) {
        let missing = Vec::from_iter(events.iter().filter(|it| !self.0.contains_key(*it)));
        assert!(missing.is_empty(), "these never happened: {missing:?}");
    }
}

impl fmt::Display for EventCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut events = self.0.iter();
        events.try_for_each(|(event, count)| writeln!(f, "{count:>10}  {event}"))
    }
}
