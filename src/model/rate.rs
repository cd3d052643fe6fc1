//! A rate limit that allows a burst of at most one second's worth.

use std::time::Duration;

use crate::model::time::Time;

#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    per_sec: f64,
    tokens: f64,
    filled_at: Time,
}

impl Bucket {
    pub fn new(per_sec: f64) -> Self {
        Self {
            per_sec,
            tokens: per_sec.max(1.0),
            filled_at: Time::ZERO,
        }
    }

    /// The bucket after a change of settings. One whose rate is the same keeps its level.
    pub fn reconfigured(current: Option<Self>, per_sec: Option<f64>) -> Option<Self> {
        per_sec.map(|per_sec| {
            current
                .filter(|bucket| bucket.per_sec == per_sec)
                .unwrap_or(Self::new(per_sec))
        })
    }

    /// Takes up to `wanted` tokens. With none to give, it says when there will be one.
    pub fn take(&mut self, wanted: usize, now: Time) -> Result<usize, Time> {
        self.add((now - self.filled_at).as_secs_f64() * self.per_sec);
        self.filled_at = self.filled_at.max(now);
        if self.tokens < 1.0 {
            let wait = Duration::try_from_secs_f64((1.0 - self.tokens) / self.per_sec)
                .unwrap_or(Duration::MAX);
            return Err(now + wait + Duration::from_micros(1));
        }
        let taken = wanted.min(self.tokens as usize);
        self.tokens -= taken as f64;
        Ok(taken)
    }

    pub fn is_full(&self, now: Time) -> bool {
        self.tokens + (now - self.filled_at).as_secs_f64() * self.per_sec >= self.per_sec.max(1.0)
    }

    /// How many there were when some were last taken.
    pub fn tokens(&self) -> u64 {
        self.tokens as u64
    }

    /// Takes tokens that it does not have yet, so that later takers wait for them.
    pub fn overdraw(&mut self, tokens: usize) {
        self.tokens -= tokens as f64;
    }

    pub fn refund(&mut self, tokens: usize) {
        self.add(tokens as f64);
    }

    fn add(&mut self, tokens: f64) {
        self.tokens = (self.tokens + tokens).min(self.per_sec.max(1.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_rest_saves_up_one_second_and_no_more() {
        let mut bucket = Bucket::new(10.0);
        assert_eq!(bucket.take(100, Time::from_ms(60_000)), Ok(10));
        assert_eq!(bucket.take(1, Time::from_ms(60_000)), Err(Time(60_100_001)));
        assert_eq!(bucket.take(100, Time::from_ms(60_350)), Ok(3));
    }
}
