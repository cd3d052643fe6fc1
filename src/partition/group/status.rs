//! Tells an operator where a group's messages stand, and who holds them.

use std::collections::BTreeMap;

use super::ack_state::Phase;
use super::schedule::due_in;
use super::state::GroupState;
use crate::model::config::Order;
use crate::model::ids::{ConnectionId, Offset};
use crate::model::receipt::Token;
use crate::model::status::{MessageState, MessageStatus};
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::partition::settings::PartitionSettings;

/// The most deliveries that a count of leases looks at, which takes a few milliseconds.
const MAX_COUNTED_DELIVERIES: usize = 250_000;

pub struct FoundStatus {
    pub status: MessageStatus,
    /// It is `Ready` unless an earlier message has its key, and only reading those can tell.
    pub may_be_blocked: bool,
}

/// `None` if the message has been settled, or is on its way to another queue.
pub fn status_of(
    group: &GroupState,
    message: &StoredMessage,
    settings: &PartitionSettings,
    now: Time,
) -> Option<FoundStatus> {
    let ack_state = group.ack_state();
    let offset = message.offset;
    if !ack_state.open().contains(offset) || ack_state.is_moving(offset) {
        return None;
    }
    let delivery = ack_state.delivery(offset);
    let phase = delivery.map(|it| it.phase);
    let stored_at = settings.aging().backdate(message.stored_at);
    let due = due_in(phase, message.attributes().due(stored_at));
    let is_blocked = is_blocked(group, message);
    let state = match due {
        None => MessageState::Leased,
        Some(due) if due > now => MessageState::Delayed,
        Some(_) if is_blocked == Some(true) => MessageState::Blocked,
        Some(_) => MessageState::Ready,
    };
    let lease_ends = match phase {
        Some(Phase::Leased { until }) if until != Time::NEVER => Some(until),
        _ => None,
    };
    let failure = ack_state.failure(offset);
    let status = MessageStatus {
        state,
        attempts: delivery.map_or(0, |it| it.attempts),
        holder: delivery.and_then(|it| it.holder.filter(|_| it.is_leased())),
        due_at: (due.filter(|due| *due > now)).map(|due| settings.wall_time(due)),
        lease_ends_at: lease_ends.map(|until| settings.wall_time(until)),
        last_failure: failure.map(|it| (it.reason.clone(), settings.wall_time(it.at))),
    };
    Some(FoundStatus {
        status,
        may_be_blocked: state == MessageState::Ready && is_blocked.is_none(),
    })
}

/// `None` if the schedule has yet to reach any message with its key.
fn is_blocked(group: &GroupState, message: &StoredMessage) -> Option<bool> {
    match group.config().order {
        Order::Total => Some(group.ack_state().count_staying_below(message.offset) > 0),
        Order::Key if message.ordering_key().is_some() => {
            let holder = group.schedule()?.key_holder(message.packed())?;
            Some(holder != message.offset)
        }
        Order::Key | Order::None => Some(false),
    }
}

/// The token of a message's latest lease, unless that never runs out.
pub fn timed_lease(group: &GroupState, offset: Offset) -> Option<Token> {
    let delivery = group.ack_state().delivery(offset)?;
    let is_endless = matches!(delivery.phase, Phase::Leased { until } if until == Time::NEVER);
    (delivery.attempts > 0 && !is_endless).then_some(delivery.token)
}

pub fn count_leases(group: &GroupState) -> BTreeMap<ConnectionId, u64> {
    let mut counts = BTreeMap::new();
    let holders = group.ack_state().holders().take(MAX_COUNTED_DELIVERIES);
    for holder in holders.flatten() {
        *counts.entry(holder).or_default() += 1;
    }
    counts
}
