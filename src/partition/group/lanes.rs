//! The messages that are ready for delivery. The highest priority goes first. Within a priority,
//! tenants are served round-robin, and each tenant's oldest message goes first.
//!
//! A *lane* is one pair of priority and tenant. A *plain* message has neither.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::model::ids::Offset;
use crate::partition::collections::sorted_set::SortedSet;

const TENANT_BITS: u32 = 56;
const TENANT_MASK: u64 = (1 << TENANT_BITS) - 1;

/// A priority and a tenant's hash, packed so that higher priorities sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane(u64);

impl Lane {
    /// Priority 0 and no tenant.
    pub const PLAIN: Self = Self(!TENANT_MASK);

    pub fn new(priority: u8, tenant_hash: Option<u64>) -> Self {
        let tenant = tenant_hash.map_or(0, |hash| (hash & TENANT_MASK).clamp(1, TENANT_MASK - 1));
        Self(u64::from(u8::MAX - priority) << TENANT_BITS | tenant)
    }

    fn priority(self) -> Reverse<u8> {
        Reverse(u8::MAX - (self.0 >> TENANT_BITS) as u8)
    }

    fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Default)]
pub struct Lanes {
    ready: SortedSet<(Lane, Offset)>,
    /// How many of them are plain.
    plain: usize,
    /// Counts insertions.
    arrivals: u64,
    /// For each priority that has seen tenants, the lane at which the search for the next turn
    /// begins.
    turns: SmallVec<[Lane; 1]>,
    pub last_leased: Option<Lane>,
}

impl Lanes {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    pub fn len(&self) -> usize {
        self.ready.len()
    }

    pub fn plain(&self) -> usize {
        self.plain
    }

    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    pub fn memory_bytes(&self) -> usize {
        self.ready.memory_bytes()
    }

    /// Whether anything here has a priority or a tenant.
    pub fn is_ranked(&self) -> bool {
        [self.ready.first(), self.ready.last()]
            .iter()
            .flatten()
            .any(|(lane, _)| *lane != Lane::PLAIN)
    }

    /// Whether a message here goes before every plain one.
    pub fn outranks_plain(&self) -> bool {
        self.ready
            .first()
            .is_some_and(|(lane, _)| lane < Lane::PLAIN)
    }

    pub fn oldest_plain(&self) -> Option<Offset> {
        self.ready
            .next_from((Lane::PLAIN, Offset::ZERO))
            .filter(|(lane, _)| *lane == Lane::PLAIN)
            .map(|(_, at)| at)
    }

    /// The oldest message of each lane.
    pub fn heads(&self) -> impl Iterator<Item = Offset> {
        let after = |(lane, _): &(Lane, Offset)| self.ready.next_from((lane.next(), Offset::ZERO));
        std::iter::successors(self.ready.first(), after).map(|(_, offset)| offset)
    }

    pub fn insert(&mut self, lane: Lane, offset: Offset) {
        self.arrivals += 1;
        self.plain += usize::from(self.ready.insert((lane, offset)) && lane == Lane::PLAIN);
    }

    pub fn remove(&mut self, lane: Lane, offset: Offset) {
        self.plain -= usize::from(self.ready.remove((lane, offset)) && lane == Lane::PLAIN);
    }

    /// The message whose turn it is.
    pub fn peek(&self) -> Option<(Lane, Offset)> {
        let first = self.ready.first()?;
        let is_peer = |lane: &Lane| lane.priority() == first.0.priority();
        let next_in_turn = self.turns.iter().copied().find(is_peer);
        let next_in_turn = next_in_turn.and_then(|from| self.ready.next_from((from, Offset::ZERO)));
        Some(
            next_in_turn
                .filter(|(lane, _)| is_peer(lane))
                .unwrap_or(first),
        )
    }

    /// Takes out what [`Self::peek`] gave, and passes the turn on.
    pub fn serve(&mut self, lane: Lane, offset: Offset) {
        self.remove(lane, offset);
        self.give_turn_to(lane.next());
    }

    /// Undoes [`Self::serve`]. If the lane also had the last lease, the turn goes to the next lane,
    /// so that no lane is served twice while another waits.
    pub fn give_back_turn(&mut self, lane: Lane) {
        self.give_turn_to(if self.last_leased == Some(lane) {
            lane.next()
        } else {
            lane
        });
    }

    /// Makes it the turn of `lane`, or if that is empty, of the next of its priority.
    fn give_turn_to(&mut self, lane: Lane) {
        match self
            .turns
            .iter()
            .position(|turn| turn.priority() == lane.priority())
        {
            Some(at) => self.turns[at] = lane,
            None if self.is_ranked() => self.turns.push(lane),
            None => {}
        }
    }
}
