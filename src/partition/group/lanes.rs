//! The messages that are ready for delivery. The highest priority goes first. Within a priority,
//! tenants are served round-robin, and each tenant's oldest message goes first.
//!
//! A lane has an *entry* for each message that is known to be ready. It may also have a
//! *placeholder* in an extent, which says that from there on the extent may have messages of the
//! lane that have no entry yet. A placeholder takes its turn as an entry does.
//!
//! A *paused* lane keeps its slots, and is passed over.
//!
//! Invariant: a lane has at most one placeholder in an extent.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use smallvec::SmallVec;

use crate::model::ids::Offset;
use crate::partition::collections::sorted_set::SortedSet;
use crate::partition::lane::{Lane, TenantHash};

/// An entry or a placeholder.
#[derive(Clone, Copy)]
pub struct Slot {
    pub lane: Lane,
    pub offset: Offset,
    pub is_placeholder: bool,
}

#[derive(Default)]
pub struct Lanes {
    ready: SortedSet<(Lane, Offset)>,
    /// How many of them are plain.
    plain: usize,
    placeholders: SortedSet<(Lane, Offset)>,
    /// Counts insertions.
    arrivals: u64,
    /// For each priority that has seen tenants, the lane at which the search for the next turn
    /// begins.
    turns: SmallVec<[Lane; 1]>,
    pub last_leased: Option<Lane>,
    /// It is made at the first pause.
    pauses: Option<Box<Pauses>>,
}

#[derive(Default)]
struct Pauses {
    paused: BTreeMap<TenantHash, SmallVec<[Lane; 1]>>,
    /// The other lanes that have a slot. So finding a turn costs the same however many are paused.
    open: BTreeSet<Lane>,
}

impl Pauses {
    fn is_paused(&self, lane: Lane) -> bool {
        let lanes = lane.tenant().and_then(|tenant| self.paused.get(&tenant));
        lanes.is_some_and(|it| it.contains(&lane))
    }
}

impl Lanes {
    /// Whether no slot can have a turn.
    #[inline]
    pub fn is_empty(&self) -> bool {
        (self.ready.is_empty() && self.placeholders.is_empty())
            || self.pauses.as_ref().is_some_and(|it| it.open.is_empty())
    }

    pub fn pause(&mut self, tenant: TenantHash, lane: Lane) {
        let mut pauses = self.pauses.take().unwrap_or_else(|| {
            let open = self.heads().map(|head| head.lane).collect();
            Box::new(Pauses {
                open,
                ..Pauses::default()
            })
        });
        if !pauses.is_paused(lane) {
            pauses.paused.entry(tenant).or_default().push(lane);
        }
        pauses.open.remove(&lane);
        self.pauses = Some(pauses);
    }

    pub fn resume(&mut self, tenant: TenantHash) {
        let lanes = (self.pauses.as_mut()).and_then(|it| it.paused.remove(&tenant));
        lanes
            .into_iter()
            .flatten()
            .for_each(|it| self.note_change(it));
    }

    pub fn resume_all(&mut self) {
        self.pauses = None;
    }

    /// Called when a lane may have got its first slot, or lost its last.
    #[inline]
    fn note_change(&mut self, lane: Lane) {
        if let Some(mut pauses) = self.pauses.take() {
            let has_slot = self
                .first_of_all_from(lane)
                .is_some_and(|it| it.lane == lane);
            match has_slot && !pauses.is_paused(lane) {
                true => pauses.open.insert(lane),
                false => pauses.open.remove(&lane),
            };
            self.pauses = Some(pauses);
        }
    }

    /// How many entries there are.
    pub fn len(&self) -> usize {
        self.ready.len()
    }

    pub fn plain(&self) -> usize {
        self.plain
    }

    pub fn placeholders(&self) -> usize {
        self.placeholders.len()
    }

    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    pub fn memory_bytes(&self) -> usize {
        self.ready.memory_bytes() + self.placeholders.memory_bytes()
    }

    /// Whether anything here has a priority or a tenant.
    pub fn is_ranked(&self) -> bool {
        [&self.ready, &self.placeholders]
            .iter()
            .flat_map(|set| [set.first(), set.last()])
            .flatten()
            .any(|(lane, _)| lane != Lane::PLAIN)
    }

