//! Looking at a group without changing it: its stats, and the messages that it has yet to settle.

use super::state::GroupState;
use crate::model::ids::{Offset, PartitionId};
use crate::model::stats::{GroupOffsets, GroupStats};
use crate::model::stored::StoredMessage;
use crate::partition::Stall;
use crate::partition::log::messages::MessageLog;

/// The most message bytes in one page, unless its first message alone is larger.
const PAGE_BYTES: usize = 1 << 20;
/// How many candidates of each kind the search for the oldest visible message looks at.
const OLDEST_CANDIDATES: usize = 256;

/// Some messages in offset order.
#[derive(Debug, Default)]
pub struct Page {
    pub messages: Vec<StoredMessage>,
    /// Where to continue reading from.
    pub next: Offset,
    /// Whether there was nothing at or after `next`.
    pub is_last: bool,
}

/// Reads up to `limit` messages at or after `from`: those that `group` has yet to settle, or all
/// that are retained.
pub fn read_page(
    log: &mut MessageLog,
    partition: PartitionId,
    group: Option<&GroupState>,
    from: Offset,
    limit: usize,
) -> Result<Page, Stall> {
    let ack_state = group.map(GroupState::ack_state);
    let mut page = Page {
        next: from,
        ..Page::default()
    };
    let mut seen = 0;
    let mut bytes = 0;
    while let Some(offset) = ack_state
        .map_or(log.retained(), |ack_state| ack_state.open())
        .next_from(page.next)
        && offset < log.committed()
    {
        let message = match log.message(partition, offset) {
            Ok(message) if seen < limit && bytes < PAGE_BYTES => message,
            Err(stall) if seen == 0 => return Err(stall),
            _ => return Ok(page),
        };
        seen += 1;
        page.next = offset.next();
        let is_moving = ack_state.is_some_and(|ack_state| ack_state.is_moving(offset));
        let audience = message.attributes().audience;
        if !is_moving && (audience.is_none() || audience == group.map(GroupState::id)) {
            bytes += message.bytes.len();
            page.messages.push(message);
        }
    }
    page.is_last = true;
    Ok(page)
}

/// How many committed messages a group has yet to settle.
fn lag(group: &GroupState, log: &MessageLog) -> u64 {
    let open = group.ack_state().open();
    open.len() - open.count_in(log.committed()..log.end())
}

pub fn offsets(group: &GroupState, log: &MessageLog, partition: PartitionId) -> GroupOffsets {
    let end = log.committed();
    let first_open = group.ack_state().open().first();
    GroupOffsets {
        partition: partition.index,
        committed: first_open.map_or(end, |first| first.min(end)).0,
        end: end.0,
        lag: lag(group, log),
    }
}

/// The stats that need no message to be read. Of the dead letters, it has only those on their way.
pub fn counts(group: &GroupState, log: &MessageLog) -> GroupStats {
    let ack_state = group.ack_state();
    let counters = ack_state.counters();
    let lag = lag(group, log);
    let in_flight = ack_state.in_flight() as u64;
    let moving = ack_state.moves().len() as u64;
    let delayed = group.delayed(log);
    GroupStats {
        // A message that expires before it is committed is moving, and is not in the lag.
        visible: lag.saturating_sub(in_flight + delayed + moving),
        in_flight,
        delayed,
        moving,
        lag,
        dead_letters: ack_state.dead_letter_moves() as u64,
        acked: counters.acked,
        retries: counters.retries,
        dead_lettered: counters.dead_lettered,
        expired: counters.expired,
        dropped: counters.dropped,
        purged: counters.purged,
        ..GroupStats::default()
    }
}

/// The lowest of a bounded number of candidates, so that its cost does not depend on the depth.
pub fn oldest_visible(group: &GroupState, log: &MessageLog) -> Option<Offset> {
    let ack_state = group.ack_state();
    let is_fresh = |offset: &Offset| {
        ack_state.delivery(*offset).is_none() && !log.needs_index().contains(*offset)
    };
    let first_fresh = |from| {
        let open = ack_state.open().iter_from(from);
        open.take(OLDEST_CANDIDATES).find(is_fresh)
    };
    let scheduled = group.schedule().into_iter().flat_map(|schedule| {
        schedule
            .heads(log)
            .take(OLDEST_CANDIDATES)
            .flatten()
            .chain(first_fresh(schedule.cursor()))
            .chain(schedule.first_requeued().map(|first| first.offset))
    });
    scheduled
        .chain(first_fresh(Offset::ZERO))
        .chain(group.offered().front().map(|grant| grant.offset))
        .min()
        .filter(|offset| *offset < log.committed())
}
