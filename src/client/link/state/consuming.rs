//! The consumer side of the link's state: waiting, receiving, pulling and settling.

use std::sync::Arc;
use std::task::Waker;

use super::{Answer, LinkState};
use crate::client::confirm::{Confirm, FrameResults};
use crate::client::link::ChannelHandle;
use crate::client::link::consumer_channel::{ConsumerChannel, Leased};
use crate::client::link::writer::FLUSH_BYTES;
use crate::model::error::Result;
use crate::model::ids::GroupId;
use crate::model::limits::MAX_BATCH_MESSAGES;
use crate::model::receipt::{LeaseOptions, Receipt, Verdict};
use crate::wire::{Flags, Id, Lease, MAY_DEFER_SYNC, Operation, Request};

/// The approximate size of a lease in a frame.
const LEASE_BYTES: usize = 12;

/// Consecutive settlements with the same verdict, which are sent in one frame.
pub struct SettleBatch {
    channel: Id,
    group: GroupId,
    verdict: Verdict,
    leases: Vec<Lease>,
    answers: Arc<FrameResults<Vec<u32>>>,
}

impl SettleBatch {
    pub fn answer(self, stale: Result<Vec<u32>>, to_wake: &mut Vec<Waker>) {
        self.answers.add(self.leases.len() as u32, stale, to_wake);
    }
}

impl LinkState {
    pub fn open_consumer(&mut self, topic: &str, group: &str) -> ChannelHandle {
        let id = self.channel_id(topic, Some(group));
        let consumer = self
            .consumers
            .entry(id)
            .or_insert_with(|| ConsumerChannel::new(topic, group, self.prefetch));
        ChannelHandle {
            id,
            event: consumer.arrival.clone(),
        }
    }

    #[inline]
    fn consumer(&mut self, id: Id) -> &mut ConsumerChannel {
        self.consumers
            .get_mut(&id)
            .expect("a handle keeps its channel")
    }

    #[inline]
    pub fn take_pushed(&mut self, id: Id) -> Option<Leased> {
        let consumer = self.consumer(id);
        let leased = consumer.take();
        if leased.is_some() && consumer.waiting == 0 && consumer.wants_credit() {
            self.ask_for_more(id);
        }
        leased
    }

    /// Schedules more credit. With a deep prefetch it is flushed at once, because the server is
    /// idle until it arrives.
    fn ask_for_more(&mut self, id: Id) {
        self.dirty_channels.insert(id);
        if self.consumer(id).is_deep() {
            self.pending_bytes = FLUSH_BYTES;
        }
    }

    /// Returns how often the channel has failed so far.
    pub fn start_waiting(&mut self, id: Id) -> Result<u64> {
        self.check_usable()?;
        let consumer = self.consumer(id);
        consumer.waiting += 1;
        Ok(consumer.failures)
    }

    pub fn stop_waiting(&mut self, id: Id) {
        self.consumer(id).waiting -= 1;
    }

    /// Takes a message for a waiting receiver. It fails if the channel has failed more than
    /// `failures` times, the count when the wait began.
    pub fn take_awaited(&mut self, id: Id, failures: u64) -> Result<Option<Leased>> {
        let consumer = self.consumer(id);
        if let Some(leased) = consumer.take() {
            return Ok(Some(leased));
        }
        if let Some(error) = consumer
            .last_error
            .as_ref()
            .filter(|_| consumer.failures > failures)
        {
            return Err(error.clone());
        }
        if consumer.wants_credit() {
            self.ask_for_more(id);
        }
        Ok(None)
    }

    pub fn pull(
        &mut self,
        channel: Id,
        options: LeaseOptions,
        wait_ms: u64,
    ) -> Result<(Id, flume::Receiver<Result<Answer>>)> {
        // Release prefetched messages first. They are older than what the pull would get, and do
        // not have the requested lease.
        self.release_surplus(channel);
        self.frame_settlements(channel);
        let consumer = self.consumer(channel);
        if consumer.fetched.is_empty() {
            return self.call(
                &Request::Pull {
                    channel,
                    options,
                    wait_ms,
                },
                &[],
                true,
            );
        }
        let (answer, receiver) = flume::bounded(1);
        let settled = consumer
            .fetched
            .drain(..options.max_messages.min(consumer.fetched.len()))
            .collect();
        answer.send(Ok(Answer::Leased(channel, settled))).ok();
        Ok((self.next_id(), receiver))
    }