    fn first(&self) -> Option<Slot> {
        match &self.pauses {
            None => self.first_of_all(),
            Some(pauses) => self.first_of_all_from(*pauses.open.first()?),
        }
    }

    /// The first slot of `lane`, or else of the lanes after it.
    fn first_from(&self, lane: Lane) -> Option<Slot> {
        match &self.pauses {
            None => self.first_of_all_from(lane),
            Some(pauses) => self.first_of_all_from(*pauses.open.range(lane..).next()?),
        }
    }

    fn first_of_all(&self) -> Option<Slot> {
        earlier(self.ready.first(), self.placeholders.first())
    }

    fn first_of_all_from(&self, lane: Lane) -> Option<Slot> {
        let from = (lane, Offset::ZERO);
        earlier(
            self.ready.next_from(from),
            self.placeholders.next_from(from),
        )
    }

    /// Whether a slot here goes before every plain message.
    pub fn outranks_plain(&self) -> bool {
        self.first().is_some_and(|first| first.lane < Lane::PLAIN)
    }

    pub fn oldest_plain(&self) -> Option<Offset> {
        let first = self.first_from(Lane::PLAIN)?;
        (first.lane == Lane::PLAIN).then_some(first.offset)
    }

    /// The first slot of each lane, paused or not.
    pub fn heads(&self) -> impl Iterator<Item = Slot> {
        std::iter::successors(self.first_of_all(), |head| {
            self.first_of_all_from(head.lane.next())
        })
    }

    /// Makes sure that `lane` has a placeholder in `extent`, at or before `offset`.
    pub fn add_placeholder(&mut self, lane: Lane, offset: Offset, extent: &Range<Offset>) {
        self.arrivals += 1;
        match self.placeholders.next_from((lane, extent.start)) {
            Some(old) if old <= (lane, offset) => {}
            Some(old) if old < (lane, extent.end) => {
                self.move_placeholder(lane, old.1, Some(offset))
            }
            _ => _ = self.placeholders.insert((lane, offset)),
        }
        self.note_change(lane);
    }

    /// Moves a placeholder within its extent, or removes it.
    pub fn move_placeholder(&mut self, lane: Lane, from: Offset, to: Option<Offset>) {
        self.placeholders.remove((lane, from));
        if let Some(offset) = to {
            self.placeholders.insert((lane, offset));
        }
        self.note_change(lane);
    }

    pub fn retain_placeholders(&mut self, is_kept: impl Fn(Offset) -> bool) {
        let old = std::mem::take(&mut self.placeholders);
        for placeholder in old.iter().filter(|(_, offset)| is_kept(*offset)) {
            self.placeholders.insert(placeholder);
        }
        if self.pauses.is_some() {
            old.iter().for_each(|(lane, _)| self.note_change(lane));
        }
    }

    pub fn insert(&mut self, lane: Lane, offset: Offset) {
        self.arrivals += 1;
        self.plain += usize::from(self.ready.insert((lane, offset)) && lane == Lane::PLAIN);
        self.note_change(lane);
    }

    pub fn remove(&mut self, lane: Lane, offset: Offset) {
        self.plain -= usize::from(self.ready.remove((lane, offset)) && lane == Lane::PLAIN);
        self.note_change(lane);
    }

    /// The slot whose turn it is.
    pub fn peek(&self) -> Option<Slot> {
        let first = self.first()?;
        let is_peer = |lane: &Lane| lane.priority() == first.lane.priority();
        let turn = self.turns.iter().copied().find(is_peer);
        let next_in_turn = turn.and_then(|lane| self.first_from(lane));
        Some(
            next_in_turn
                .filter(|slot| is_peer(&slot.lane))
                .unwrap_or(first),
        )
    }

    /// Takes out the entry that [`Self::peek`] gave, and passes the turn on.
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

#[inline]
fn earlier(entry: Option<(Lane, Offset)>, placeholder: Option<(Lane, Offset)>) -> Option<Slot> {
    let is_placeholder = placeholder.is_some_and(|it| entry.is_none_or(|entry| it < entry));
    let (lane, offset) = if is_placeholder { placeholder } else { entry }?;
    Some(Slot {
        lane,
        offset,
        is_placeholder,
    })
}
