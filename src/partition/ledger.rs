//! What a group owes: its unsettled offsets, and the attempts and leases of those that have been handed out.
//!
//! This is a group's durable state, and it changes only by records. A message that was never handed out costs it
//! nothing beyond its place in `open`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use foldhash::fast::FixedState;

use super::HashMap;
use super::lazy::{Blank, Lazy};
use super::offset_set::OffsetSet;
use super::record::{Grant, MoveCause, Outcome, Return, Weighed};
use super::schedule::Seat;
use crate::model::codec::{Codec, Decoded, Malformed, Reader, cap_counts, codec_enum, codec_struct};
use crate::model::ids::Offset;
use crate::model::receipt::Token;
use crate::model::time::Time;

/// A pending move's memory, with room for a typical reason.
const MOVE_BYTES: usize = 192;

#[derive(Default)]
pub struct Ledger {
    pub open: OffsetSet,
    pub counters: Counters,
    tries: Lazy<Tries>,
}

/// Every [`Try`], and the indexes over them.
#[derive(Default)]
struct Tries {
    by_offset: HashMap<Offset, Try>,
    /// No offset at or above this has a `Try`, which spares a fresh message the look-up.
    tried_until: Offset,
    in_flight: usize,
    /// The size of the messages that are leased or moving.
    held_bytes: u64,
    /// Every lease's deadline, among those of leases that have since ended or been extended.
    deadlines: BinaryHeap<Reverse<(Time, Offset)>>,
    /// The leased messages that follow another in a run.
    followers: BTreeSet<(Token, Offset)>,
    moves: BTreeMap<u64, PendingMove>,
}

impl Blank for Tries {
    const BLANK: &'static Self = &Self {
        by_offset: HashMap::with_hasher(FixedState::with_seed(0)),
        tried_until: Offset::ZERO,
        in_flight: 0,
        held_bytes: 0,
        deadlines: BinaryHeap::new(),
        followers: BTreeSet::new(),
        moves: BTreeMap::new(),
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub acked: u64,
    pub retries: u64,
    pub dead_lettered: u64,
    pub expired: u64,
    pub dropped: u64,
    pub purged: u64,
}

