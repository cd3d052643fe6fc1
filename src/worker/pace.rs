//! Decides whether a handler is quick enough for its worker to fetch ahead.
//!
//! A round trip to the broker for each message would take most of a quick handler's time. But
//! messages that wait for a slow handler could be running in another worker. The estimate is an
//! exponential moving average of the handler's running time.

use std::time::Duration;

/// From here on, a round trip over a local network costs a handler less than a fifth of its time.
const QUICK_BELOW: Duration = Duration::from_millis(1);
/// Each time counts for one part in this many.
const SMOOTHING: u32 = 8;
/// So that after one very slow message, it takes only a few dozen quick ones to fetch ahead again.
const LONGEST_SAMPLE: Duration = Duration::from_secs(1);

pub struct HandlerTimeAverage {
    average: Duration,
}

impl Default for HandlerTimeAverage {
    /// A handler counts as slow until it has finished several messages.
    fn default() -> Self {
        Self {
            average: 4 * QUICK_BELOW,
        }
    }
}

impl HandlerTimeAverage {
    pub fn record(&mut self, time: Duration) {
        self.average = (self.average * (SMOOTHING - 1) + time.min(LONGEST_SAMPLE)) / SMOOTHING;
    }

    pub fn is_quick(&self) -> bool {
        self.average < QUICK_BELOW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quick_messages_until_quick(pace: &mut HandlerTimeAverage) -> usize {
        let still_slow = |_: &usize| {
            pace.record(Duration::from_micros(1));
            !pace.is_quick()
        };
        1 + (0..).take_while(still_slow).count()
    }

    #[test]
    fn one_slow_message_ends_fetching_ahead_and_a_brief_preemption_does_not() {
        let mut pace = HandlerTimeAverage::default();
        assert_eq!(quick_messages_until_quick(&mut pace), 11);
        (0..100).for_each(|_| pace.record(Duration::from_micros(1)));
        pace.record(Duration::from_millis(5));
        assert!(pace.is_quick());
        pace.record(Duration::from_secs(3600));
        assert!(!pace.is_quick());
        assert_eq!(quick_messages_until_quick(&mut pace), 37);
    }
}
