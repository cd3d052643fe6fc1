//! Removing messages that no one settled: because they expired, or to make room.
//!
//! Invariant: a message that is leased or being moved is never evicted. It can be once it is back.
//! Nor is one at or after the first message of an open transaction.

pub(super) mod expiry;
pub(super) mod overflow;

use super::Stall;
use super::group::context::GroupContext;
use super::record::{Eviction, OffsetAndSize, Record};
use crate::model::stored::StoredMessage;
use crate::model::time::Time;

/// The messages that one scan of the log has chosen to evict, which become one record.
struct EvictionBatch {
    cause: Eviction,
    now: Time,
    messages: Vec<OffsetAndSize>,
}

impl EvictionBatch {
    /// Runs `pass`, and records what it added to the batch even if it stalls.
    fn collect(
        context: &mut GroupContext<'_>,
        cause: Eviction,
        now: Time,
        pass: impl FnOnce(&mut GroupContext<'_>, &mut Self) -> Result<(), Stall>,
    ) -> Result<(), Stall> {
        let mut batch = Self {
            cause,
            now,
            messages: Vec::new(),
        };
        let outcome = pass(context, &mut batch);
        let messages = batch.messages;
        if !messages.is_empty() {
            context.record(Record::Evict { cause, messages }, now);
        }
        outcome
    }

    /// Takes a message out of every schedule and adds it, unless it is held. Returns whether it
    /// will leave the log, which it does not while a group is moving it to a dead-letter queue.
    fn add(
        &mut self,
        context: &mut GroupContext<'_>,
        message: &StoredMessage,
    ) -> Result<bool, Stall> {
        let offset = message.offset;
        if context.groups.is_held(offset) || offset >= context.log.undecided_from() {
            return Ok(false);
        }
        context.groups.wake_for_eviction();
        for group in context.groups.awake() {
            if group.ack_state().open().contains(offset) {
                group.check_not_offered(offset)?;
            }
        }
        let evicted = OffsetAndSize::of(message);
        let mut is_moving = false;
        for at in context.groups.indexes() {
            let group = &mut context.groups[at];
            if group.ack_state().open().contains(offset) {
                group.unschedule(message, context.settings.aging(), self.now);
                if let Some(cause) = group.move_cause_for(self.cause) {
                    context.begin_move(at, evicted, cause, self.now);
                    is_moving = true;
                }
            }
        }
        self.messages.push(evicted);
        Ok(!is_moving)
    }
}
