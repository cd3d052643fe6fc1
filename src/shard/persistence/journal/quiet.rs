//! Remembers whether anyone else with little traffic has published lately.

use crate::model::time::Time;

/// How long someone counts as publishing after their last batch.
const REMEMBER_MS: u64 = 10_000;

/// `K` names a partition or a publisher.
pub struct QuietNeighbours<K> {
    /// The last to publish with no backlog, and when.
    last: Option<(K, Time)>,
    /// When any other last did.
    other_at: Time,
}

impl<K> Default for QuietNeighbours<K> {
    fn default() -> Self {
        Self {
            last: None,
            other_at: Time::ZERO,
        }
    }
}

impl<K: Copy + PartialEq> QuietNeighbours<K> {
    pub fn note(&mut self, quiet: K, now: Time) {
        self.other_at = self.neighbour_at(quiet);
        self.last = Some((quiet, now));
    }

    /// For one that has turned out to be busy, or is gone.
    pub fn forget(&mut self, key: K) {
        self.last.take_if(|(last, _)| *last == key);
    }

    pub fn is_any_beside(&self, key: K, now: Time) -> bool {
        now < self.neighbour_at(key).plus_ms(REMEMBER_MS)
    }

    fn neighbour_at(&self, key: K) -> Time {
        match self.last {
            Some((last, at)) if last != key => at,
            _ => self.other_at,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flood_gives_way_to_a_quiet_neighbour_but_not_to_itself() {
        let mut neighbours = QuietNeighbours::default();
        let at = |seconds: u64| Time::from_ms(seconds * 1000);
        neighbours.note("flood", at(100));
        assert!(!neighbours.is_any_beside("flood", at(100)));
        neighbours.note("quiet", at(101));
        neighbours.note("flood", at(102));
        neighbours.note("flood", at(103));
        assert!(neighbours.is_any_beside("flood", at(110)));
        assert!(!neighbours.is_any_beside("flood", at(111)));
        neighbours.note("quiet", at(200));
        neighbours.forget("quiet");
        assert!(!neighbours.is_any_beside("flood", at(200)));
    }
}
