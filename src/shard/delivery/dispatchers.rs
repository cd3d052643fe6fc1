//! The dispatchers of one partition, one for each group that is handed messages.
//!
//! Invariant: they are in order of group id.

use std::sync::Arc;

use super::GroupHandle;
use super::dispatcher::Dispatcher;
use crate::model::ids::GroupId;

#[derive(Default)]
pub struct Dispatchers(Vec<Dispatcher>);

impl Dispatchers {
    /// `None` if the group has been deleted.
    #[inline]
    pub fn get(&mut self, group: GroupId) -> Option<&mut Dispatcher> {
        let at = self
            .0
            .binary_search_by_key(&group, Dispatcher::group)
            .ok()?;
        Some(&mut self.0[at])
    }

    /// For a group that the partition has.
    #[inline]
    pub fn of(&mut self, group: GroupId) -> &mut Dispatcher {
        self.get(group).expect("every group has a dispatcher")
    }

    pub fn expect_a_consumer(&self) -> bool {
        self.0.iter().any(Dispatcher::expects_a_consumer)
    }

    pub fn close(&mut self) {
        self.0.iter_mut().for_each(Dispatcher::close);
    }

    /// Adds and removes dispatchers until there is one for each of `groups`.
    pub fn set_groups(&mut self, mut groups: Vec<&Arc<GroupHandle>>, partition: u32) {
        groups.sort_by_key(|group| group.id());
        let mut known = std::mem::take(&mut self.0).into_iter().peekable();
        self.0.reserve_exact(groups.len());
        for group in groups {
            while known.next_if(|it| it.group() < group.id()).is_some() {}
            let dispatcher = known.next_if(|it| it.group() == group.id());
            (self.0).push(dispatcher.unwrap_or_else(|| Dispatcher::new(group.clone(), partition)));
        }
    }
}
