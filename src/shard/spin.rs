//! Decides whether an idle shard spins before it sleeps.
//!
//! Spinning saves a wake if work comes within the spin time, and wastes that time otherwise. So the
//! shard keeps a saturating counter of how its latest waits ended, as a branch predictor does, and
//! spins only while most of them were short.

use std::time::Duration;

const MAX_SCORE: u8 = 16;
const SPINS_FROM: u8 = MAX_SCORE / 2;
/// So it spins while more than two waits in three are short.
const LONG_WAIT_PENALTY: u8 = 2;
/// A wait is short if it takes at most this many spin times. One that ends in sleep includes the
/// time to wake, so with no margin a busy shard that had stopped spinning would not start again.
const SHORT_WAIT_SPINS: u32 = 2;

pub struct SpinPolicy {
    spin: Duration,
    is_adaptive: bool,
    score: u8,
}

impl SpinPolicy {
    pub fn new(spin: Duration, is_adaptive: bool) -> Self {
        Self {
            spin,
            is_adaptive,
            score: MAX_SCORE,
        }
    }

    pub fn next_spin(&self) -> Duration {
        match !self.is_adaptive || self.score >= SPINS_FROM {
            true => self.spin,
            false => Duration::ZERO,
        }
    }

    /// Notes how long the shard has waited for work, whether it spun or slept.
    pub fn record(&mut self, wait: Duration) {
        self.score = match wait <= self.spin * SHORT_WAIT_SPINS {
            true => (self.score + 1).min(MAX_SCORE),
            false => self.score.saturating_sub(LONG_WAIT_PENALTY),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spins_after(policy: &mut SpinPolicy, waits_us: &[u64]) -> bool {
        for wait_us in waits_us.repeat(20) {
            policy.record(Duration::from_micros(wait_us));
        }
        !policy.next_spin().is_zero()
    }

    #[test]
    fn shard_spins_only_while_most_waits_are_short() {
        let mut policy = SpinPolicy::new(Duration::from_micros(50), true);
        assert!(spins_after(&mut policy, &[10, 10, 10, 900]));
        assert!(!spins_after(&mut policy, &[900, 10]));
        assert!(spins_after(&mut policy, &[40]));
    }

    #[test]
    fn time_to_wake_does_not_keep_a_busy_shard_from_spinning() {
        let mut policy = SpinPolicy::new(Duration::from_micros(50), true);
        assert!(!spins_after(&mut policy, &[120]));
        assert!(spins_after(&mut policy, &[80]));
    }

    #[test]
    fn spin_that_was_set_is_always_used() {
        let mut policy = SpinPolicy::new(Duration::from_micros(50), false);
        assert!(spins_after(&mut policy, &[900]));
    }
}
