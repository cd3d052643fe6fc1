//! Tells which group a dead letter came from. Several groups may share one dead-letter queue.

use std::collections::HashSet;

use crate::broker::{Broker, Group};
use crate::model::ids::MessageId;
use crate::model::stored::StoredMessage;

/// Selects the dead letters of one group.
#[derive(Clone, Copy)]
pub struct GroupFilter<'a> {
    pub group: &'a Group,
    /// If given, only the dead letters with these ids are selected.
    pub ids: Option<&'a HashSet<MessageId>>,
}

impl GroupFilter<'_> {
    pub fn accepts(&self, letter: &StoredMessage) -> bool {
        let is_from_group = letter
            .dead_letter()
            .is_some_and(|dead| dead.home.1 == self.group.id());
        is_from_group && self.ids.is_none_or(|ids| ids.contains(&letter.id()))
    }
}

/// The group that dead-lettered `letter`, if it still exists. A group that was deleted and created
/// again under the same name is a different group.
pub fn source_of(broker: &Broker, letter: &StoredMessage) -> Option<Group> {
    let dead = letter.dead_letter()?;
    let topic = broker.open_topic(&dead.source).ok()?;
    let group = topic.open_group(&dead.group).ok()?;
    (group.id() == dead.home.1).then_some(group)
}
