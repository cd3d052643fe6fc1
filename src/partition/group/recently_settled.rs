//! The messages of a group that were settled lately and had more than one receipt. They let a late
//! ack with an older receipt be reported as stale.
//!
//! Invariant: there are at most `MAX_ENTRIES`, and they are freed `KEEP_MS` after the last one was
//! added, so an idle group keeps none.

use std::collections::VecDeque;

use crate::model::ids::Offset;
use crate::model::receipt::Token;
use crate::model::time::Time;

const MAX_ENTRIES: usize = 256;
const KEEP_MS: u64 = 15 * 60_000;

#[derive(Default)]
pub struct RecentlySettled(Option<Box<Entries>>);

#[derive(Default)]
struct Entries {
    /// Each message, with the token that acked it, if any.
    settled: VecDeque<(Offset, Option<Token>)>,
    expires_at: Time,
}

impl RecentlySettled {
    pub fn add(&mut self, offset: Offset, acked_by: Option<Token>, now: Time) {
        let entries = self.0.get_or_insert_default();
        if entries.settled.len() == MAX_ENTRIES {
            entries.settled.pop_front();
        }
        entries.settled.push_back((offset, acked_by));
        entries.expires_at = now.plus_ms(KEEP_MS);
    }

    /// Whether the message is known to have been settled under another receipt.
    pub fn was_settled_without(&self, offset: Offset, token: Token) -> bool {
        let mut settled = self.0.iter().flat_map(|it| &it.settled);
        (settled.rfind(|(other, _)| *other == offset)).is_some_and(|(_, by)| *by != Some(token))
    }

    pub fn expires_at(&self) -> Time {
        self.0.as_ref().map_or(Time::NEVER, |it| it.expires_at)
    }

    pub fn free_if_expired(&mut self, now: Time) {
        self.0.take_if(|it| it.expires_at <= now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ids::Epoch;

    #[test]
    fn entries_are_freed_only_after_the_last_one_has_expired() {
        let token = Token {
            epoch: Epoch(1),
            serial: 1,
        };
        let mut recent = RecentlySettled::default();
        recent.add(Offset(1), None, Time::ZERO);
        recent.add(Offset(2), Some(token), Time::ZERO.plus_ms(1));
        recent.free_if_expired(Time::ZERO.plus_ms(KEEP_MS));
        assert!(recent.was_settled_without(Offset(1), token));
        assert!(!recent.was_settled_without(Offset(2), token));
        recent.free_if_expired(recent.expires_at());
        assert_eq!(recent.expires_at(), Time::NEVER);
    }
}
