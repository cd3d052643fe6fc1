//! Keeps a `dropOldest` topic within its capacity, and within the memory budget.
//!
//! A partition that is too full by itself drops its oldest messages at once. In a topic with
//! several, each also reports what it holds to the [`Planner`], which says who drops the rest.

mod grace;
mod planner;

#[cfg(all(test, feature = "server"))]
pub use self::grace::GRACE_PERIOD_MS;
use self::grace::Grace;
use self::planner::DropScope;
pub use self::planner::{DropOrder, LoadReport, Planner};
use super::command::PartitionCommand;
use super::ingress::capacity::Load;
use super::poll::PartitionPoll;
use super::runtime::PartitionRuntime;
use crate::model::config::{Overflow, TopicConfig};
use crate::model::ids::{Offset, PartitionId};
use crate::partition::Excess;

/// A topic that lives in memory keeps this much of its share of the budget free.
const MARGIN_BYTES: usize = 128 << 10;
/// How soon it drops more, while a producer still waits for memory.
const AGAIN_MS: u64 = 1;

/// What a partition keeps between polls: its grace period, and its reports to the planner.
#[derive(Default)]
pub struct OverflowState {
    /// Only while a consumer is about to take messages.
    grace: Option<Grace>,
    /// Whether one was about to when the last poll ended.
    had_ready_consumer: bool,
    /// The first partition's is the one in use.
    pub planner: Planner,
    pub order: Option<DropOrder>,
    /// After a change of settings, the planner must look again even if nothing else has changed.
    pub is_report_due: bool,
    reported: Option<LoadReport>,
    /// The end of the log at the last report.
    end: Offset,
    /// While this stays the same, an order that could not be carried out would fail again.
    exhausted_at: DroppableState,
}

/// What a partition was like when a poll began.
#[derive(Clone, Copy)]
pub struct PollStart {
    pub load: Load,
    /// Consumers have been shown the messages below this.
    pub committed: Offset,
    /// Whether the last poll left a consumer's request waiting.
    pub has_request: bool,
}

/// How messages that were published earlier have come to count towards the capacity.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrivals {
    None,
    /// A consumer gave them back.
    Requeued,
    /// A lease or a delay ran out.
    TimedOut,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct DroppableState {
    load: Load,
    held: usize,
    droppable_end: Offset,
}

