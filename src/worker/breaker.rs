//! The circuit breaker, as a state machine that is given the time.
//!
//! When a handler's dependency is down, every message fails. Pausing keeps the messages from using
//! up their attempts.

use std::time::{Duration, Instant};

use crate::model::error::Result;
use crate::model::limits;
use crate::model::receipt::Verdict;

#[derive(Clone, Debug)]
pub struct Breaker {
    threshold: Option<u32>,
    pause: Duration,
    state: BreakerState,
}

#[derive(Clone, Copy, Debug)]
enum BreakerState {
    Closed { failures: u32 },
    Open { since: Instant, is_probing: bool },
}

/// Permission to take one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerPermit {
    Ordinary,
    Probe,
}

impl Breaker {
    pub fn new(threshold: Option<u32>, pause: Duration) -> Self {
        Self {
            threshold,
            pause,
            state: BreakerState::Closed { failures: 0 },
        }
    }

    pub fn check(&self) -> Result<()> {
        limits::check_range(
            "the breaker's number of failures",
            self.threshold.unwrap_or(1).into(),
            1,
            u64::MAX,
        )
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, BreakerState::Open { .. })
    }

    pub fn admit(&mut self, now: Instant) -> Option<BreakerPermit> {
        match self.state {
            BreakerState::Closed { .. } => Some(BreakerPermit::Ordinary),
            BreakerState::Open {
                since,
                is_probing: false,
            } if now - since >= self.pause => {
                self.state = BreakerState::Open {
                    since,
                    is_probing: true,
                };
                Some(BreakerPermit::Probe)
            }
            BreakerState::Open { .. } => None,
        }
    }

    /// Returns a permit, with the verdict on its message if it leased one.
    pub fn record(&mut self, permit: BreakerPermit, verdict: Option<&Verdict>, now: Instant) {
        let has_failed = matches!(verdict, Some(Verdict::Nack(nack)) if !nack.permanent);
        let pause = BreakerState::Open {
            since: now,
            is_probing: false,
        };
        self.state = match self.state {
            // This message started before the breaker opened, so its result is out of date.
            BreakerState::Open { .. } if permit == BreakerPermit::Ordinary => return,
            _ if verdict == Some(&Verdict::Ack) => BreakerState::Closed { failures: 0 },
            BreakerState::Open { .. } if has_failed => pause,
            BreakerState::Open { since, .. } => BreakerState::Open {
                since,
                is_probing: false,
            },
            BreakerState::Closed { .. } if !has_failed => return,
            BreakerState::Closed { failures }
                if self.threshold.is_some_and(|most| failures + 1 >= most) =>
            {
                pause
            }
            BreakerState::Closed { failures } => BreakerState::Closed {
                failures: failures.saturating_add(1),
            },
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::Failure;

    const PAUSE: Duration = Duration::from_secs(5);

    #[test]
    fn only_transient_failures_in_a_row_open_it() {
        let mut breaker = Breaker::new(Some(2), PAUSE);
        let now = Instant::now();
        let transient = Failure::transient("").0;
        let permanent = Failure::permanent("").0;
        for verdict in [
            &transient,
            &Verdict::Ack,
            &transient,
            &permanent,
            &permanent,
        ] {
            breaker.record(BreakerPermit::Ordinary, Some(verdict), now);
            assert!(!breaker.is_open());
        }
        breaker.record(BreakerPermit::Ordinary, Some(&transient), now);
        breaker.record(BreakerPermit::Ordinary, Some(&Verdict::Ack), now);
        assert_eq!(breaker.admit(now + PAUSE / 2), None);
    }

    #[test]
    fn one_probe_at_a_time_decides_whether_it_closes() {
        let mut breaker = Breaker::new(Some(1), PAUSE);
        let start = Instant::now();
        let transient = Failure::transient("").0;
        breaker.record(BreakerPermit::Ordinary, Some(&transient), start);
        for verdict in [None, Some(&Failure::permanent("").0), Some(&transient)] {
            assert_eq!(
                [breaker.admit(start + PAUSE), breaker.admit(start + PAUSE)],
                [Some(BreakerPermit::Probe), None]
            );
            breaker.record(BreakerPermit::Probe, verdict, start + PAUSE);
        }
        assert_eq!(
            [
                breaker.admit(start + PAUSE),
                breaker.admit(start + PAUSE * 2)
            ],
            [None, Some(BreakerPermit::Probe)]
        );
        breaker.record(BreakerPermit::Probe, Some(&Verdict::Ack), start + PAUSE * 2);
        assert_eq!(
            breaker.admit(start + PAUSE * 2),
            Some(BreakerPermit::Ordinary)
        );
    }
}