/// The history of an open message that has been handed out, or is being moved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Try {
    pub phase: Phase,
    pub attempts: u32,
    pub first_at: Time,
    pub token: Token,
    pub size: u32,
    pub follows: bool,
    /// An older receipt for it exists. Not durable.
    pub is_contested: bool,
    /// A pledge has the lease, which nothing else may end. Durable only as part of that pledge.
    pub is_pinned: bool,
    /// Set once the schedule has come across the message. Not durable.
    pub seat: Option<Seat>,
    /// Its last lease asked for that. Not durable.
    pub requeues_at_back: bool,
    /// Its current lease has been extended. A checkpoint does not keep this.
    pub is_extended: bool,
    /// How often it was the oldest delivery of a consumer that closed cleanly. Not durable.
    pub clean_closes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Leased { until: Time },
    Waiting { due: Time },
    Moving { sequence: u64 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct PendingMove {
    pub offset: Offset,
    pub at: Time,
    pub cause: MoveCause,
}

impl Try {
    fn untried(size: u32) -> Self {
        let (phase, token) = (Phase::Waiting { due: Time::ZERO }, Token::default());
        Self {
            phase,
            attempts: 0,
            first_at: Time::ZERO,
            token,
            size,
            follows: false,
            is_contested: false,
            is_pinned: false,
            seat: None,
            requeues_at_back: false,
            is_extended: false,
            clean_closes: 0,
        }
    }

    pub fn is_leased(&self) -> bool {
        matches!(self.phase, Phase::Leased { .. })
    }

    pub fn is_moving(&self) -> bool {
        matches!(self.phase, Phase::Moving { .. })
    }

    pub fn is_held(&self) -> bool {
        !matches!(self.phase, Phase::Waiting { .. })
    }

    fn held_bytes(&self) -> u64 {
        if self.is_held() { self.size.into() } else { 0 }
    }
}

impl Ledger {
    #[inline]
    pub fn tried(&self, offset: Offset) -> Option<&Try> {
        if offset < self.tries.tried_until { self.tries.by_offset.get(&offset) } else { None }
    }

    /// The message's history, if `token` may still settle it.
    #[inline]
    pub fn current(&self, offset: Offset, token: Token) -> Option<&Try> {
        self.tried(offset).filter(|tried| tried.token == token && !tried.is_moving() && !tried.is_pinned)
    }

    pub fn in_flight(&self) -> usize {
        self.tries.in_flight
    }

    /// How many messages are leased or moving, and their size.
    pub fn held(&self) -> (u64, u64) {
        ((self.tries.in_flight + self.tries.moves.len()) as u64, self.tries.held_bytes)
    }

    /// How many messages have been handed out and have come back.
    pub fn waiting(&self) -> usize {
        self.tries.by_offset.len().saturating_sub(self.tries.in_flight + self.tries.moves.len())
    }

    pub fn moves(&self) -> &BTreeMap<u64, PendingMove> {
        &self.tries.moves
    }

    pub fn memory_bytes(&self) -> usize {
        self.tries.by_offset.allocation_size()
            + self.tries.deadlines.capacity() * size_of::<(Time, Offset)>()
            + self.tries.moves.len() * MOVE_BYTES
    }

    /// The leased messages after `offset` in the run that shares `token`.
    pub fn followers_of(&self, token: Token, offset: Offset) -> Vec<Offset> {
        self.tries
            .followers
            .range((token, offset.next())..(token, Offset::LIMIT))
            .map(|(_, follower)| *follower)
            .collect()
    }

    /// No lease ends before this.
    pub fn next_deadline(&self) -> Time {
        self.tries.deadlines.peek().map_or(Time::NEVER, |Reverse((until, _))| *until)
    }

    /// Takes the next deadline. It gives the lease's offset if that lease is still on.
    pub fn pop_deadline(&mut self) -> Option<Offset> {
        let Reverse((until, offset)) = self.tries.deadlines.pop()?;
        self.tried(offset).filter(|tried| tried.phase == Phase::Leased { until } && !tried.is_pinned).map(|_| offset)
    }

    pub fn set_pinned(&mut self, offset: Offset, token: Token, is_pinned: bool) {
        // Entering it anew brings back a deadline that passed while it was pinned.
        if self.tried(offset).is_some_and(|tried| tried.token == token && tried.is_leased())
            && let Some(tried) = self.take(offset)
        {
            self.enter(offset, Try { is_pinned, ..tried });
        }
    }

    pub fn set_seat(&mut self, offset: Offset, seat: Seat) {
        if let Some(tried) = self.tries.by_offset.get_mut(&offset) {
            tried.seat = Some(seat);
        }
    }

    pub fn count_clean_close(&mut self, offset: Offset) {
        if let Some(tried) = self.tries.by_offset.get_mut(&offset) {
            tried.clean_closes += 1;
        }
    }

    pub fn clear_seats(&mut self) {
        self.tries.by_offset.values_mut().for_each(|tried| tried.seat = None);
    }

    /// One past the last message that has been handed out and is still here.
    pub fn handed_until(&self) -> Offset {
        let handed = self.tries.by_offset.iter().filter(|(_, tried)| !tried.is_moving());
        handed.map(|(offset, _)| offset.next()).max().unwrap_or_default()
    }

    /// Removes a `Try` along with its place in every index.
    #[inline]
    fn take(&mut self, offset: Offset) -> Option<Try> {
        let tried = if offset < self.tries.tried_until { self.tries.by_offset.remove(&offset)? } else { return None };
        self.tries.held_bytes -= tried.held_bytes();
        match tried.phase {
            Phase::Leased { .. } => {
                self.tries.in_flight -= 1;
                if tried.follows {
                    self.tries.followers.remove(&(tried.token, offset));
                }
            }
            Phase::Moving { sequence } => drop(self.tries.moves.remove(&sequence)),
            Phase::Waiting { .. } => {}
        }
        Some(tried)
    }

    #[inline]
    fn enter(&mut self, offset: Offset, tried: Try) {
        if let Phase::Leased { until } = tried.phase {
            self.tries.in_flight += 1;
            if until != Time::NEVER {
                self.tries.deadlines.push(Reverse((until, offset)));
            }
            if tried.follows {
                self.tries.followers.insert((tried.token, offset));
            }
        }
        self.tries.held_bytes += tried.held_bytes();
        self.tries.tried_until = self.tries.tried_until.max(offset.next());
        self.tries.by_offset.insert(offset, tried);
    }

    pub fn lease(&mut self, grants: &[Grant], at: Time, until: Time) {
        self.tries.prune_deadlines();
        for &Grant { offset, size, token, follows, seat, requeues_at_back } in grants {
            if self.open.contains(offset) {
                let earlier = self.take(offset);
                let counted = earlier.filter(|earlier| earlier.attempts > 0);
                let (attempts, first_at) = counted.map_or((1, at), |it| (it.attempts.saturating_add(1), it.first_at));
                let (phase, is_contested) = (Phase::Leased { until }, earlier.is_some());
                self.enter(
                    offset,
                    Try {
                        phase,
                        attempts,
                        first_at,
                        token,
                        size,
                        follows,
                        is_contested,
                        is_pinned: false,
                        seat,
                        requeues_at_back,
                        is_extended: false,
                        clean_closes: earlier.map_or(0, |it| it.clean_closes),
                    },
                );
            }
        }
    }

    pub fn extend(&mut self, offset: Offset, until: Time) {
        self.tries.prune_deadlines();
        if let Some(tried) = self.take(offset) {
            self.enter(offset, Try { phase: Phase::Leased { until }, is_extended: true, ..tried });
        }
    }

    /// Returns the messages whose leases had no end. The broker's stop ended those, so they use no attempt.
    pub fn untie(&mut self) {
        let tied = self.tries().filter(|(_, tried)| tried.phase == Phase::Leased { until: Time::NEVER });
        for offset in Vec::from_iter(tied.map(|(offset, _)| *offset)) {
            self.requeue(offset, Time::ZERO, Return::Refund);
        }
    }

    fn tries(&self) -> impl Iterator<Item = (&Offset, &Try)> {
        self.tries.by_offset.iter()
    }

    pub fn sorted_tries(&self) -> Vec<(Offset, &Try)> {
        let mut tries = Vec::from_iter(self.tries().map(|(offset, tried)| (*offset, tried)));
        tries.sort_unstable_by_key(|(offset, _)| *offset);
        tries
    }

    pub fn requeue(&mut self, offset: Offset, due: Time, why: Return) {
        if let Some(tried) = self.take(offset) {
            let attempts = tried.attempts.saturating_sub(u32::from(why == Return::Refund));
            self.counters.retries += u64::from(why == Return::Retry);
            self.enter(offset, Try { phase: Phase::Waiting { due }, attempts, ..tried });
        }
    }

    pub fn begin_move(&mut self, (offset, size): Weighed, sequence: u64, at: Time, cause: &MoveCause) {
        if self.open.contains(offset) {
            let tried = self.take(offset).unwrap_or(Try::untried(size));
            self.enter(offset, Try { phase: Phase::Moving { sequence }, seat: None, ..tried });
            self.tries.moves.insert(sequence, PendingMove { offset, at, cause: cause.clone() });
            match cause {
                MoveCause::OutOfAttempts { .. } | MoveCause::Rejected { .. } => self.counters.dead_lettered += 1,
                MoveCause::Overflow => self.counters.dropped += 1,
                MoveCause::Expired => self.counters.expired += 1,
                MoveCause::Replay => {}
            }
        }
    }

    /// Returns whether the message was open.
    #[inline]
    pub fn close(&mut self, offset: Offset) -> bool {
        self.take(offset);
        self.open.remove(offset)
    }

    pub fn count(&mut self, outcome: Outcome, messages: u64) {
        match outcome {
            Outcome::Acked => self.counters.acked += messages,
            Outcome::Expired => self.counters.expired += messages,
            Outcome::Abandoned => self.counters.dead_lettered += messages,
            Outcome::Discarded => self.counters.purged += messages,
            Outcome::Moved | Outcome::Skipped => {}
        }
    }

    /// Starts over with `open`. Moves carry on, since their target may already have the message.
    pub fn restart(&mut self, open: OffsetSet) {
        self.open = open;
        self.tries.by_offset.retain(|_, tried| tried.is_moving());
        self.tries.moves.values().for_each(|pending| self.open.insert_range(pending.offset..pending.offset.next()));
        self.tries.in_flight = 0;
        self.tries.held_bytes = self.tries().map(|(_, tried)| tried.held_bytes()).sum();
        self.tries.deadlines.clear();
        self.tries.followers.clear();
    }

    /// Closes every message that is neither leased nor moving.
    pub fn clear(&mut self) {
        self.open = OffsetSet::default();
        self.tries.by_offset.retain(|_, tried| tried.is_held());
        self.tries.by_offset.keys().for_each(|offset| self.open.insert_range(*offset..offset.next()));
    }

    pub fn shrink(&mut self) {
        self.open.shrink();
        self.tries.release_if(|tries| {
            tries.prune_deadlines();
            tries.deadlines.shrink_to_fit();
            tries.by_offset.shrink_to_fit();
            tries.by_offset.is_empty()
        });
    }
}

impl Tries {
    /// An ack leaves its deadline behind. Clearing those out in bulk is cheaper than finding each.
    fn prune_deadlines(&mut self) {
        if self.in_flight == 0 {
            self.deadlines.clear();
        } else if self.deadlines.len() > 2 * self.in_flight + 256 {
            let is_on = |until, offset: &Offset| {
                self.by_offset.get(offset).is_some_and(|it| it.phase == Phase::Leased { until })
            };
            self.deadlines.retain(|Reverse((until, offset))| is_on(*until, offset));
        }
    }
}

codec_struct!(Counters { acked, retries, dead_lettered, expired, dropped, purged });
codec_struct!(PendingMove { offset, at, cause });
codec_enum!(Phase { 0 => Leased { until }, 1 => Waiting { due }, 2 => Moving { sequence } });

impl Codec for Ledger {
    fn put(&self, out: &mut Vec<u8>) {
        self.open.put(out);
        self.counters.put(out);
        // Sorted, so that equal states give equal bytes.
        let tries = self.sorted_tries();
        (tries.len() as u64).put(out);
        for (offset, Try { phase, attempts, first_at, token, size, follows, .. }) in tries {
            ((offset, *phase), ((*attempts, *first_at), (*token, (*size, *follows)))).put(out);
            if let Phase::Moving { sequence } = phase {
                self.tries.moves[sequence].put(out);
            }
        }
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let mut ledger = Self { open: input.get()?, counters: input.get()?, ..Self::default() };
        let Counters { acked, retries, dead_lettered, expired, dropped, purged } = &mut ledger.counters;
        cap_counts([acked, retries, dead_lettered, expired, dropped, purged]);
        for _ in 0..input.get::<u64>()? {
            let ((offset, phase), ((attempts, first_at), (token, (size, follows)))) = input.get()?;
            if offset < ledger.tries.tried_until || !ledger.open.contains(offset) {
                return Err(Malformed("an attempt is out of order, or of a settled message"));
            }
            if let Phase::Moving { sequence } = phase {
                ledger.tries.moves.insert(sequence, input.get()?);
            }
            let is_contested = attempts > 1;
            ledger.enter(
                offset,
                Try { phase, attempts, first_at, token, size, follows, is_contested, ..Try::untried(size) },
            );
        }
        Ok(ledger)
    }
}
