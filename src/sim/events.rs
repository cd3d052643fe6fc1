//! Counts the faults and rare situations that a batch of seeds has covered.

use std::collections::BTreeMap;

/// Each of these must happen at least once in a batch, or the checks that depend on it never ran.
const REQUIRED: &[&str] = &[
    "a backup during a move",
    "a backup that outlived its segments",
    "a change of cores",
    "a clean stop",
    "a clock jump",
    "a close during the start of a backup",
    "a committed transaction",
    "a crash during a change of cores",
    "a crash during a checkpoint",
    "a crash during a move",
    "a crash during a repair",
    "a crash during a restore",
    "a crash during recovery",
    "a delayed message that expired",
    "a delayed message that was dropped",
    "a failed sync",
    "a full disk",
    "a leap of the clock back",
    "a leap of the clock forward",
    "a power loss",
    "a publish after a restore",
    "a publish refused by a full disk",
    "a replayed dead letter",
    "a resend that was a duplicate",
    "a short read",
    "a short write",
    "a start refused for damage",
    "a start with segments",
    "a torn write",
    "a transaction with a stale receipt",
    "an abandoned backup",
    "an ack by a saved receipt",
    "an answered check-back",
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

    /// The required events that have not happened.
    pub fn missing(&self) -> Vec<&'static str> {
        let required = REQUIRED.iter().copied();
        required.filter(|it| !self.0.contains_key(it)).collect()
    }
}
