//! Drops the oldest messages of a full partition, where a message's age counts from when it is due.
//!
//! A message that is not yet due takes no room under `dropOldest` and is never dropped. Once due,
//! it ranks among the others by its due time, which the log's `DelayIndex` keeps.

use super::EvictionBatch;
use crate::model::config::Retention;
use crate::model::ids::Offset;
use crate::partition::group::context::GroupContext;
use crate::partition::group::groups::Groups;
use crate::partition::log::delay_index::Delayed;
use crate::partition::log::messages::MessageLog;
use crate::partition::record::Eviction;
use crate::partition::settings::PartitionSettings;
use crate::partition::{Stall, Turn};

/// How far a partition is over what it may hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Excess {
    pub messages: u64,
    pub bytes: u64,
}

/// The messages that count towards the topic's capacity, and their size.
pub fn load_on_capacity(
    log: &MessageLog,
    groups: &Groups,
    settings: &PartitionSettings,
) -> (u64, u64) {
    let held = groups
        .awake()
        .iter()
        .filter(|_| !settings.config().counts_leased)
        .map(|group| group.ack_state().leased_or_moving())
        .max();
    let (mut exempt_messages, mut exempt_bytes) = held.unwrap_or_default();
    if let Some(delays) = log.delays() {
        // Until it is known what is due, no partition of the topic may drop anything because of
        // this one.
        if delays.is_rebuilding() {
            return (0, 0);
        }
        exempt_messages += delays.waiting_messages();
        exempt_bytes += delays.waiting_bytes();
    }
    let config = settings.config();
    let is_oversized = config
        .max_bytes
        .is_some_and(|most| log.retained_bytes() > most);
    if is_oversized && log.retained().len() == 1 && config.keeps_oversized() {
        exempt_bytes = log.retained_bytes();
    }
    // A message that is leased during its grace period is exempt twice, and the total size may be
    // an estimate.
    (
        log.retained().len().saturating_sub(exempt_messages),
        log.retained_bytes().saturating_sub(exempt_bytes),
    )
}

/// Drops the oldest messages below `end` until `excess` is made up.
pub fn drop_oldest(
    context: &mut GroupContext<'_>,
    mut excess: Excess,
    end: Offset,
    turn: &mut Turn,
) -> Result<(), Stall> {
    context
        .log
        .update_delay_index(context.settings.aging(), turn)?;
    let mut cursor = DropCursor {
        end: end.min(context.log.undecided_from()),
        ..DropCursor::default()
    };
    EvictionBatch::collect(context, Eviction::Overflow, turn.now, |context, batch| {
        while excess != Excess::default()
            && let Some(offset) = cursor.next(context)?
        {
            turn.spend()?;
            let message = context.message(offset)?;
            batch.add(context, &message)?;
            excess.messages = excess.messages.saturating_sub(1);
            excess.bytes = excess.bytes.saturating_sub(message.packed().size().into());
        }
        Ok(())
    })
}

/// Drops the messages below `end` that are not held, whether or not they are due.
pub fn trim(context: &mut GroupContext<'_>, end: Offset, turn: &mut Turn) -> Result<(), Stall> {
    let end = end.min(context.log.undecided_from());
    EvictionBatch::collect(context, Eviction::Overflow, turn.now, |context, batch| {
        let mut from = Offset::ZERO;
        while let Some(offset) = context.log.retained().next_from(from)
            && offset < end
        {
            from = offset.next();
            if !context.groups.is_held(offset) {
                turn.spend()?;
                let message = context.message(offset)?;
                batch.add(context, &message)?;
            }
        }
        Ok(())
    })
}

/// Merges the messages that have no delay with the delayed ones that are due, oldest first. It
/// skips those that are held.
#[derive(Default)]
struct DropCursor {
    plain: Offset,
    delayed: Delayed,
    end: Offset,
}

impl DropCursor {
    fn next(&mut self, context: &mut GroupContext<'_>) -> Result<Option<Offset>, Stall> {
        let plain = self.next_plain(context.log, context.groups);
        self.plain = plain.unwrap_or(self.end);
        if let Some(delayed) = self.next_delayed(context.log, context.groups) {
            let is_older = match plain {
                Some(plain) => {
                    let stored_at = context.log.block(plain)?.stored_at;
                    let due = context.settings.aging().backdate(stored_at);
                    (delayed.due, delayed.offset) < (due, plain)
                }
                None => true,
            };
            if is_older {
                self.delayed = delayed.successor();
                return Ok(Some(delayed.offset));
            }
            self.delayed = delayed;
        }
        self.plain = plain.map_or(self.end, Offset::next);
        Ok(plain)
    }

    fn next_plain(&self, log: &MessageLog, groups: &Groups) -> Option<Offset> {
        log.delays()
            .map_or(log.retained(), |delays| delays.plain())
            .iter_from(self.plain)
            .take_while(|offset| *offset < self.end)
            // A held message would become its key's latest again if a later one were dropped.
            .take_while(|it| log.retention() != Retention::Compacted || !groups.is_held(*it))
            .find(|offset| !groups.is_held(*offset))
    }

    fn next_delayed(&self, log: &MessageLog, groups: &Groups) -> Option<Delayed> {
        let may_drop = |offset| {
            offset < self.end && log.retained().contains(offset) && !groups.is_held(offset)
        };
        log.delays()?
            .due_from(self.delayed)
            .find(|delayed| may_drop(delayed.offset))
    }
}