    #[inline]
    pub fn settle(
        &mut self,
        channel: Id,
        receipt: Receipt,
        verdict: Verdict,
    ) -> Result<Confirm<()>> {
        self.check_usable()?;
        let fits = |it: &SettleBatch| {
            it.verdict == verdict
                && it.group == receipt.group
                && it.leases.len() < MAX_BATCH_MESSAGES
        };
        if !self.unframed_settlements.get(&channel).is_some_and(fits) {
            self.frame_settlements(channel);
            let answers = FrameResults::new(self.link.clone());
            self.unframed_settlements.insert(
                channel,
                SettleBatch {
                    channel,
                    group: receipt.group,
                    verdict,
                    leases: Vec::new(),
                    answers,
                },
            );
            self.dirty_channels.insert(channel);
        }
        let settling = self
            .unframed_settlements
            .get_mut(&channel)
            .expect("one is gathering");
        settling.leases.push(Lease::of(receipt));
        self.pending_bytes += LEASE_BYTES;
        Ok(Confirm {
            answers: settling.answers.clone(),
            place: settling.leases.len() as u32 - 1,
        })
    }

    pub(super) fn frame_settlements(&mut self, channel: Id) {
        if let Some(settling) = self.unframed_settlements.remove(&channel) {
            let id = self.next_id();
            self.send_settlements(id, settling);
        }
    }

    fn send_settlements(&mut self, id: Id, settling: SettleBatch) {
        let SettleBatch {
            channel,
            group,
            ref verdict,
            ref leases,
            ..
        } = settling;
        let may_defer = *verdict == Verdict::Ack
            && !settling.answers.is_awaited()
            && (self.consumers.get(&channel)).is_some_and(ConsumerChannel::may_defer_settlements);
        self.enqueue(Some(channel), &[]);
        Request::Settle {
            channel,
            group,
            verdict: verdict.clone(),
            leases: leases.clone(),
            flags: Flags(if may_defer { MAY_DEFER_SYNC } else { 0 }),
        }
        .put_frame(id, &mut self.out);
        self.settling.insert(id, settling);
        self.flush_state.expects_reply |= !may_defer;
    }

    pub(super) fn receive_settled(&mut self, id: Id, stale: Vec<u32>) {
        let Some(settling) = self.settling.remove(&id) else {
            return;
        };
        if let Some(consumer) = self.consumers.get_mut(&settling.channel) {
            consumer.note_settled(settling.answers.is_awaited());
        }
        settling.answer(Ok(stale), &mut self.wakes.wakers);
    }

    pub(super) fn resend_settlements(&mut self) {
        std::mem::take(&mut self.settling)
            .into_iter()
            .for_each(|(id, settling)| self.send_settlements(id, settling));
    }

    /// Releases messages that no receiver is waiting for. At-most-once messages cannot be released,
    /// so they are kept for the next receiver.
    pub fn give_back(&mut self, channel: Id, leased: Vec<Leased>) {
        for leased in leased {
            match self.consumers.get_mut(&channel) {
                Some(consumer) if leased.is_settled => {
                    consumer.fetched.push_back(leased);
                    self.wakes
                        .events
                        .push((consumer.arrival.clone(), consumer.fetched.len()));
                }
                Some(_) => drop(self.settle(channel, leased.receipt, Verdict::Release)),
                None => {}
            }
        }
    }

    /// Lowers the channel's credit first. Otherwise the released messages would be pushed again.
    fn release_surplus(&mut self, id: Id) {
        let Some(consumer) = self.consumers.get_mut(&id) else {
            return;
        };
        let surplus = consumer.take_releasable();
        consumer.set_credit(id, &mut self.out);
        self.give_back(id, surplus);
    }

    /// Returns whether there is a connection. The leases of one that was lost are back already.
    pub fn release_if_connected(&mut self, id: Id) -> bool {
        let is_connected = self.is_connected();
        if is_connected {
            self.release_surplus(id);
            self.frame_settlements(id);
        }
        is_connected
    }

    pub(super) fn tick_consumers(&mut self) {
        let with_surplus = self
            .consumers
            .iter_mut()
            .filter_map(|(id, consumer)| consumer.tick().then_some(*id));
        Vec::from_iter(with_surplus)
            .into_iter()
            .for_each(|id| self.release_surplus(id));
    }

    pub fn release_fetched(&mut self) {
        Vec::from_iter(self.consumers.keys().copied())
            .into_iter()
            .for_each(|id| self.release_surplus(id));
    }

    /// Returns whether pushed messages may still be on their way.
    pub fn stop_fetching(&mut self) -> bool {
        self.consumers
            .values_mut()
            .for_each(|consumer| consumer.prefetch = 0);
        self.release_fetched();
        self.is_connected() && self.consumers.values().any(ConsumerChannel::is_open)
    }
}
