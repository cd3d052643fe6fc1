//! A consumer's channel: its prefetched messages, and its credit for more.
//!
//! A prefetched message is already leased, so no other consumer can have it. The prefetch depth
//! therefore follows recent demand, and surplus messages are released.

use std::collections::VecDeque;
use std::sync::Arc;

use event_listener::Event;

use crate::model::error::Error;
use crate::model::receipt::Receipt;
use crate::model::stored::StoredMessage;
use crate::wire::{Id, Operation, Request};

const MAX_FETCHED_BYTES: usize = 4 << 20;
/// Prefetched messages are released if they would last the consumers more than this many ticks, for
/// this many ticks in a row.
const SURPLUS_TICKS: usize = 4;
/// After this many frames of settlements that no caller waited for, the next may be deferred.
const UNAWAITED_BEFORE_DEFERRING: u64 = 16;
const DEFERRAL_BACKOFF: u64 = 8;

pub struct Leased {
    pub message: StoredMessage,
    pub receipt: Receipt,
    pub attempt: u32,
    pub is_settled: bool,
}

#[derive(Default)]
pub struct ConsumerChannel {
    topic: String,
    group: String,
    pub arrival: Arc<Event>,
    /// Whether the server has been asked to open it on this connection.
    is_open: bool,
    pub fetched: VecDeque<Leased>,
    pub waiting: usize,
    /// How many messages the server has pushed on this connection, and how many it may push in
    /// total.
    pushed: u64,
    limit: u64,
    /// How many were taken in this tick and in the last.
    taken: [usize; 2],
    surplus_ticks: usize,
    /// The prefetch limit from the client's settings.
    pub prefetch: usize,
    /// How many messages of the latest size fit in [`MAX_FETCHED_BYTES`].
    size_limit: usize,
    /// How many frames of settlements in a row were answered with no caller waiting.
    unawaited_settlements: u64,
    /// How often a caller has waited for a settlement that may have been deferred.
    wrong_deferrals: u32,
    /// How often the channel has failed.
    pub failures: u64,
    pub last_error: Option<Error>,
}

impl ConsumerChannel {
    pub fn new(topic: &str, group: &str, prefetch: usize) -> Self {
        Self {
            topic: topic.to_owned(),
            group: group.to_owned(),
            prefetch,
            ..Self::default()
        }
    }

    pub fn open(&mut self, id: Id, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.is_open, true) {
            Request::OpenConsumer {
                topic: self.topic.clone(),
                group: self.group.clone(),
            }
            .put_frame(id, out);
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn closed(&mut self) {
        self.is_open = false;
        self.pushed = 0;
        self.limit = 0;
    }

    pub fn note_settled(&mut self, was_awaited: bool) {
        if was_awaited {
            self.wrong_deferrals += u32::from(self.may_defer_settlements());
            self.unawaited_settlements = 0;
        } else {
            self.unawaited_settlements += 1;
        }
    }

    /// Whether the server may save a sync by confirming the next settlements a little later. It
    /// backs off exponentially, since a program that limits its unconfirmed settlements waits only
    /// when they are deferred.
    pub fn may_defer_settlements(&self) -> bool {
        let backoff = DEFERRAL_BACKOFF.saturating_pow(self.wrong_deferrals);
        self.unawaited_settlements / backoff >= UNAWAITED_BEFORE_DEFERRING
    }

    #[inline]
    pub fn take(&mut self) -> Option<Leased> {
        self.fetched.pop_front().inspect(|_| self.taken[0] += 1)
    }

    pub fn accept_pushed(&mut self, leased: Vec<Leased>) {
        let bytes: usize = leased.iter().map(|it| it.message.bytes.len()).sum();
        // An at-most-once message cannot be released, so none is prefetched.
        let can_go_back = leased.first().is_some_and(|it| !it.is_settled);
        self.size_limit = if can_go_back {
            MAX_FETCHED_BYTES * leased.len() / bytes
        } else {
            0
        };
        self.pushed += leased.len() as u64;
        self.fetched.extend(leased);
    }

    #[inline]
    fn depth(&self) -> usize {
        self.taken[0]
            .max(self.taken[1])
            .saturating_sub(1)
            .min(self.prefetch)
            .min(self.size_limit)
    }

    pub fn is_deep(&self) -> bool {
        self.depth() >= 128
    }

    #[inline]
    fn wanted_limit(&self) -> u64 {
        self.pushed + (self.waiting + self.depth()).saturating_sub(self.fetched.len()) as u64
    }

    /// Whether to send more credit. It is sent in steps of a quarter of the depth, or at once if a
    /// waiting receiver has none.
    #[inline]
    pub fn wants_credit(&self) -> bool {
        let is_starving =
            self.fetched.len() as u64 + self.limit < self.waiting as u64 + self.pushed;
        is_starving || self.wanted_limit() > self.limit + self.depth() as u64 / 4
    }

    /// Tells the server its new credit limit, which may be higher or lower than before.
    pub fn set_credit(&mut self, id: Id, out: &mut Vec<u8>) {
        if self.wanted_limit() != self.limit.max(self.pushed) {
            self.open(id, out);
            self.limit = self.wanted_limit();
            Request::Credit { limit: self.limit }.put_frame(id, out);
        }
    }

    /// Returns whether the prefetched messages and the unused credit exceed recent demand.
    pub fn tick(&mut self) -> bool {
        self.taken = [0, self.taken[0]];
        let ahead = (self.fetched.len() + self.limit.saturating_sub(self.pushed) as usize)
            .saturating_sub(self.waiting);
        self.surplus_ticks = if ahead > self.taken[1] * SURPLUS_TICKS {
            self.surplus_ticks + 1
        } else {
            0
        };
        self.surplus_ticks >= SURPLUS_TICKS
    }

    /// Removes the prefetched messages that can be released, and resets the depth to zero.
    pub fn take_releasable(&mut self) -> Vec<Leased> {
        self.taken = [0, 0];
        self.surplus_ticks = 0;
        let (settled, live): (Vec<_>, _) = self.fetched.drain(..).partition(|it| it.is_settled);
        self.fetched = settled.into();
        live
    }
}
