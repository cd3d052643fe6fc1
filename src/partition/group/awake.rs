//! The groups of a partition that are awake, in a list that each poll goes through.
//!
//! Invariant: `places` has every group's index if the list is long, and is empty otherwise.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use foldhash::fast::FixedState;

use super::state::GroupState;
use crate::model::ids::{GroupId, Offset};
use crate::partition::HashMap;
use crate::partition::collections::lazy::{Blank, Lazy};

/// A list of up to this many is searched from its start.
const SHORT_LIST: usize = 8;

#[derive(Default)]
pub struct AwakeGroups {
    list: Vec<GroupState>,
    places: Lazy<HashMap<GroupId, usize>>,
    /// The last group that was found to have a message open.
    slowest: Cell<usize>,
}

impl Blank for HashMap<GroupId, usize> {
    const BLANK: &'static Self = &Self::with_hasher(FixedState::with_seed(0));
}

impl Deref for AwakeGroups {
    type Target = [GroupState];

    #[inline]
    fn deref(&self) -> &[GroupState] {
        &self.list
    }
}

impl DerefMut for AwakeGroups {
    #[inline]
    fn deref_mut(&mut self) -> &mut [GroupState] {
        &mut self.list
    }
}

impl AwakeGroups {
    #[inline]
    pub fn find(&self, id: GroupId) -> Option<usize> {
        match self.places.get() {
            Some(places) => places.get(&id).copied(),
            None => self.list.iter().position(|group| group.id() == id),
        }
    }

    /// Returns its index. The other groups keep theirs.
    pub fn push(&mut self, group: GroupState) -> usize {
        let at = self.list.len();
        if at == 0 {
            // Most partitions have one group.
            self.list.reserve_exact(1);
        }
        self.list.push(group);
        if self.list.len() > SHORT_LIST {
            let unindexed = self.list.iter().enumerate().skip(self.places.len());
            (self.places).extend(unindexed.map(|(at, group)| (group.id(), at)));
        }
        at
    }

    /// The last group takes its index.
    pub fn remove(&mut self, at: usize) -> GroupState {
        let group = self.list.swap_remove(at);
        if self.list.len() <= SHORT_LIST {
            self.places = Lazy::default();
        } else {
            self.places.remove(&group.id());
            if let Some(moved) = self.list.get(at) {
                self.places.insert(moved.id(), at);
            }
        }
        group
    }

    /// Each search starts where the last ended. So when every group acks a message, the searches
    /// together pass each group about twice, and not once for each ack.
    #[inline]
    pub fn has_open(&self, offset: Offset) -> bool {
        let from = self.slowest.get().min(self.list.len());
        let mut order = (from..self.list.len()).chain(0..from);
        let found = order.find(|at| self.list[*at].ack_state().open().contains(offset));
        found.inspect(|at| self.slowest.set(*at)).is_some()
    }

    pub fn shrink(&mut self) {
        self.list.iter_mut().for_each(GroupState::shrink);
        self.list.shrink_to_fit();
    }
}
