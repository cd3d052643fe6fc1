//! Keeps `dropOldest` from dropping messages that a consumer is about to take.
//!
//! A partition does not always have the request of a consumer that is ready. A subscriber's next
//! request may be on its way, a request may be at the scheduler, and a library thread takes time to
//! wake and claim an offer. A request may also have to wait for the disk. Meanwhile, messages get a
//! grace period. It is limited, so that a consumer which is slower than the publishers cannot
//! switch the capacity off.

use crate::model::ids::Offset;
use crate::model::time::Time;

/// A message is kept for at least one period, and for at most two.
pub const GRACE_PERIOD_MS: u64 = 1000;

/// Which messages are within their grace period. It takes two offsets, and nothing per message.
#[derive(Clone, Copy)]
pub struct Grace {
    /// The messages below this have had a whole period.
    expired_end: Offset,
    /// The end of the committed messages when the current period began.
    period_start: Offset,
    period_ends_at: Time,
}

impl Grace {
    pub fn begin(committed: Offset, now: Time) -> Self {
        Self {
            expired_end: Offset::ZERO,
            period_start: committed,
            period_ends_at: now.plus_ms(GRACE_PERIOD_MS),
        }
    }

    /// Begins the next period, if the current one has ended.
    pub fn advance(self, committed: Offset, now: Time) -> Self {
        if now < self.period_ends_at {
            return self;
        }
        Self {
            expired_end: self.period_start,
            ..Self::begin(committed, now)
        }
    }

    pub fn expired_end(self) -> Offset {
        self.expired_end
    }

    pub fn period_ends_at(self) -> Time {
        self.period_ends_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_expires_after_one_whole_period_and_within_two() {
        let mut grace = Grace::begin(Offset::ZERO, Time::ZERO);
        // One message is committed in each millisecond.
        for now_ms in 0..5 * GRACE_PERIOD_MS {
            grace = grace.advance(Offset(now_ms), Time::from_ms(now_ms));
            let kept = now_ms - grace.expired_end().0;
            assert!((now_ms.min(GRACE_PERIOD_MS)..2 * GRACE_PERIOD_MS).contains(&kept));
        }
    }
}