impl PartitionPoll<'_> {
    /// Returns the offset below which `dropOldest` may evict. `arrivals` is what has come to count
    /// towards the capacity in this poll, apart from new messages.
    pub(super) fn droppable_end(&mut self, start: PollStart, arrivals: Arrivals) -> Offset {
        let runtime = &mut *self.runtime;
        let config = runtime.partition.config();
        let state = runtime.overflow.as_mut();
        let had_ready_consumer = state.as_ref().is_some_and(|it| it.had_ready_consumer);
        let mut grace = state.and_then(|it| it.grace.take());
        if !config.drops_only_waiting() {
            return start.committed;
        }
        // A request or credit that came with a requeue does not count, or the outcome would depend
        // on which of them the shard saw first.
        if arrivals == Arrivals::Requeued && !start.has_request && !had_ready_consumer {
            return start.committed;
        }
        let has_arrivals = arrivals != Arrivals::None;
        if !runtime.dispatchers.expect_a_consumer() {
            let is_about_to_deliver = has_arrivals && start.has_request;
            return match is_about_to_deliver {
                true => Offset::ZERO,
                false => start.committed,
            };
        }
        // An old message that comes back needs a new grace period. A partition that was too full
        // already gets none, or steady requeues would switch the capacity off.
        let share_excess = excess_over(config, start.load, config.partitions.into());
        if has_arrivals && share_excess == Excess::default() {
            grace = None;
        }
        let grace = match grace {
            Some(grace) => grace.advance(start.committed, self.turn.now),
            None => Grace::begin(start.committed, self.turn.now),
        };
        runtime.overflow.get_or_insert_default().grace = Some(grace);
        grace.expired_end()
    }

    /// Drops the oldest messages of a `dropOldest` topic that is too full. One that counts only
    /// waiting messages drops none at or above `droppable_end` yet, since a consumer may want them.
    pub(super) fn drop_overflow(&mut self, droppable_end: Offset) {
        let partition = &self.runtime.partition;
        let config = partition.config();
        if config.overflow != Overflow::DropOldest {
            return self.stop_planning();
        }
        let end = partition.end();
        let droppable_end = if config.counts_leased {
            end.min(partition.undecided_from())
        } else {
            droppable_end
        };
        let is_planned =
            config.partitions > 1 && config.max_messages.or(config.max_bytes).is_some();
        self.update_accounts();
        if self.drop_oldest(before_newest(end).min(droppable_end), own_excess) {
            self.drop_oldest(droppable_end, |runtime| {
                // With several partitions, the planner knows whose newest message is the oldest.
                match runtime.partition.config().partitions {
                    1 => own_excess(runtime),
                    _ => Excess::default(),
                }
            });
        }
        if is_planned {
            self.follow_plan(droppable_end);
        } else {
            self.stop_planning();
        }
        if memory_excess(self.runtime) != Excess::default() {
            self.drop_oldest(end, memory_excess);
            if self.runtime.handle.admission().awaited_memory_bytes() > 0 {
                self.wake_at = self.turn.now.plus_ms(AGAIN_MS);
            }
        }
    }

    /// Notes whether a consumer is still ready. Has a later poll drop what this one showed to
    /// consumers and they left, or report what they took.
    pub(super) fn finish_overflow(&mut self, droppable_end: Offset) {
        let partition = &self.runtime.partition;
        if !partition.config().drops_only_waiting() {
            return;
        }
        let state = self.runtime.overflow.get_or_insert_default();
        state.had_ready_consumer = self.runtime.dispatchers.expect_a_consumer();
        let reported = state.reported;
        let grace = state.grace;
        let has_unreported_load = reported.is_some_and(|it| it.load != Load::of(partition));
        let is_too_full = own_excess(self.runtime) != Excess::default()
            || reported.is_some_and(|it| it.exhausted.is_some());
        if is_too_full && droppable_end < partition.committed() {
            match grace {
                Some(grace) => self.wake_at = self.wake_at.min(grace.period_ends_at()),
                None => self.poll_again(),
            }
        }
        if has_unreported_load {
            self.poll_again();
        }
    }

    /// Carries out the planner's order, if there is one, and reports.
    fn follow_plan(&mut self, droppable_end: Offset) {
        let end = self.runtime.partition.end();
        let load = Load::of(&self.runtime.partition);
        let state = self.runtime.overflow.get_or_insert_default();
        state.order = state.order.map(|order| order.starting_from(load));
        let order = state.order;
        let remaining = |runtime: &PartitionRuntime| {
            order.map_or_else(Excess::default, |it| {
                it.remaining(Load::of(&runtime.partition))
            })
        };
        let order_end = match order.map(|order| order.reach) {
            Some(DropScope::AllButNewest) => before_newest(end).min(droppable_end),
            _ => droppable_end,
        };
        if !self.drop_oldest(order_end, remaining) {
            return;
        }
        let unmet = order.filter(|_| remaining(self.runtime) != Excess::default());
        let partition = &self.runtime.partition;
        let droppable = DroppableState {
            load: Load::of(partition),
            held: partition
                .awake_groups()
                .map(|it| partition.leased(it))
                .sum(),
            droppable_end,
        };
        let state = self.runtime.overflow.get_or_insert_default();
        let previous = state.reported.unwrap_or_default();
        let still_exhausted = previous
            .exhausted
            .filter(|_| state.exhausted_at == droppable);
        let standing = LoadReport {
            partition: partition.id().index,
            load: droppable.load,
            // The poll's time was read before the mailbox, so it may be earlier than an arrival
            // elsewhere that came first.
            last_arrival: if state.end == end {
                previous.last_arrival
            } else {
                self.shard.shared.now()
            },
            exhausted: unmet.map(|order| order.reach).max(still_exhausted),
            answers_order: false,
        };
        state.end = end;
        state.exhausted_at = droppable;
        let has_changed = state.reported.replace(standing) != Some(standing);
        let answers_order = state.order.take().is_some();
        if has_changed | answers_order | std::mem::take(&mut state.is_report_due) {
            self.report(LoadReport {
                answers_order,
                ..standing
            });
        }
    }

    /// An order may arrive after the settings that led to it have changed.
    fn stop_planning(&mut self) {
        let Some(state) = &mut self.runtime.overflow else {
            return;
        };
        let answers_order = state.order.take().is_some();
        if state.reported.take().is_some() || answers_order {
            self.report(LoadReport {
                partition: self.runtime.partition.id().index,
                answers_order,
                ..LoadReport::default()
            });
        }
    }

    fn report(&self, standing: LoadReport) {
        let home = PartitionId::first_of(self.runtime.partition.id().topic);
        self.shard
            .shared
            .send_to(home, PartitionCommand::LoadReport(standing));
    }

    /// Drops messages below `end` to make up an excess. Returns false if it must go on in a later
    /// poll.
    fn drop_oldest(
        &mut self,
        end: Offset,
        excess_of: impl Fn(&PartitionRuntime) -> Excess,
    ) -> bool {
        let mut is_done = excess_of(self.runtime) == Excess::default();
        if !is_done {
            self.run_step(|runtime, turn| {
                runtime
                    .partition
                    .drop_oldest(excess_of(runtime), end, turn)
                    .map(|()| is_done = true)
            });
            self.update_accounts();
        }
        is_done
    }
}

fn before_newest(end: Offset) -> Offset {
    Offset(end.0.saturating_sub(1))
}

/// How far a partition is over the whole topic's capacity by itself.
fn own_excess(runtime: &PartitionRuntime) -> Excess {
    let partition = &runtime.partition;
    excess_over(partition.config(), Load::of(partition), 1)
}

/// How far `load` is over one of so many `shares` of the capacity.
fn excess_over(config: &TopicConfig, load: Load, shares: u64) -> Excess {
    let over = |held: u64, limit: Option<u64>| {
        limit.map_or(0, |limit| held.saturating_sub(limit / shares))
    };
    Excess {
        messages: over(load.messages, config.max_messages),
        bytes: over(load.bytes, config.max_bytes),
    }
}

/// What a topic that lives in memory drops when the budget runs short.
fn memory_excess(runtime: &PartitionRuntime) -> Excess {
    let admission = runtime.handle.admission();
    if runtime.partition.config().is_durable()
        || admission.has_memory_for(admission.awaited_memory_bytes().max(MARGIN_BYTES))
    {
        return Excess::default();
    }
    // The newest batch stays, or a topic that others have squeezed could deliver nothing.
    let spare = runtime
        .partition
        .retained_bytes()
        .saturating_sub(runtime.commits.unconfirmed_bytes() as u64);
    Excess {
        messages: 0,
        bytes: spare.min(MARGIN_BYTES as u64),
    }
}
